"""`lora-env export`"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from lora_env import finding_ids
from lora_env.cli.context import Context
from lora_env.cli.lock_origin import find_origin
from lora_env.cli.report import Report
from lora_env.errors import Refusal, UsageError
from lora_env.files import display_path, write_atomically
from lora_env.findings import Finding, errors_in
from lora_env.install.export.formats import MARK, SUFFIXES, Export, companion
from lora_env.lockfile.format import read_lock
from lora_env.lockfile.model import Lock
from lora_env.matrix.judge import TORCH, Judge


def run(arguments: argparse.Namespace, report: Report) -> None:
    origin = find_origin(arguments.lockfile, read_lock(arguments.lockfile))
    context, lock = Context(arguments, report, origin.root), origin.lock
    judge = Judge(context.matrix, lock.target)
    if errors := errors_in(judge.findings(lock.builds, whole=True)):
        raise Refusal(errors, [f"{display_path(origin.path)} is not exported. Run `lora-env lock`."])

    as_pylock, to_file = arguments.format == "pylock", arguments.output not in (None, Path("-"))
    first = (
        arguments.output if to_file else Path("pylock.toml" if as_pylock else "requirements.txt")
    ).absolute()
    export = Export(lock, as_pylock, context.root, first, context.matrix.catalog)
    for part in export.parts if to_file else ():
        _refuse_to_overwrite(part.beside(first))
    with context.open_sources(origin.index_url, origin.logins) as sources:
        texts = export.texts(sources)
    findings = [*export.findings, *_beyond_packages(lock, judge), *origin.findings(context.matrix)]
    if to_file:
        _write(report, export, texts)
        report.add([*findings, *_wrong_name(first, as_pylock)])
        return

    report.data["text"] = texts[first]
    if not report.as_json:
        sys.stdout.buffer.write(texts[first].encode())
        sys.stdout.flush()
    if names := tuple(package.name for part in export.parts[1:] for package in part.packages):
        message = f"pip cannot install {', '.join(names)} from one file with the rest, so this text lacks it"
        findings.append(
            Finding(finding_ids.NOT_EXPORTED, "warning", names, message, "Pass -o to get every file.")
        )
    report.add(findings, sys.stderr)


def _is_an_export(path: Path) -> bool:
    return path.is_file() and path.read_bytes().startswith(MARK.encode())


def _refuse_to_overwrite(path: Path) -> None:
    """The usual name for an export is also that of the project's own list."""
    if path.exists() and not (_is_an_export(path) or (path.is_file() and path.stat().st_size == 0)):
        raise UsageError(
            f"{display_path(path)} exists and is not an export, so it is left alone", "Name another file."
        )


def _write(report: Report, export: Export, texts: dict[Path, str]) -> None:
    for path in (companion(export.first, suffix) for suffix in SUFFIXES):
        if path in texts:
            write_atomically(path, texts[path].encode())
        elif _is_an_export(path):
            path.unlink()
    commands = export.commands(export.root)
    report.data.update(files=[display_path(path) for path in texts], commands=commands)
    report.say(f"Wrote {' and '.join(map(display_path, texts))}. To install, in the project's folder:")
    report.say(*(f"  {command}" for command in commands))


def _wrong_name(path: Path, as_pylock: bool) -> Iterator[Finding]:
    words = path.name.split(".")
    if as_pylock != (words[0] == "pylock" and words[-1] == "toml" and len(words) <= 3):
        message = f"pip and uv tell the format by the file's name, and will misread {path.name}"
        fix = "Name it pylock.toml or pylock.NAME.toml." if as_pylock else "End its name in .txt."
        yield Finding(finding_ids.FILE_NAME, "warning", (), message, fix)


def _beyond_packages(lock: Lock, judge: Judge) -> Iterator[Finding]:
    """What `sync` sets up and no list of packages can hold."""
    if lock.zluda:
        message = f"ZLUDA {lock.zluda.version} is no Python package, and without it this torch sees no GPU"
        yield Finding(
            finding_ids.NOT_EXPORTED, "warning", ("zluda",), message, "Use `lora-env sync`, or set ZLUDA up."
        )
    stack = judge.stack(lock.builds.get(TORCH))
    for gpu in lock.target.gpus if lock.target.backend == "rocm" else ():
        if stack and (override := judge.borrowed_kernels(gpu, stack.architectures)):
            fix = f"Set HSA_OVERRIDE_GFX_VERSION={override} when you train."
            yield Finding(
                finding_ids.GFX_OVERRIDE, "warning", (TORCH,), f"the {gpu.name} runs a sibling's kernels", fix
            )

"""The operation behind `lora-env export`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from lora_env import finding_ids
from lora_env.errors import Refusal, UsageError
from lora_env.files import display_path, write_atomically
from lora_env.findings import Finding, errors_in
from lora_env.install.export.formats import MARK, SUFFIXES, Export, companion
from lora_env.lockfile.format import read_lock
from lora_env.lockfile.model import Lock
from lora_env.matrix.judge import TORCH, Judge
from lora_env.operations.steps.advice import gfx_overrides
from lora_env.operations.steps.origin import find_origin
from lora_env.operations.workspace import Workspace, WorkspaceOptions
from lora_env.values import Struct
from lora_env.windows_files import delete_file


class ExportRequest(Struct, frozen=True, kw_only=True):
    """The lock to export, the format, and the file to write. Without a file, nothing is written."""

    workspace: WorkspaceOptions
    lockfile: Path
    format: Literal["pylock", "requirements"]
    output: Path | None = None


class ExportOutcome(Struct, frozen=True, kw_only=True):
    """The exported text, and the files that were written."""

    text: str
    """The main file. Packages that pip cannot install together with the rest get files of their own."""
    files: list[Path]
    commands: list[str]
    """The commands that install the written files."""
    findings: list[Finding]


def export(request: ExportRequest) -> ExportOutcome:
    """Write a lock in a form that pip and uv can install."""
    origin = find_origin(request.lockfile, read_lock(request.lockfile))
    workspace, lock = Workspace(request.workspace, origin.root), origin.lock
    judge = Judge(workspace.matrix, lock.target)
    if errors := errors_in(judge.findings(lock.builds, whole=True)):
        raise Refusal(errors, [f"{display_path(origin.path)} is not exported. Run `lora-env lock`."])

    as_pylock = request.format == "pylock"
    main_file = (request.output or Path("pylock.toml" if as_pylock else "requirements.txt")).absolute()
    exporter = Export(lock, as_pylock, workspace.root, main_file, workspace.matrix.catalog)
    if request.output:
        for part in exporter.parts:
            _refuse_to_overwrite(part.beside(main_file))
    with workspace.open_sources(origin.index_url, origin.logins) as sources:
        texts = exporter.texts(sources)
    findings = [*exporter.findings, *_setup_not_exported(lock, judge), *origin.findings(workspace.matrix)]

    if not request.output:
        findings += _packages_left_out(exporter)
        return ExportOutcome(text=texts[main_file], files=[], commands=[], findings=findings)
    _write(main_file, texts)
    findings += _misleading_name(main_file, as_pylock)
    commands = exporter.commands(workspace.root)
    return ExportOutcome(text=texts[main_file], files=list(texts), commands=commands, findings=findings)


def _is_an_export(path: Path) -> bool:
    return path.is_file() and path.read_bytes().startswith(MARK.encode())


def _refuse_to_overwrite(path: Path) -> None:
    """Refuse a file that we did not write, since an export's usual name is also that of the user's list."""
    if path.exists() and not (_is_an_export(path) or (path.is_file() and path.stat().st_size == 0)):
        message = f"{display_path(path)} exists and is not an export, so it is left alone"
        raise UsageError(message, "Name another file.")


def _write(main_file: Path, texts: dict[Path, str]) -> None:
    """Write the files, and remove those of an earlier export that this one does not have."""
    for path in (companion(main_file, suffix) for suffix in SUFFIXES):
        if path in texts:
            write_atomically(path, texts[path].encode())
        elif _is_an_export(path):
            delete_file(path)


def _packages_left_out(exporter: Export) -> Iterator[Finding]:
    """Warn of the packages that the main file's text lacks, because they need files of their own."""
    if names := tuple(package.name for part in exporter.parts[1:] for package in part.packages):
        message = f"pip cannot install {', '.join(names)} from one file with the rest, so this text lacks it"
        yield Finding(finding_ids.NOT_EXPORTED, "warning", names, message, "Pass -o to get every file.")


def _misleading_name(path: Path, as_pylock: bool) -> Iterator[Finding]:
    """Warn if the file's name would make pip and uv read it in the other format."""
    words = path.name.split(".")
    if as_pylock != (words[0] == "pylock" and words[-1] == "toml" and len(words) <= 3):
        message = f"pip and uv tell the format by the file's name, and will misread {path.name}"
        fix = "Name it pylock.toml or pylock.NAME.toml." if as_pylock else "End its name in .txt."
        yield Finding(finding_ids.FILE_NAME, "warning", (), message, fix)


def _setup_not_exported(lock: Lock, judge: Judge) -> Iterator[Finding]:
    """Warn of what `sync` would set up for the GPU, which no list of packages can hold."""
    if lock.zluda:
        message = f"ZLUDA {lock.zluda.version} is no Python package, and without it this torch sees no GPU"
        fix = "Use `lora-env sync`, or set ZLUDA up."
        yield Finding(finding_ids.NOT_EXPORTED, "warning", ("zluda",), message, fix)
    for gpu, version in gfx_overrides(lock, judge):
        message = f"this torch has no kernels for the {gpu.name}, which must run those of a similar card"
        fix = f"Set HSA_OVERRIDE_GFX_VERSION={version} when you train."
        yield Finding(finding_ids.GFX_OVERRIDE, "warning", (TORCH,), message, fix)

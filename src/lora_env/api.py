"""The commands as functions, for notebooks and launchers. docs/notebooks.md describes them.

Each runs the command in a process of its own, so a sync may replace any package, and nothing that it
imports stays loaded in a notebook's kernel. Only the standard library is used here for the same reason.
"""

from __future__ import annotations

import importlib
import json
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lora_env import finding_ids
from lora_env.findings import Finding
from lora_env.text import printable

Word = str | os.PathLike[str]
Option = Word | Sequence[Word] | int | bool | None


@dataclass(frozen=True, repr=False)
class Result:
    """The outcome of one command: its exit code, its findings and its JSON output."""

    exit_code: int
    findings: tuple[Finding, ...]
    data: Mapping[str, Any]
    """The object that `--json` prints."""

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    def __repr__(self) -> str:
        lines = [
            f"{f.severity}[{f.id}]: {f.message}" + (f"\n  {f.fix}" if f.fix else "") for f in self.findings
        ]
        return printable("\n".join([*lines, *self.data.get("details", ())])) or "Done."


class Failed(Exception):
    """Raised when a command does not do what was asked. Its `result` holds the findings."""

    def __init__(self, result: Result) -> None:
        super().__init__(repr(result))
        self.result = result


def _flags(options: Mapping[str, Option]) -> Iterator[str]:
    """Yield the command-line flags for keyword arguments: `no_build=True` becomes `--no-build`."""
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        if value is True:
            yield flag
        elif isinstance(value, float):
            raise TypeError(f"give {name} as a string, since 3.10 is the number 3.1")
        elif value is not None and value is not False:
            values = [value] if isinstance(value, str | os.PathLike | int) else value
            yield from (f"{flag}={one if isinstance(one, int) else os.fspath(one)}" for one in values)


def _run(
    command: str, words: Sequence[Word], options: Mapping[str, Option], cwd: Word | None, text: str = ""
) -> Result:
    """Run a command with `--json` in a child process, give it `text` as input, and return its result.

    The child's progress is copied to `sys.stderr`, because a notebook does not show a child's own output.
    """
    # Not `-m`, which would let a trainer's own build.py or packaging/ stand in for a library.
    start = (
        "import sys; sys.path[:] = filter(None, sys.path); import lora_env.__main__ as m; sys.exit(m.main())"
    )
    arguments = [
        command,
        "--json",
        *_flags(options),
        *(["--", *(os.fspath(word) for word in words)] if words else []),
    ]
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as answer:
        given.write(text.encode("utf-8", "replace"))
        given.seek(0)
        with subprocess.Popen(
            [sys.executable, "-c", start, *arguments],
            cwd=cwd,
            env={**os.environ, "PYTHONIOENCODING": "utf-8"},
            stdin=given,
            stdout=answer,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        ) as process:
            try:
                for line in process.stderr or ():
                    print(line, end="", file=sys.stderr, flush=True)
            except KeyboardInterrupt:
                process.terminate()
                process.communicate()  # Wait while the child undoes what it had begun.
                raise
        answer.seek(0)
        try:
            data = json.load(answer)
        except ValueError:
            message = f"lora-env stopped with exit code {process.returncode} and gave no answer"
            raise Failed(
                Result(3, (Finding(finding_ids.OUTSIDE_FAILURE, "error", (), message),), {})
            ) from None
    findings = (
        Finding(f["id"], f["severity"], tuple(f["packages"]), f["message"], f["fix"])
        for f in data["findings"]
    )
    return Result(process.returncode, tuple(findings), data)


def _expect_exit(result: Result, *exit_codes: int) -> Result:
    """Return the result if it has one of these exit codes, and otherwise raise `Failed`."""
    if result.exit_code not in exit_codes:
        raise Failed(result)
    return result


def lock(*packages: str, cwd: Word | None = None, **options: Option) -> Result:
    """Run `lora-env lock`, as in `lock("diffusers", gpu="t4", reuse=True)`. A refusal raises `Failed`."""
    return _expect_exit(_run("lock", packages, options, cwd), 0)


def sync(lockfile: Word | None = None, *, cwd: Word | None = None, **options: Option) -> Result:
    """Run `lora-env sync`, as in `sync(system=True)`. Raise `Failed` unless the lock is installed."""
    loaded = set(sys.modules)
    result = _expect_exit(_run("sync", [lockfile] if lockfile else [], options, cwd), 0)
    if not options.get("system") or options.get("dry_run"):
        return result
    importlib.invalidate_caches()
    if not (stale := tuple(name for name in result.data["installed"] if loaded & _modules_of(name))):
        return result
    message = f"this process had already imported {', '.join(stale)}, and still runs the old code"
    restart = Finding(finding_ids.RESTART_NEEDED, "warning", stale, message, "Restart the kernel or runtime.")
    print(f"warning[{restart.id}]: {message}\n  {restart.fix}", file=sys.stderr)
    return Result(result.exit_code, (*result.findings, restart), result.data)


def add(*packages: str, cwd: Word | None = None, **options: Option) -> Result:
    """Run `lora-env add`, as in `add("wandb")`. If that fails, nothing has changed and `Failed` is raised."""
    return _expect_exit(_run("add", packages, options, cwd), 0)


def remove(*packages: str, cwd: Word | None = None, **options: Option) -> Result:
    """Run `lora-env remove`, as in `remove("wandb")`. A failure raises `Failed`."""
    return _expect_exit(_run("remove", packages, options, cwd), 0)


def why(package: str, lockfile: Word | None = None, *, cwd: Word | None = None, **options: Option) -> Result:
    """Run `lora-env why`. The answer is in `data["needed_by"]` and `data["limits"]`."""
    return _expect_exit(_run("why", [package, *([lockfile] if lockfile else [])], options, cwd), 0)


def undo(*, cwd: Word | None = None, **options: Option) -> Result:
    """Run `lora-env undo`. With `list=True` nothing is undone, and `data["changes"]` has the history."""
    return _expect_exit(_run("undo", [], options, cwd), 0)


def _modules_of(package: str) -> set[str]:
    """Return the names of the modules that an installed package provides."""
    from importlib import metadata  # It is slow to load, and only a sync with `system=True` needs it.

    try:
        record = metadata.distribution(package).read_text("RECORD") or ""
    except metadata.PackageNotFoundError:
        return set()
    return {
        name.replace("/", ".") for name in re.findall(r"^([\w/]+?)(?:/__init__)?\.py,", record, re.MULTILINE)
    }


def check(lockfile: Word | None = None, *, cwd: Word | None = None, **options: Option) -> Result:
    """Run `lora-env check` on the running Python, or on the lock, venv or package list that is named.

    Faults in the environment do not raise `Failed`. They are the result's findings.
    """
    if not (lockfile or options.get("venv") or options.get("freeze")):
        options["venv"] = sys.prefix if sys.prefix != sys.base_prefix else Path(sysconfig.get_path("purelib"))
    return _expect_exit(_run("check", [lockfile] if lockfile else [], options, cwd), 0, 1)


def explain(
    log: str | os.PathLike[str] | BaseException, *, cwd: Word | None = None, **options: Option
) -> Result:
    """Run `lora-env explain` on a log's text, a `Path` or an exception. The answer is `data["cause"]`."""
    if isinstance(log, BaseException):
        log = "".join(traceback.format_exception(log))
    if isinstance(log, str):
        return _expect_exit(_run("explain", ["-"], options, cwd, log), 0)
    return _expect_exit(_run("explain", [log], options, cwd), 0)

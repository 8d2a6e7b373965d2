"""Running the uv program that is installed beside this package."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from lora_env import full_disk, uv_settings
from lora_env.errors import OutsideError
from lora_env.text import as_command

_NOT_INHERITED = ("CONDA_PREFIX", "VIRTUAL_ENV")
"""Each of these would point uv at another environment."""


quiet = False
"""Whether `show` hides uv's progress. The command line sets this for `--quiet`."""


def _command(arguments: Sequence[str | Path]) -> list[str]:
    """Return the command line that runs uv with these arguments, and log it."""
    import logging  # Slow to import, and many commands never run uv.

    logging.getLogger(__name__).info("Running uv %s", as_command([*map(str, arguments)]))
    return [_find_program(), *map(str, arguments)]


def _find_program() -> str:
    try:
        from uv import find_uv_bin  # Imported here, so that a broken install gets a message.

        return find_uv_bin()
    except (ImportError, FileNotFoundError):
        raise OutsideError("the uv program is missing", "Reinstall lora-env; uv comes with it.") from None


def _environment(extra: Mapping[str, str] | None) -> dict[str, str]:
    """Return uv's environment: ours, less the variables that would mislead uv, plus `extra`."""
    inherited = {key: value for key, value in uv_settings.environment().items() if key not in _NOT_INHERITED}
    # Wrapping would split the paths in uv's errors, and the marks that `full_disk` looks for.
    return {**inherited, "UV_PREVIEW_FEATURES": "pylock", "UV_NO_WRAP": "1", **(extra or {})}


def capture(
    *arguments: str | Path, cwd: Path | None = None, env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Run uv and return its exit code and output. Raise OutsideError if a disk filled up.

    A full disk is singled out because no retry or fallback would get further.
    """
    result = subprocess.run(
        _command(arguments),
        input="",
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        cwd=cwd,
        env=_environment({"NO_COLOR": "1", **(env or {})}),
        check=False,
    )
    if result.returncode and full_disk.is_said_in(result.stderr):
        raise full_disk.error("uv", result.stderr)
    return result


def show(
    *arguments: str | Path,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    bars: bool = True,
    transcript: list[str] | None = None,
) -> bool:
    """Run uv with its output on standard error, and return whether it succeeded.

    Raise OutsideError if a disk filled up. That goes unnoticed when uv writes straight to a terminal, which
    it does with `bars` in order to draw its progress bars. A `transcript` gets each line of the output, and
    so rules the bars out.
    """
    sys.stderr.flush()
    command = _command(["--quiet", *arguments] if quiet else arguments)
    output = 2 if bars and transcript is None and not quiet and os.isatty(2) else subprocess.PIPE
    is_disk_full = False
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        cwd=cwd,
        env=_environment(env),
    ) as process:
        try:
            for line in process.stdout or ():
                is_disk_full = is_disk_full or full_disk.is_said_in(line)
                if transcript is not None:
                    transcript.append(line)
                print(line, end="", file=sys.stderr, flush=True)
            process.wait()
        except BaseException:
            process.kill()
            raise
    if process.returncode and is_disk_full:
        raise full_disk.error("uv")
    return process.returncode == 0


def venv_python(venv: Path) -> Path:
    """Return the path of a venv's interpreter on this system."""
    return venv / "Scripts" / "python.exe" if os.name == "nt" else venv / "bin" / "python"

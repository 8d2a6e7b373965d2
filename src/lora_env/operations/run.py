"""The operation behind `lora-env run`."""

from __future__ import annotations

import contextlib
import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

from lora_env.environment.venvs import Venv
from lora_env.errors import UsageError
from lora_env.install.destination.protection import constraints_file, is_protected
from lora_env.install.destination.staging import recover
from lora_env.programs import command_line, find_program, signed_exit_code
from lora_env.project.settings import load_settings
from lora_env.text import as_command
from lora_env.values import Struct


class RunRequest(Struct, frozen=True, kw_only=True):
    """A command, and the venv to run it in if that is not the project's own."""

    command: tuple[str, ...]
    venv: Path | None = None


def run_in_venv(request: RunRequest) -> int:
    """Run a command as if the venv were activated, and return its exit code.

    Except on Windows the command replaces this process, so that signals reach it directly.
    """
    if not request.command:
        raise UsageError("no command is given", "Name one, as in `lora-env run -- python train.py`.")
    venv = Venv((request.venv or Path(load_settings(Path.cwd()).venv)).resolve())
    recover(venv)
    if not (venv.exists and venv.python.exists()):
        raise UsageError(f"there is no working venv in {venv.path}", "Run `lora-env sync`, or pass --venv.")

    search_path = os.pathsep.join([str(venv.python.parent), os.environ.get("PATH", "")])
    variables = {**os.environ, "PATH": search_path, "VIRTUAL_ENV": str(venv.path)}
    variables.pop("PYTHONHOME", None)
    if is_protected(venv.site_packages):
        constraints = constraints_file(venv.site_packages).as_uri()
        variables["UV_CONSTRAINT"] = f"{variables.get('UV_CONSTRAINT', '')} {constraints}".strip()

    name, *arguments = request.command
    if name.endswith(".py") and Path(name).is_file():
        name, arguments = str(venv.python), [name, *arguments]
    # The program is looked up here, because Windows would search this process's PATH and not the child's.
    program = find_program(name, search_path)
    if program is None:
        raise _why_not_found(name, venv, search_path)

    try:
        if sys.platform != "win32":
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            os.execve(program, [program, *arguments], variables)
        # Ctrl-C reaches the command too, which decides what to do about it.
        signal.signal(signal.SIGINT, lambda number, frame: None)
        # Into a file or a pipe, Python would write the code page, and crash on a letter that it lacks.
        variables.setdefault("PYTHONIOENCODING", "utf-8")
        return signed_exit_code(subprocess.call(command_line(program, arguments), env=variables))
    except OSError as error:
        raise _why_not_started(Path(program), error) from None


def _why_not_found(name: str, venv: Venv, search_path: str) -> UsageError:
    """Return the error for a name that is no program, saying what it is instead."""
    is_path = Path(name).name != name
    places = [] if is_path else [Path(folder, name) for folder in search_path.split(os.pathsep) if folder]
    file = next((place for place in (*places, Path(name)) if os.path.lexists(place)), None)
    if file is None:
        problem = "does not exist" if is_path else f"is neither in {venv.path} nor on PATH"
        return UsageError(f"{name} {problem}", "Check its spelling.")
    if file.is_dir():
        return UsageError(f"{file} is a folder, not a program", "Name a program, or `python` and a script.")
    if not file.exists():
        return UsageError(f"{file} is a link to something that is gone", "Install it again.")
    if os.name != "nt" and os.access(file, os.X_OK):
        return UsageError(f"{name} is in this folder, which is not on PATH", f"Write it as ./{name}.")
    allow = "" if os.name == "nt" else f", or run `{as_command(['chmod', '+x', str(file)])}`"
    return UsageError(f"{file} is not executable", f"Put the program that runs it before it{allow}.")


def _why_not_started(program: Path, error: OSError) -> UsageError:
    """Return the error for a program that the OS refused to start, which is usually due to its #! line."""
    first_line = b""
    with contextlib.suppress(OSError), program.open("rb") as stream:
        first_line = stream.readline(4096)
    fix = "Put the program that runs it before it, such as `python` or `sh`."
    if error.errno == errno.ENOENT and first_line.startswith(b"#!"):
        if first_line.endswith(b"\r\n"):
            return UsageError(f"{program} has Windows line ends, which spoil its #! line", "Save it with LF.")
        return UsageError(
            f"{program} is to be run by {os.fsdecode(first_line[2:].strip())}, which does not exist",
            f"If the venv was moved, install the package that it belongs to again. {fix}",
        )
    if error.errno == errno.ENOEXEC:
        return UsageError(f"{program} is neither a program for this machine nor a script with a #! line", fix)
    return UsageError(f"{program} cannot be started: {error.strerror}", fix)

"""`lora-env run`"""

from __future__ import annotations

import argparse
import contextlib
import errno
import os
import shutil
import signal
import subprocess
from pathlib import Path

from lora_env.cli.report import Report
from lora_env.environment.venvs import Venv
from lora_env.errors import UsageError
from lora_env.install.destination.staging import recover
from lora_env.project.settings import load_settings
from lora_env.text import as_command


def run(arguments: argparse.Namespace, report: Report) -> None:
    words: list[str] = arguments.words[1:] if arguments.words[:1] == ["--"] else arguments.words
    if not words:
        raise UsageError("no command is given", "Name one, as in `lora-env run -- python train.py`.")
    venv = Venv((arguments.venv or Path(load_settings(Path.cwd()).venv)).resolve())
    recover(venv)
    if not (venv.exists and venv.python.exists()):
        raise UsageError(f"there is no working venv in {venv.path}", "Run `lora-env sync`, or pass --venv.")

    path = os.pathsep.join([str(venv.python.parent), os.environ.get("PATH", "")])
    environment = {**os.environ, "PATH": path, "VIRTUAL_ENV": str(venv.path)}
    environment.pop("PYTHONHOME", None)
    if words[0].endswith(".py") and Path(words[0]).is_file():
        words = [str(venv.python), *words]
    # Looked up here, because Windows would search this process's PATH and not the child's.
    program = shutil.which(words[0], path=path)
    if program is None:
        raise _not_found(words[0], venv, path)
    try:
        if os.name != "nt":
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            os.execve(program, [program, *words[1:]], environment)
        # Ctrl-C reaches the command too, which decides what to do about it.
        signal.signal(signal.SIGINT, lambda number, frame: None)
        report.exit_code = subprocess.run([program, *words[1:]], env=environment, check=False).returncode
    except OSError as error:
        raise _not_started(Path(program), error) from None


def _not_found(name: str, venv: Venv, path: str) -> UsageError:
    is_path = Path(name).name != name
    places = [] if is_path else [Path(folder, name) for folder in path.split(os.pathsep) if folder]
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


def _not_started(program: Path, error: OSError) -> UsageError:
    first = b""
    with contextlib.suppress(OSError), program.open("rb") as stream:
        first = stream.readline(4096)
    fix = "Put the program that runs it before it, such as `python` or `sh`."
    if error.errno == errno.ENOENT and first.startswith(b"#!"):
        if first.endswith(b"\r\n"):
            return UsageError(f"{program} has Windows line ends, which spoil its #! line", "Save it with LF.")
        return UsageError(
            f"{program} is to be run by {os.fsdecode(first[2:].strip())}, which does not exist",
            f"If the venv was moved, install the package that it belongs to again. {fix}",
        )
    if error.errno == errno.ENOEXEC:
        return UsageError(f"{program} is neither a program for this machine nor a script with a #! line", fix)
    return UsageError(f"{program} cannot be started: {error.strerror}", fix)

"""Run a `start` command as if the environment that is being proven were activated."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from lora_env.environment.probes.child import Ending, run_child
from lora_env.errors import UsageError
from lora_env.programs import command_line, find_program

TIMEOUT_VARIABLE = "LORA_ENV_START_TIMEOUT"
_DEFAULT_SECONDS = 300
_PYTHON = re.compile(r"python[\d.]*(?:\.exe)?", re.IGNORECASE)


def start_seconds() -> int:
    """Return the time that one import or one `start` command may take."""
    text = os.environ.get(TIMEOUT_VARIABLE, "").strip() or str(_DEFAULT_SECONDS)
    if not re.fullmatch(r"[1-9][0-9]{0,5}", text):
        raise UsageError(
            f"{TIMEOUT_VARIABLE} is {text}, which is not a number of seconds", "Set it to 600, say."
        )
    return int(text)


def run_start(words: Sequence[str], python: Path, prefix: Path, root: Path, *, offline: bool) -> Ending:
    """Run a command from the project's folder, in the environment at `prefix`. Raise OSError if it cannot be.

    Any Python that the command names, even by a path, stands for the environment's. Another venv, such as
    the activated old one, is taken off PATH, since a program from there would prove nothing.
    """
    outer = os.environ.get("PATH", "").split(os.pathsep)
    folders = [str(python.parent), str(prefix / ("Scripts" if os.name == "nt" else "bin"))]
    folders += [folder for folder in outer if folder and not _is_in_a_venv(Path(folder))]
    search_path = os.pathsep.join(folders)
    # Into a pipe, Python on Windows writes an encoding that cannot hold a help text in Japanese.
    variables = {**os.environ, "PATH": search_path, "PYTHONIOENCODING": "utf-8", "PYTHONUNBUFFERED": "1"}
    variables.setdefault("DO_NOT_TRACK", "1")  # A trial is no use of the trainer, and is often made unasked.
    variables.pop("PYTHONHOME", None)
    variables.pop("VIRTUAL_ENV", None)
    if (prefix / "pyvenv.cfg").is_file():
        variables["VIRTUAL_ENV"] = str(prefix)
    if offline:
        variables["HF_HUB_OFFLINE"] = "1"

    name, *arguments = words
    file_name = PureWindowsPath(name).name  # This splits at either kind of slash.
    command: list[str] | str
    if _PYTHON.fullmatch(file_name):
        command = [str(python), *arguments]
    elif name.endswith(".py"):
        command = [str(python), *words]
    elif program := find_program(name if name == file_name else str(root / name), search_path):
        command = command_line(program, arguments)
    else:
        raise FileNotFoundError(f"there is no program {name} in the environment or on PATH")
    return run_child(command, root, start_seconds(), variables)


def _is_in_a_venv(folder: Path) -> bool:
    return os.path.lexists(folder.parent / "pyvenv.cfg")  # Unlike `Path.exists`, it takes a closed folder.

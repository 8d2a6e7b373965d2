"""Making an empty venv with the Python that a lock needs."""

from __future__ import annotations

import os
import re
import sys
import sysconfig
from pathlib import Path

from lora_env import finding_ids, uv
from lora_env.environment.venvs import Venv
from lora_env.errors import OutsideError
from lora_env.machine.host import host_python
from lora_env.target import numbers


def _from_pyenv(python: str) -> Path | None:
    """uv sees only the pyenv versions that are switched on."""
    root = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    program = "python.exe" if os.name == "nt" else "bin/python"
    folders = [
        folder
        for pattern in ("versions/*", "pyenv-win/versions/*")
        for folder in root.glob(pattern)
        if re.fullmatch(rf"{re.escape(python)}\.\d+", folder.name) and (folder / program).exists()
    ]
    return max(folders, key=lambda folder: numbers(folder.name)) / program if folders else None


def _find(python: str, scratch: Path) -> str | Path | None:
    is_usual = sys.implementation.name == "cpython" and not sysconfig.get_config_var("Py_GIL_DISABLED")
    if python == host_python() and is_usual:
        return sys.executable  # If it is a venv's, uv takes the Python that the venv was made from.
    found = uv.capture("python", "find", "--system", "--no-project", f"cpython@{python}", cwd=scratch)
    return found.stdout.strip() if found.returncode == 0 else _from_pyenv(python)


def create_venv(venv: Venv, python: str, prompt: str, scratch: Path, *, offline: bool) -> None:
    interpreter = _find(python, scratch)
    arguments = [
        "venv",
        "--no-project",
        "--relocatable",
        f"--prompt={prompt}",
        *(["--offline"] if offline else []),
    ]
    if interpreter:
        done = uv.capture(*arguments, "--python", interpreter, venv.path, cwd=scratch)
        if done.returncode:
            raise OutsideError(
                f"uv could not make {venv.path}", "See uv's message.", details=done.stderr.splitlines()
            )
    elif not uv.show(*arguments, "--python", f"cpython@{python}", venv.path, cwd=scratch):
        raise OutsideError(
            f"the lock needs Python {python}, which is not installed and could not be downloaded",
            f"Install Python {python} from python.org, with pyenv or with your package manager, "
            f"or lock for the one you have by passing `--python {host_python()}` to `lora-env lock`.",
            id=finding_ids.PYTHON_MISSING,
        )

"""Find the Python that a lock needs, and create an empty venv with it."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

from lora_env import finding_ids, uv
from lora_env.environment.venvs import Venv
from lora_env.errors import OutsideError
from lora_env.install.destination.activation import safe_prompt
from lora_env.machine.host import host_python
from lora_env.target import numbers

_PRINT_BUNDLED_FOLDER = (
    "import ensurepip, os; print(os.path.join(os.path.dirname(ensurepip.__file__), '_bundled'))"
)


def _find_in_pyenv(version: str) -> Path | None:
    """Return pyenv's newest Python of this minor version. uv sees only the versions that are selected."""
    root = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    program = "python.exe" if os.name == "nt" else "bin/python"
    folders = [
        folder
        for pattern in ("versions/*", "pyenv-win/versions/*")
        for folder in root.glob(pattern)
        if re.fullmatch(rf"{re.escape(version)}\.\d+", folder.name) and (folder / program).exists()
    ]
    return max(folders, key=lambda folder: numbers(folder.name)) / program if folders else None


def find_python(version: str, scratch: Path) -> str | Path | None:
    """Return an installed CPython of this minor version, preferably the running one, or None."""
    is_standard_build = sys.implementation.name == "cpython" and not sysconfig.get_config_var(
        "Py_GIL_DISABLED"
    )
    if version == host_python() and is_standard_build:
        return sys.executable  # If this is a venv's Python, uv uses the Python behind that venv.
    process = uv.capture("python", "find", "--system", "--no-project", f"cpython@{version}", cwd=scratch)
    return process.stdout.strip() if process.returncode == 0 else _find_in_pyenv(version)


def create_venv(venv: Venv, version: str, prompt: str, scratch: Path, *, offline: bool) -> None:
    """Create an empty venv, and let uv download its Python if that is not installed.

    The venv is relocatable, since it is built under a temporary name and then renamed.
    """
    interpreter = find_python(version, scratch)
    arguments = [
        "venv",
        "--no-project",
        "--relocatable",
        f"--prompt={safe_prompt(prompt)}",
        *(["--offline"] if offline else []),
    ]
    if interpreter:
        process = uv.capture(*arguments, "--python", interpreter, venv.path, cwd=scratch)
        if process.returncode:
            raise OutsideError(
                f"uv could not make {venv.path}", "See uv's message.", details=process.stderr.splitlines()
            )
    elif not uv.show(*arguments, "--python", f"cpython@{version}", venv.path, cwd=scratch):
        raise OutsideError(
            f"the lock needs Python {version}, which is not installed and could not be downloaded",
            f"Install Python {version} from python.org, with pyenv or with your package manager, "
            f"or lock for the one you have by passing `--python {host_python()}` to `lora-env lock`.",
            id=finding_ids.PYTHON_MISSING,
        )


def bundled_pip(python: Path, version: str) -> Path | None:
    """Return the wheel of pip that comes with a Python, or None if its distributor has removed it.

    If that Python has the version of the running one, the running one's wheel saves starting a process.
    """
    if version == host_python():
        folder = str(Path(sysconfig.get_path("stdlib"), "ensurepip", "_bundled"))
    else:
        command: list[str | Path] = [python, "-I", "-S", "-X", "utf8", "-c", _PRINT_BUNDLED_FOLDER]
        process = subprocess.run(command, capture_output=True, check=False)
        folder = process.stdout.decode("utf-8", "replace").strip()
    return max(Path(folder).glob("pip-*.whl"), default=None) if folder else None

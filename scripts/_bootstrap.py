"""Make the venv in which a script runs this checkout. Only Python 3.10 or later is needed."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent


def python_with(name: str, extras: str = "") -> Path:
    """Return the Python of the venv `name`, which holds this checkout with `extras`, such as "[dev]".

    The venv is made on first use, and again when pyproject.toml has changed or the checkout has moved.
    """
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("lora-env needs Python 3.10 or later.")
    folder = CHECKOUT / name
    python = folder / "Scripts" / "python.exe" if os.name == "nt" else folder / "bin" / "python"
    stamp = folder / "installed.sha256"
    wanted = hashlib.sha256((CHECKOUT / "pyproject.toml").read_bytes() + os.fsencode(CHECKOUT)).hexdigest()
    if not (python.exists() and stamp.exists() and stamp.read_text() == wanted):
        print(f"Setting up {folder}", file=sys.stderr)
        install = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-e", f".{extras}"]
        for command in ([sys.executable, "-m", "venv", "--clear", folder], [python, *install]):
            done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, check=False)
            if done.returncode:
                sys.stderr.buffer.write(done.stdout + done.stderr)
                print("Set-up failed; see the message above.", file=sys.stderr)
                sys.exit(3)
        stamp.write_text(wanted)
    return python

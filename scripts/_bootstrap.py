"""Make the venv in which a script runs this checkout. Only Python 3.10 or later is needed."""

from __future__ import annotations

import hashlib
import os
import signal
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent


def python_with(name: str, extras: str = "") -> Path:
    """Return the Python of the venv `name`, which holds this checkout with `extras`, such as "[dev]".

    The venv is made on first use, and again when pyproject.toml or this file has changed, or the checkout
    has moved.
    """
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("lora-env needs Python 3.10 or later.")
    folder = CHECKOUT / name
    python = folder / "Scripts" / "python.exe" if os.name == "nt" else folder / "bin" / "python"
    stamp = folder / "installed.sha256"
    recipe = (CHECKOUT / "pyproject.toml").read_bytes() + Path(__file__).read_bytes() + os.fsencode(CHECKOUT)
    wanted = hashlib.sha256(recipe).hexdigest()
    if not (python.exists() and stamp.exists() and stamp.read_text() == wanted):
        print(f"Setting up {folder}", file=sys.stderr)
        install = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-e", f".{extras}"]
        for command in ([sys.executable, "-m", "venv", "--clear", folder], [python, *install]):
            done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, check=False)
            if done.returncode:
                sys.stderr.buffer.write(done.stdout + done.stderr)
                print("Set-up failed; see the message above.", file=sys.stderr)
                sys.exit(3)
        # Before 3.13, Python on Windows reads a .pth file in the ANSI code page, and pip wrote it in UTF-8.
        # A relative path has no accents.
        for file in folder.glob("Lib/site-packages/*lora_env*.pth"):
            file.write_text(os.path.relpath(CHECKOUT / "src", file.parent) + "\n")
        stamp.write_text(wanted)
    return python


def hand_over(command: list[str | Path], folder: Path | None = None) -> None:
    """Run a command to its end, and exit with its code."""
    # Ctrl-C reaches the command too, which needs time to undo what it has begun.
    signal.signal(signal.SIGINT, lambda number, frame: None)
    code = subprocess.call(command, cwd=folder)
    if code < 0:
        code = 128 - code  # This is how a shell reports a signal.
    # The code of a crash on Windows, such as 0xC0000005, is too large for `sys.exit` unless it is signed.
    sys.exit(code - (1 << 32) if code >= 1 << 31 else code)

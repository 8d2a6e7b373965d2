"""Finding a program as a shell would, and reading the code with which it ended."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from lora_env.errors import UsageError

_RUNNABLE_ON_WINDOWS = (".com", ".exe", ".bat", ".cmd")
_FIRST_CRASH_CODE = 1 << 31


def find_program(name: str, search_path: str) -> str | None:
    """Return the program that a name or a path stands for, or None. On Windows, `.exe` may be left out.

    `shutil.which` does not do there. Before Python 3.12 it adds no ending to a path, and it always prefers
    the working folder to the venv.
    """
    if os.name != "nt":
        return shutil.which(name, path=search_path)
    folders = [folder.strip('"') for folder in search_path.split(os.pathsep) if folder]
    endings = ("",) if name.lower().endswith(_RUNNABLE_ON_WINDOWS) else _RUNNABLE_ON_WINDOWS
    places = [*(folders if Path(name).name == name else ()), Path.cwd()]
    files = (str(Path(place, name + ending)) for place in places for ending in endings)
    return next(filter(os.path.isfile, files), None)


def command_line(program: str, arguments: Sequence[str]) -> list[str] | str:
    """Return what to give `subprocess`, so that the program gets each argument as text.

    Windows hands a batch file's arguments to cmd, which acts on a bare `&` or `>`. Nothing hides a quote, a
    line end or a variable's name from cmd, so those are refused.
    """
    if os.name != "nt" or not program.lower().endswith((".bat", ".cmd")):
        return [program, *arguments]
    for word in arguments:
        if re.search(r'["\r\n]|%.+%', word):
            raise UsageError(
                f"{Path(program).name} is a batch file, to which Windows cannot pass {word!r} unchanged",
                "Run the program that the batch file starts, such as `python` and a script.",
            )
    words = (word if re.fullmatch(r"[\w./:\\+-]+", word) else f'"{word}"' for word in arguments)
    shell = Path(os.environ.get("SYSTEMROOT", "C:\\Windows"), "System32", "cmd.exe")
    return f'"{shell}" /d /v:off /s /c ""{program}" {" ".join(words)}"'


def exit_code_in_words(code: int) -> str:
    """Return an exit code for a message. That of a crash on Windows is also given as people look it up."""
    return f"exit code {code} (0x{code:08X})" if code >= _FIRST_CRASH_CODE else f"exit code {code}"


def signed_exit_code(code: int) -> int:
    """Return the same exit code in the form that `sys.exit` takes, for which 0xC0000005 is too large."""
    return code - (1 << 32) if code >= _FIRST_CRASH_CODE else code

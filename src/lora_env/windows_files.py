"""Working with files under the two rules that only Windows has: files that are held, and short paths."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

_Result = TypeVar("_Result")

PAUSES = (0.05, 0.15, 0.3, 0.5, 1, 1, 2, 2, 3) if os.name == "nt" else ()
"""The seconds to wait before each new try at a held file, which add up to ten."""
LONGEST_PATH = 259
"""Unless long paths are turned on in Windows, a path without the prefix below can be no longer than this."""
_UNLIMITED = "\\\\?\\"


def patiently(action: Callable[..., _Result], *arguments: object) -> _Result:
    """Call a function that renames or deletes a file. On Windows, try again while access is denied.

    A virus scanner or the search index opens every new file for a moment, and nobody can move it meanwhile.
    """
    for pause in PAUSES:
        with suppress(PermissionError):
            return action(*arguments)
        time.sleep(pause)
    return action(*arguments)


def delete_file(path: Path) -> None:
    """Delete a file if it exists, waiting for it if it is held."""
    patiently(path.unlink, True)


def without_length_limit(path: Path) -> Path:
    """Return a form of the path below which Windows allows any length. Only backslashes may be added to it.

    uv installs files with longer paths than Python can otherwise reach, such as TensorFlow's headers.
    """
    if os.name != "nt" or str(path).startswith(_UNLIMITED):
        return path
    text = os.path.abspath(path)  # noqa: PTH100
    return Path(_UNLIMITED + (f"UNC{text[1:]}" if text.startswith("\\\\") else text))


def usual_form(path: str | Path) -> str:
    """Return the path as people write it, which undoes `without_length_limit`."""
    text = str(path)
    if not text.startswith(_UNLIMITED):
        return text
    return f"\\{text[7:]}" if text[4:8].upper() == "UNC\\" else text[4:]

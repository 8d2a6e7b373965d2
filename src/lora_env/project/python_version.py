"""This module reads the Python that a project names in `.python-version`, as uv and pyenv write it."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path

from lora_env.errors import UsageError
from lora_env.files import read_text

PYTHON_VERSION_FILE = ".python-version"
_CPYTHON = re.compile(r"^[ \t]*(?:c?python[-@]?)?(3\.[1-9][0-9]?)(?![0-9])", re.MULTILINE | re.IGNORECASE)


def project_python(root: Path) -> str:
    """Return the first minor version of CPython in the folder's `.python-version`, or an empty string.

    The file belongs to other tools and may name what only they know, such as a pyenv environment. It then
    gives no Python, and is no error.
    """
    with contextlib.suppress(UsageError):
        if (path := root / PYTHON_VERSION_FILE).is_file() and (match := _CPYTHON.search(read_text(path))):
            return match[1]
    return ""

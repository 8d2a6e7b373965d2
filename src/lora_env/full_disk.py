"""Telling a full disk from another program's other failures, by what it printed."""

from __future__ import annotations

import errno
import os

from lora_env import finding_ids
from lora_env.errors import OutsideError
from lora_env.text import last_lines

# Windows has numbers of its own: ERROR_DISK_FULL and ERROR_HANDLE_DISK_FULL.
_NUMBERS = (112, 39) if os.name == "nt" else (errno.ENOSPC, errno.EDQUOT)
# uv's and Python's numbers hold in any language. git and compilers give only the words.
_MARKS = (
    *(f"(os error {number})" for number in _NUMBERS),
    *(f"[{'WinError' if os.name == 'nt' else 'Errno'} {number}]" for number in _NUMBERS),
    os.strerror(errno.ENOSPC),
    "Out of diskspace",
)


def is_said_in(output: str) -> bool:
    return any(mark in output for mark in _MARKS)


def error(program: str, output: str = "") -> OutsideError:
    return OutsideError(
        f"a disk filled up while {program} was running",
        "Free some space where it could not write, then run the command again.",
        id=finding_ids.DISK,
        details=last_lines(output),
    )

"""Recognising from another program's output that it failed because a disk is full."""

from __future__ import annotations

import errno
import os

from lora_env import finding_ids
from lora_env.errors import OutsideError
from lora_env.text import last_lines

# Windows has numbers of its own: ERROR_DISK_FULL and ERROR_HANDLE_DISK_FULL.
_ERROR_NUMBERS = (112, 39) if os.name == "nt" else (errno.ENOSPC, errno.EDQUOT)
# uv and Python print the error's number, which is the same in any language. git and compilers print only
# the words.
_PHRASES = (
    *(f"(os error {number})" for number in _ERROR_NUMBERS),
    *(f"[{'WinError' if os.name == 'nt' else 'Errno'} {number}]" for number in _ERROR_NUMBERS),
    os.strerror(errno.ENOSPC),
    "Out of diskspace",
)


def is_said_in(output: str) -> bool:
    """Return whether a program's output says that a disk or a quota is full."""
    return any(phrase in output for phrase in _PHRASES)


def error(program: str, output: str = "") -> OutsideError:
    """Return the error to raise when `program` has run out of disk space."""
    return OutsideError(
        f"a disk filled up while {program} was running",
        "Free some space on the disk that it was writing to, then run the command again.",
        id=finding_ids.DISK,
        details=last_lines(output),
    )

"""Putting a failed read or write into words."""

from __future__ import annotations

import errno

from lora_env import finding_ids
from lora_env.errors import OutsideError
from lora_env.install.packages.space import free_where_we_write


def disk_error(error: OSError) -> OutsideError:
    """Return the failure to report for an error of the file system. A full disk lists the free space."""
    message = (f"{error.filename}: " if error.filename else "") + str(error.strerror or error)
    if error.errno == errno.ENOSPC:
        fix = "Free some space, then run the command again."
        return OutsideError(message, fix, id=finding_ids.DISK, details=free_where_we_write())
    fix = "Check the path, its permissions and the free space, then run the command again."
    return OutsideError(message, fix, id=finding_ids.DISK)

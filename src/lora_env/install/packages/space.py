"""Check that the disks have enough free space, before anything is downloaded."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from lora_env import finding_ids
from lora_env.errors import OutsideError
from lora_env.files import cache_dir
from lora_env.text import size_in_words

SKIP_VARIABLE = "LORA_ENV_NO_SPACE_CHECK"
UNPACKED_RATIO = 1.8
"""The wheels of a GPU stack take about this many times their download size once they are unpacked."""


def _nearest_existing(path: Path) -> Path:
    """Return the path or its closest parent that exists, since only that has a disk to ask about."""
    path = path.absolute()
    return next(folder for folder in (path, *path.parents) if folder.exists())


def on_one_disk(first: Path, second: Path) -> bool:
    """Return whether two paths, which need not exist yet, are on the same file system."""
    return _nearest_existing(first).stat().st_dev == _nearest_existing(second).stat().st_dev


def has_room(folder: Path, size: float) -> bool:
    """Return whether the folder's disk has `size` bytes free, or True if the check is off or impossible."""
    usage = shutil.disk_usage(_nearest_existing(folder))
    # Some network and FUSE file systems report no size at all.
    return bool(os.environ.get(SKIP_VARIABLE)) or not usage.total or usage.free >= size


def _free_in_words(folder: Path) -> str:
    return size_in_words(shutil.disk_usage(_nearest_existing(folder)).free)


def free_where_we_write() -> list[str]:
    """Return a line on the free space in each of the working folder, the cache and the temporary folder.

    The error from a write to a full disk does not say which disk that was.
    """
    lines = []
    for get_folder in (Path.cwd, cache_dir, tempfile.gettempdir):
        with suppress(OSError):
            folder = Path(get_folder())
            lines.append(f"{_free_in_words(folder)} free in {folder}")
    return lines


def require_room(required: Iterable[tuple[Path, float]], advice: str = "") -> None:
    """Raise an error unless each folder has its number of bytes free. `advice` continues the fix."""
    for folder, size in required:
        if not has_room(folder, size):
            free = _free_in_words(folder)
            raise OutsideError(
                f"about {size_in_words(int(size))} is needed in {folder}, whose disk has {free} free",
                f"Free some space{advice}. To try anyway, set {SKIP_VARIABLE}=1.",
                id=finding_ids.DISK,
            )

"""Whether the disks have room, asked before anything is downloaded."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from lora_env import finding_ids
from lora_env.errors import OutsideError
from lora_env.files import cache_dir
from lora_env.text import size_in_words

VARIABLE = "LORA_ENV_NO_SPACE_CHECK"
UNPACKED = 1.8
"""The bytes that a byte of a wheel becomes. docs/sync.md says how that was measured."""


def _existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())


def on_one_disk(first: Path, second: Path) -> bool:
    return _existing(first.absolute()).stat().st_dev == _existing(second.absolute()).stat().st_dev


def has_room(folder: Path, size: float) -> bool:
    usage = shutil.disk_usage(_existing(folder.absolute()))
    # Some network and FUSE file systems report no size at all.
    return bool(os.environ.get(VARIABLE)) or not usage.total or usage.free >= size


def _free(folder: Path) -> str:
    return size_in_words(shutil.disk_usage(_existing(folder.absolute())).free)


def free_where_we_write() -> list[str]:
    """For a failed write, which does not say where it went."""
    import tempfile

    lines = []
    for place in (Path.cwd, cache_dir, tempfile.gettempdir):
        with suppress(OSError):
            folder = Path(place())
            lines.append(f"{_free(folder)} free in {folder}")
    return lines


def require_room(needs: Iterable[tuple[Path, float]], advice: str = "") -> None:
    for folder, size in needs:
        if not has_room(folder, size):
            free = _free(folder)
            raise OutsideError(
                f"about {size_in_words(int(size))} is needed in {folder}, whose disk has {free} free",
                f"Free some space{advice}. To try anyway, set {VARIABLE}=1.",
                id=finding_ids.DISK,
            )

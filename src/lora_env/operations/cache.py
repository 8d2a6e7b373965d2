"""The operation behind `lora-env cache clean`."""

from __future__ import annotations

import re
import shutil
from pathlib import Path

from lora_env.values import Struct

# LORA_ENV_CACHE_DIR may name a folder that holds other things too, so only entries named like ours go.
# ZLUDA's archives stay, because later downloads are checked against the hash of the first one.
_OUR_ENTRY = re.compile(r"([a-z-]+-\d+|downloads|matrices)/([0-9a-f]{16,64}|\.[0-9a-f]{32}\.tmp)")


class CleanRequest(Struct, frozen=True, kw_only=True):
    """The cache folder to clean."""

    folder: Path


class CleanOutcome(Struct, frozen=True):
    """How much was removed from the cache."""

    removed_bytes: int


def clean_cache(request: CleanRequest) -> CleanOutcome:
    """Remove the pages, metadata and downloads that lora-env has cached."""
    removed_bytes = 0
    for entry in list(request.folder.glob("*/*")):
        if not _OUR_ENTRY.fullmatch(entry.relative_to(request.folder).as_posix()):
            continue
        removed_bytes += sum(path.lstat().st_size for path in (entry, *entry.rglob("*")) if path.is_file())
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink(missing_ok=True)
    return CleanOutcome(removed_bytes)

"""The operation behind `lora-env cache clean`."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

from lora_env.index.cache import is_entry
from lora_env.index.matrix_archives import CHECKSUM_FILE
from lora_env.install.packages.wheels import DOWNLOAD_LIST
from lora_env.trees import first_link, is_folder
from lora_env.values import Struct
from lora_env.windows_files import delete_file

# ZLUDA's archives stay, because later downloads are checked against the hash of the first one.
_OUR_KIND = re.compile(r"[a-z-]+-\d+|downloads|matrices")
_OUR_NAME = re.compile(r"[0-9a-f]{16,64}|\.[0-9a-f]{32}\.tmp")


class CleanRequest(Struct, frozen=True, kw_only=True):
    """The cache folder to clean."""

    folder: Path


class CleanOutcome(Struct, frozen=True):
    """How much was removed from the cache."""

    removed_bytes: int


def clean_cache(request: CleanRequest) -> CleanOutcome:
    """Remove the pages, metadata and downloads that lora-env has cached."""
    removed_bytes = 0
    kinds = [kind for kind in request.folder.glob("*") if _OUR_KIND.fullmatch(kind.name) and is_folder(kind)]
    for entry in [entry for kind in kinds for entry in kind.glob("*") if _OUR_NAME.fullmatch(entry.name)]:
        files = [file for file in _our_files(entry) if file.is_file() and not first_link(file, entry.parent)]
        for file in files:
            with suppress(FileNotFoundError):
                removed_bytes += file.stat().st_size
                delete_file(file)
        for folder in sorted(
            {p for file in files for p in file.parents if p.is_relative_to(entry)}, reverse=True
        ):
            with suppress(OSError):
                folder.rmdir()
    return CleanOutcome(removed_bytes)


def _our_files(entry: Path) -> list[Path]:
    """Return the files of an entry that lora-env wrote.

    LORA_ENV_CACHE_DIR may name a folder that holds other things too, so a name like ours is not enough.
    """
    if (listed := entry / DOWNLOAD_LIST).is_file():
        names = listed.read_text("utf-8", "replace").splitlines()
        return [*(file for file in entry.iterdir() if file.name.removesuffix(".part") in names), listed]
    if (entry / CHECKSUM_FILE).is_file():
        return [*entry.rglob("*.toml"), entry / CHECKSUM_FILE]
    return [entry] if entry.is_file() and is_entry(entry) else []

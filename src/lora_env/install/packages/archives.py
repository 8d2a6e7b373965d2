"""Packing and unpacking a project's source."""

from __future__ import annotations

import tarfile
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from lora_env.errors import OutsideError
from lora_env.text import size_in_words

LARGEST_UNPACKED = 4 * 10**9
MOST_MEMBERS = 200_000


def pack(folder: Path, archive: Path) -> None:
    with tarfile.open(archive, "w:gz", compresslevel=3) as tar:
        tar.add(folder, "source")


def _is_plain(member: tarfile.TarInfo) -> bool:
    path = PurePosixPath(member.name.replace("\\", "/"))
    inside = not (path.is_absolute() or ".." in path.parts or ":" in member.name)
    return inside and (member.isfile() or member.isdir())


def _limit(sizes: Iterable[int]) -> None:
    total = 0
    for count, size in enumerate(sizes):
        total += size
        if total > LARGEST_UNPACKED or count >= MOST_MEMBERS:
            limits = f"{size_in_words(LARGEST_UNPACKED)} or {MOST_MEMBERS:,} files"
            raise tarfile.TarError(f"it holds more than {limits}")


def unpack(archive: Path, into: Path) -> Path:
    """Nothing lands outside `into`. Returns the archive's one top folder, if it has one."""
    into.mkdir(parents=True)
    try:
        if archive.suffix == ".zip":
            with zipfile.ZipFile(archive) as zipped:
                _limit(member.file_size for member in zipped.infolist())
                zipped.extractall(into)
        else:
            with tarfile.open(archive) as tar:
                _limit(member.size for member in tar)
                if hasattr(tarfile, "data_filter"):
                    tar.extractall(into, filter="data")
                else:
                    tar.extractall(into, filter(_is_plain, tar))
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise OutsideError(f"{archive.name} cannot be unpacked: {error}", "Use another release.") from None
    entries = list(into.iterdir())
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else into

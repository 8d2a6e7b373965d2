"""An sdist unpacked so that it can be read."""

from __future__ import annotations

import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import IO

from lora_env.distributions.source_trees import BuildFailed

_LARGEST_UNPACKED = 4 << 30
_LEAST_PER_FILE = 8 << 10
"""So that the limit also bounds the number of files."""


def unpack(archive: Path, into: Path) -> Path:
    """Only plain files, and only below `into`. Returns the project's folder."""
    budget = _LARGEST_UNPACKED

    def write(name: str, size: int, stream: IO[bytes]) -> None:
        nonlocal budget
        parts = PurePosixPath(name.replace("\\", "/")).parts
        budget -= max(size, _LEAST_PER_FILE)
        if budget < 0 or not parts or parts[0] == "/" or any(part == ".." or ":" in part for part in parts):
            raise BuildFailed(f"its archive is too large, or holds the unsafe path {name!r}")
        path = into.joinpath(*parts)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as output:
            shutil.copyfileobj(stream, output)

    try:
        if not tarfile.is_tarfile(archive):
            with zipfile.ZipFile(archive) as zipped:
                for info in zipped.infolist():
                    if not info.is_dir():
                        write(info.filename, info.file_size, zipped.open(info))
        else:
            with tarfile.open(archive) as tar:
                for member in tar:
                    if member.isfile() and (stream := tar.extractfile(member)):
                        write(member.name, member.size, stream)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error) as error:
        raise BuildFailed(f"its archive is damaged: {error}") from None
    entries = list(into.iterdir()) if into.exists() else []
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else into

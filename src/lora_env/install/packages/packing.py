"""Pack a git checkout into an archive, for a folder of downloads."""

from __future__ import annotations

import tarfile
from pathlib import Path


def pack(folder: Path, archive: Path) -> None:
    """Write the folder as a .tar.gz archive with a single top folder."""
    with tarfile.open(archive, "w:gz", compresslevel=3) as tar:
        tar.add(folder, "source")

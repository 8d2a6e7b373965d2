"""A folder that is named for review: a whole matrix, or files to lay over the shipped one."""

from __future__ import annotations

from pathlib import Path

from lora_env.matrix.load import is_whole, load_matrix


def layers_of(folder: Path) -> tuple[Path, ...]:
    """A checkout stands for its `matrices/`. A whole matrix stands alone, so that what it lacks shows."""
    if (folder / "matrices").is_dir():
        folder /= "matrices"
    return (folder,) if is_whole(folder) else load_matrix([folder]).folders

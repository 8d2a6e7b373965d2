"""Interpreting a folder that the user names for review, as either a whole matrix or an overlay."""

from __future__ import annotations

from pathlib import Path

from lora_env.matrix.load import is_whole, load_matrix


def layers_of(folder: Path) -> tuple[Path, ...]:
    """Return the folders of the matrix that this folder stands for.

    A checkout stands for its `matrices/`. An overlay is laid over the shipped matrix. A whole matrix stands
    alone, so that the shipped files do not hide what it lacks.
    """
    if (folder / "matrices").is_dir():
        folder /= "matrices"
    return (folder,) if is_whole(folder) else load_matrix([folder]).folders

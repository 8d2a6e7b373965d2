"""The folders that the `matrix` setting and `--matrix` stand for."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path


def overlay_folder(text: str, base: Path, *, offline: bool = False) -> Path:
    """A folder as seen from `base`, or the unpacked copy of an archive's URL."""
    if "://" not in text:
        return base / text
    from lora_env.index.matrix_archives import archived_matrix

    return archived_matrix(text, offline=offline)


def overlay_folders(root: Path, settings: Sequence[str], arguments: argparse.Namespace) -> list[Path]:
    named = [*((text, root) for text in settings), *((text, Path()) for text in arguments.matrix)]
    offline = getattr(arguments, "offline", False)
    return [overlay_folder(text, base, offline=offline) for text, base in named]

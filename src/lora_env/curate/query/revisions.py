"""Fetching the matrix as it was at a git revision of the repository around the working folder."""

from __future__ import annotations

import subprocess
from pathlib import Path

from lora_env.index.matrix_archives import unpack


def _git(*arguments: str) -> bytes | None:
    """Return git's output, or None if git fails or is not installed."""
    try:
        done = subprocess.run(["git", *arguments], capture_output=True, check=False)
    except FileNotFoundError:
        return None
    return None if done.returncode else done.stdout


def unpack_revision(revision: str, folder: Path) -> bool:
    """Write a revision's matrix into a folder. Return False if git does not know the revision.

    `main` stands for that branch's `matrices/`, and `main:our-matrix` for another of its folders.
    """
    name = revision if ":" in revision else f"{revision}:matrices"
    tree = None if revision.startswith("-") else _git("rev-parse", "--verify", "--quiet", name)
    # From a subfolder, git would archive only that subfolder of the tree.
    top = _git("rev-parse", "--show-cdup") if tree else None
    if tree is None or top is None:
        return False
    data = _git("-C", top.decode().strip() or ".", "archive", "--format=tar", tree.decode().strip())
    if data:
        unpack(data, name, folder)
    return bool(data)

"""The folder in a project that holds what is the user's and not the maintainer's, which git ignores."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from lora_env.errors import UsageError
from lora_env.files import write_atomically

OWN_FOLDER = ".lora-env"
ADDITIONS = f"{OWN_FOLDER}/requirements.txt"
"""The list of the packages that the user has added."""
OWN_LOCKS = f"{OWN_FOLDER}/locks"
"""The locks of the project's list together with those additions."""
HISTORY = f"{OWN_FOLDER}/history"

_IGNORE_ALL = b"# Your own additions, locks and history. This file keeps them out of git.\n*\n"


def is_inside(path: Path, root: Path) -> bool:
    """Return whether a path lies in the folder, with no link on the way to it."""
    relative = Path(os.path.relpath(path, root)) if path.anchor == root.anchor else Path("..")
    return ".." not in relative.parts and path.resolve() == root.resolve() / relative


def make_own_folder(root: Path) -> None:
    """Make the folder, with a `.gitignore` that covers the folder itself too."""
    folder = root / OWN_FOLDER
    if not is_inside(root / HISTORY, root) or (folder.exists() and not folder.is_dir()):
        raise UsageError(
            f"{folder} is a link or a file, and lora-env needs a folder of that name", "Rename it."
        )
    if not (folder / ".gitignore").exists():
        write_atomically(folder / ".gitignore", _IGNORE_ALL)


def remove_if_unused(root: Path) -> None:
    """Remove the folder if it holds nothing but our `.gitignore`, so that a failure leaves no trace."""
    folder = root / OWN_FOLDER
    if not is_inside(folder, root):
        return
    for name in (OWN_LOCKS, HISTORY):
        with contextlib.suppress(OSError):
            (root / name).rmdir()
    with contextlib.suppress(OSError):
        if list(folder.iterdir()) == [ignore := folder / ".gitignore"] and ignore.read_bytes() == _IGNORE_ALL:
            ignore.unlink()
            folder.rmdir()

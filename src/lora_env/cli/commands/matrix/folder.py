"""The matrix that `matrix add` and `matrix verify` work on, and the folder that they write to."""

from __future__ import annotations

from pathlib import Path

from lora_env.cli.context import Context
from lora_env.cli.overlays import overlay_folders
from lora_env.errors import UsageError
from lora_env.files import cache_dir, shipped
from lora_env.matrix.load import Matrix, is_whole, load_matrix
from lora_env.values import Struct


class WritableMatrix(Struct, frozen=True):
    matrix: Matrix
    own: Path | None
    """The topmost folder, unless it is the installed matrix or a downloaded one."""

    def folder(self) -> Path:
        if self.own is None:
            raise UsageError(
                "there is no matrix folder to write to",
                "Run this in a checkout of lora-env, or pass --matrix DIR for rows of your own.",
            )
        return self.own


def writable_matrix(context: Context, *, may_be_new: bool) -> WritableMatrix:
    """Inside a checkout its `matrices/` takes the shipped one's place, and so does any whole matrix."""
    checkouts = (folder / "matrices" for folder in (context.root, *context.root.parents))
    named = overlay_folders(context.root, context.settings.matrix, context.arguments)
    folders = [*filter(is_whole, checkouts)][:1] + named
    own = folders[-1] if folders and not folders[-1].resolve().is_relative_to(cache_dir().resolve()) else None
    if own and own.is_file():
        raise UsageError(f"{own} is a file", "Give --matrix a folder.")
    is_new = may_be_new and own is not None and not (own.exists() and any(own.iterdir()))
    load_matrix(folders[:-1] if is_new else folders)  # It refuses a folder that is not a matrix.
    base = max((number for number, folder in enumerate(folders) if is_whole(folder)), default=None)
    context.matrix = Matrix([shipped("matrices"), *folders] if base is None else folders[base:])
    return WritableMatrix(context.matrix, own)

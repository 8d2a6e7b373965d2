"""What `matrix add` and `matrix verify` start from: a matrix, a folder to write to, and a wheel reader."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from lora_env.curate.derive.builds import WheelReader
from lora_env.curate.derive.plan import Plan
from lora_env.errors import UsageError
from lora_env.files import cache_dir, shipped
from lora_env.matrix.load import Matrix, is_whole, load_matrix
from lora_env.operations.listener import Listener
from lora_env.operations.workspace import Workspace
from lora_env.resolve.fetch.fetcher import Fetcher
from lora_env.values import Struct


class WritableMatrix(Struct, frozen=True):
    """A matrix, with the one of its folders that takes new rows and evidence."""

    matrix: Matrix
    folder: Path | None
    """The topmost folder, or None if that is the installed matrix or a downloaded one."""

    def require_folder(self) -> Path:
        """Return the folder to write to, or raise UsageError if there is none."""
        if self.folder is None:
            raise UsageError(
                "there is no matrix folder to write to",
                "Run this in a checkout of lora-env, or pass --matrix DIR for rows of your own.",
            )
        return self.folder


def load_writable_matrix(workspace: Workspace, *, may_be_new: bool) -> WritableMatrix:
    """Load the matrix that a contributor is working on, and find the folder to write to.

    Inside a checkout of lora-env, the checkout's `matrices/` takes the place of the installed matrix, and so
    does any whole matrix among the overlays. With `may_be_new`, the topmost folder may be missing or empty.
    """
    checkouts = (folder / "matrices" for folder in (workspace.root, *workspace.root.parents))
    folders = [*filter(is_whole, checkouts)][:1] + workspace.overlay_folders
    top = folders[-1] if folders and not folders[-1].resolve().is_relative_to(cache_dir().resolve()) else None
    if top and top.is_file():
        raise UsageError(f"{top} is a file", "Give --matrix a folder.")
    is_new = may_be_new and top is not None and not has_contents(top)
    load_matrix(folders[:-1] if is_new else folders)  # This refuses a folder that is not a matrix.
    base = max((number for number, folder in enumerate(folders) if is_whole(folder)), default=None)
    return WritableMatrix(Matrix([shipped("matrices"), *folders] if base is None else folders[base:]), top)


def has_contents(folder: Path) -> bool:
    return folder.exists() and any(folder.iterdir())


@contextmanager
def open_wheel_reader(
    workspace: Workspace, plan: Plan, listener: Listener, *, kernels: bool = True
) -> Iterator[WheelReader]:
    """Open the workspace's indexes for the length of the block, and give a reader of their wheels."""
    with (
        workspace.open_sources(workspace.settings.index_url) as sources,
        closing(Fetcher(workspace.matrix, sources)) as fetcher,
    ):
        yield WheelReader(fetcher, plan, listener.progress, kernels=kernels)

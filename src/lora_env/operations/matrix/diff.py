"""`lora-env matrix diff` finds the targets that would lock differently with another matrix."""

from __future__ import annotations

import tempfile
from pathlib import Path

from lora_env.curate.query.diff import Edit, Shift, edits, shifts
from lora_env.curate.query.folders import layers_of
from lora_env.curate.query.revisions import unpack_revision
from lora_env.errors import UsageError
from lora_env.matrix.load import Matrix
from lora_env.operations.listener import Listener
from lora_env.operations.matrix.filters import Filters, resolve_filters
from lora_env.operations.workspace import WorkspaceOptions, overlay_folder
from lora_env.values import Struct


class DiffRequest(Struct, frozen=True, kw_only=True):
    """The two matrices to compare. Each is a folder, a git revision or the URL of an archive."""

    workspace: WorkspaceOptions
    """Only `offline` counts, since the two matrices are compared without the project's overlays."""
    filters: Filters
    old: str
    new: str


class DiffOutcome(Struct, frozen=True, kw_only=True):
    """How two matrices differ."""

    entries: tuple[Edit, ...]
    """The stacks, builds, rules and GPUs that were added, removed or changed."""
    changes: tuple[Shift, ...]
    """What `lock` would choose differently, each with the targets that it affects."""

    @property
    def target_count(self) -> int:
        """The number of targets that at least one of the changes affects."""
        targets = {
            (change.platform, change.backend, arch, python)
            for change in self.changes
            for arch, pythons in change.targets.items()
            for python in pythons
        }
        return len(targets)


def diff_matrices(request: DiffRequest, listener: Listener) -> DiffOutcome:
    """Compare two matrices entry by entry, and by what `lock` would choose for each target."""
    offline = request.workspace.offline
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        old = _open_matrix(request.old, Path(scratch, "old"), offline=offline)
        new = _open_matrix(request.new, Path(scratch, "new"), offline=offline)
        scope = resolve_filters(request.filters, new, mixed_vendors=True)
        return DiffOutcome(
            entries=tuple(edits(old, new, scope)), changes=tuple(shifts(old, new, scope, listener.progress))
        )


def _open_matrix(name: str, scratch: Path, *, offline: bool) -> Matrix:
    """Open the matrix in a folder, an archive or a git revision. A revision is unpacked into `scratch`."""
    folder = overlay_folder(name, Path(), offline=offline)
    if folder.is_dir():
        return Matrix(layers_of(folder))
    if unpack_revision(name, scratch):
        return Matrix(layers_of(scratch))
    raise UsageError(
        f"{name} is neither a folder nor a git revision that has matrices/",
        "Give a matrix folder, an archive's URL with its hash, a revision, or REVISION:FOLDER.",
    )

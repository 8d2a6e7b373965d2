"""This module puts the facts that were read, and the rows that follow from them, into a matrix folder."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from pathlib import Path
from typing import Literal

from packaging.version import Version

from lora_env import finding_ids
from lora_env.curate.derive.draft import RowDraft
from lora_env.curate.derive.plan import Plan
from lora_env.curate.derive.stacks import StackMaker, check_architectures, differing_keys
from lora_env.curate.write.editing import RowData, RowFile
from lora_env.findings import Finding
from lora_env.matrix.builds import Build
from lora_env.matrix.load import Matrix
from lora_env.matrix.records import Record
from lora_env.matrix.stacks import Stack, read_stack
from lora_env.tables import Table
from lora_env.target import PLATFORMS
from lora_env.values import Struct

_BUILDS_HEADER = "# Read from PyPI's wheels by `lora-env matrix add`. Do not edit.\nformat = 1\n"
_STACKS_HEADER = (
    "# `lora-env matrix add` keeps the `generated` rows up to date. See docs/matrix.md.\nformat = 1\n"
)


class StackChange(Struct, frozen=True):
    """A row that was added to a folder, updated in it or removed from it."""

    kind: Literal["added", "updated", "removed"]
    stack: Stack
    keys: tuple[str, ...]
    """The keys whose values differ from those of the row that was in force."""
    path: Path


class MatrixUpdate:
    """The pending changes to one matrix folder.

    Nothing is written before `save`, so a failure on the way leaves the folder as it was.
    """

    def __init__(self, matrix: Matrix, plan: Plan, folder: Path) -> None:
        self.matrix = matrix
        """The matrix, including the builds and records that have been added so far."""
        self.plan = plan
        self.folder = folder
        self.builds: list[Build] = []
        self.records: list[Record] = []
        self.changes: list[StackChange] = []
        self.findings: list[Finding] = []
        self._files: dict[Path, RowFile] = {}

    def add_builds(self, builds: Iterable[Build]) -> None:
        """Put those of the builds that are new or have changed into `builds/`."""
        added = []
        for build in builds:
            old = self.matrix.builds(build.package).get(build.version, {}).get(build.platform)
            if old is None or old.data != build.data:
                path = self.folder / "builds" / f"{build.package}.toml"
                header = f'{_BUILDS_HEADER}package = "{build.package}"\n'
                self._open(path, "build", header, _release_key).put(build.data, _release_key)
                added.append(build)
        self.builds += added
        self.matrix = self.matrix.with_facts(builds=added)

    def add_records(self, records: Iterable[tuple[Record, RowData]]) -> None:
        """Put those of the records that are new or have changed into `wheels/`."""
        added = []
        for record, data in records:
            if record not in self.matrix.records(record.index, record.name, record.platform):
                path = self.folder / "wheels" / f"{record.index.rpartition('/')[2]}.toml"
                header = f'format = 1\nindex = "{record.index}"\n'
                self._open(path, "release", header, _release_key).put(data, _release_key)
                added.append(record)
        self.records += added
        self.matrix = self.matrix.with_facts(records=added)

    def derive_stacks(self, *, is_requested: Callable[[RowDraft], bool], everywhere: bool) -> None:
        """Derive rows from the matrix's facts, and put those that are new or have changed into `stacks/`.

        The folder's own generated rows are always brought up to date, and removed if no source gives them any
        more. The folder gets a requested row even if a folder beneath it has the same row. With `everywhere`,
        it also gets every other row that is missing or out of date beneath it. A row that was written or
        edited by hand is never changed.
        """
        maker = StackMaker(self.matrix, self.plan)
        in_force = {stack.id: stack for platform in PLATFORMS for stack in self.matrix.stacks(platform)}
        own_files = {_stack_id(row): file for file in self._open_stack_files() for row in file.rows}
        for draft in sorted(maker.drafts.values(), key=lambda draft: (draft.torch, draft.id)):
            old, own_file = in_force.get(draft.id), own_files.get(draft.id)
            if not (everywhere or is_requested(draft) or own_file):
                continue
            if warning := check_architectures(draft):
                if not old:
                    self.findings.append(warning)
            elif old and not old.is_generated:
                if "generated" in old.data or is_requested(draft):
                    self._warn_of_kept_row(old, maker.make_stack(draft))
            else:
                new = maker.make_stack(draft)
                if not old or new.digest != old.digest or (is_requested(draft) and not own_file):
                    self._put_stack(draft, old, new, own_file)
        for stack_id, file in own_files.items():
            if stack_id not in maker.drafts and (old := in_force.get(stack_id)) and old.is_generated:
                self._remove_stack(old, file)

    @property
    def changed_files(self) -> list[Path]:
        return sorted(path for path, file in self._files.items() if file.changed)

    def save(self) -> None:
        """Write the files that have changed."""
        for file in self._files.values():
            file.save()

    def _put_stack(self, draft: RowDraft, old: Stack | None, new: Stack, own_file: RowFile | None) -> None:
        """Update a row in the file that holds it, or else add it to the file of its flavour or backend."""
        name = draft.flavour.name if draft.backend == draft.flavour.family else draft.backend
        file = own_file or self._open_stack_file(self.folder / "stacks" / draft.platform / f"{name}.toml")
        file.put(new.data, lambda row: Version(row["torch"]))
        keys = differing_keys(old, new) if old else ()
        self.changes.append(StackChange("updated" if own_file else "added", new, keys, file.path))
        if old and old.runs and old.digest != new.digest:
            message = f"{old.id} has changed, so its earlier runs stop counting and it is no longer "
            message += f"`{old.evidence}`"
            fix = f"Run `lora-env matrix verify --install {old.id}`."
            self.findings.append(Finding(finding_ids.EVIDENCE_DROPPED, "note", (), message, fix))

    def _remove_stack(self, stack: Stack, file: RowFile) -> None:
        file.remove(lambda row: _stack_id(row) == stack.id)
        self.changes.append(StackChange("removed", stack, (), file.path))

    def _warn_of_kept_row(self, kept: Stack, derived: Stack) -> None:
        if keys := differing_keys(kept, derived):
            message = (
                f"{kept.id} was written or edited by hand, so it is left as it is, "
                f"although its sources give other values for: {', '.join(keys)}"
            )
            fix = "Delete the row to have it written again."
            self.findings.append(Finding(finding_ids.ROW_KEPT, "warning", (), message, fix))

    def _open(self, path: Path, table_name: str, header: str, key: Callable[[RowData], Hashable]) -> RowFile:
        if path not in self._files:
            self._files[path] = RowFile(path, table_name, header, key)
        return self._files[path]

    def _open_stack_file(self, path: Path) -> RowFile:
        return self._open(path, "stack", _STACKS_HEADER, _stack_id)

    def _open_stack_files(self) -> Iterator[RowFile]:
        """Yield the folder's stack files in the order of loading, in which the last with a row wins."""
        for pattern in (*(f"stacks/{platform}/*.toml" for platform in PLATFORMS), "stacks/*.toml"):
            yield from map(self._open_stack_file, sorted(self.folder.glob(pattern)))


def _release_key(entry: RowData) -> tuple[str, Version, int]:
    """Return what identifies an entry of `builds/` or `wheels/`, which is also the order of the entries."""
    return entry.get("name", ""), Version(entry["version"]), PLATFORMS.index(entry["platform"])


def _stack_id(row: RowData) -> str:
    return read_stack(Table(row, "a stack")).id

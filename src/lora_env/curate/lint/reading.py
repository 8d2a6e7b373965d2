"""Read every file row by row, keeping the faults and the rows that have none."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from lora_env.curate.lint.collecting_table import CollectingTable
from lora_env.curate.lint.faults import DUPLICATE, MALFORMED, NO_SOURCE, UNREAD, Fault, Place
from lora_env.curate.lint.kinds import KINDS, Kind, Reader
from lora_env.errors import UsageError
from lora_env.matrix.gpus import GpuTable
from lora_env.matrix.load import Matrix, is_whole
from lora_env.tables import Table
from lora_env.target import PLATFORMS
from lora_env.values import Struct


class Entry(Struct, frozen=True, eq=False):
    """A file or one of its rows."""

    folder: Path
    place: Place
    table: Table
    value: Any = None
    """What the reader made of a row: a `Stack`, a `Rule`."""


class Reading(Matrix):
    """The matrix that the well-formed rows make up."""

    def __init__(self, folders: Sequence[Path]) -> None:
        super().__init__(folders)
        self.reviewed = self.folders[1:] or self.folders
        """The folders whose faults are wanted: the overlays, if there are any."""
        self.faults: list[Fault] = []
        self.files: dict[str, list[Entry]] = {kind.name: [] for kind in KINDS}
        self.rows: dict[str, list[Entry]] = {kind.name: [] for kind in KINDS}
        self.damaged: set[str] = set()
        """The kinds that lost a row or a file. What is missing from them proves nothing."""
        self._sound: dict[Path, Table] = {}
        self.folder_of: dict[Path, Path] = {}
        """Each file, with its folder."""
        for kind in KINDS:
            self._read_kind(kind)
        self._find_strays()

    def paths(self, *patterns: str) -> Iterator[Path]:
        return (path for path in super().paths(*patterns) if path in self._sound)

    def read(self, path: Path) -> Table:
        return self._sound[path]

    @cached_property
    def gpus(self) -> GpuTable:
        table = GpuTable()
        for file in self.files["gpus"]:
            table.add_file(CollectingTable(file.table.data, file.place, []))
        return table

    def in_force(self, kind: str, key: Callable[[Any], Hashable]) -> list[Entry]:
        """The rows that no later one replaces."""
        return list({key(row.value): row for row in self.rows[kind]}.values())

    def to_review(self, rows: list[Entry]) -> list[Entry]:
        return [row for row in rows if row.folder in self.reviewed]

    def duplicates(self, kind: str, at: str, name: Callable[[Any], str]) -> Iterator[Fault]:
        """Within one folder. A later folder's row is meant to replace an earlier one's."""
        first: dict[tuple[Path, str], Entry] = {}
        for row in self.rows[kind]:
            if (other := first.setdefault((row.folder, name(row.value)), row)) is not row:
                problem = f"repeats {name(row.value)}, which is {other.place}"
                yield row.place.fault(DUPLICATE, at, problem, "Remove one of the two, or tell them apart.")

    def _read_kind(self, kind: Kind) -> None:
        files = []
        for folder in self.folders:
            for path in (path for pattern in kind.patterns for path in sorted(folder.glob(pattern))):
                self.folder_of[path] = folder
                if not (kind.overlays or folder == self.folders[0] or is_whole(folder)):
                    problem, fix = (
                        "is read only from the shipped matrix",
                        "Use the project's settings instead.",
                    )
                    self.faults.append(Place(path).fault(UNREAD, "", problem, fix, "warning"))
                try:
                    files.append(Entry(folder, Place(path), Table.read(path)))
                except UsageError as error:
                    self.faults.append(_whole_file(Place(path), error))
                    self.damaged.add(kind.name)
        read = kind.reader([file.table for file in files])
        for file in files:
            self._read_file(kind, read, file)

    def _read_file(self, kind: Kind, read: Reader, file: Entry) -> None:
        data = file.table.data
        rows = data.get(kind.rows)
        rows = rows if isinstance(rows, list) and all(isinstance(row, dict) for row in rows) else []
        head = {**data, kind.rows: []} if rows else data
        head_is_sound = self._attempt(read, head, file.place, 0) is not None
        kept = []
        for number, row in enumerate(rows, 1):
            values = self._attempt(read, {**data, kind.rows: [row]}, file.place, number - 1)
            if head_is_sound and values is not None:
                kept.append(row)
                place = Place(file.place.path, kind.rows, number)
                self.rows[kind.name].append(Entry(file.folder, place, Table(row, str(place)), *values[:1]))
        if not head_is_sound or len(kept) < len(rows):
            self.damaged.add(kind.name)
        if head_is_sound:
            table = Table({**data, kind.rows: kept} if rows else data, file.table.where)
            self._sound[file.place.path] = table
            self.files[kind.name].append(Entry(file.folder, file.place, table))

    def _attempt(self, read: Reader, data: Any, place: Place, skipped: int) -> Sequence[Any] | None:
        faults: list[Fault] = []
        values: Sequence[Any] = ()
        try:
            values = read(CollectingTable(data, place, faults, skipped))
        except UsageError as error:
            faults.append(_whole_file(place, error))
        except Exception:
            # The reader went on with a stand-in for a bad value, and stumbled over it.
            if not faults:
                raise
        self.faults += faults
        return (
            values
            if all(fault.id == NO_SOURCE and "missing" not in fault.problem for fault in faults)
            else None
        )

    def _find_strays(self) -> None:
        places = ", ".join(kind.patterns[0].replace(PLATFORMS[0], "PLATFORM") for kind in KINDS)
        for folder in self.reviewed:
            for path in sorted(folder.rglob("*.toml")):
                hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
                if path not in self.folder_of and not hidden:
                    fix = f"Move it to one of {places}."
                    self.faults.append(Place(path).fault(UNREAD, "", "is never read", fix, "warning"))


def _whole_file(place: Place, error: UsageError) -> Fault:
    finding = error.findings[0]
    problem = finding.message.removeprefix(f"{place.path} ")
    return place.fault(MALFORMED, "", problem, finding.fix.replace("that entry", "that line"))

"""Reading a matrix row by row for the linter, collecting the faults and keeping the well-formed rows."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from lora_env.curate.lint.collecting_table import CollectingTable
from lora_env.curate.lint.faults import Fault, Place
from lora_env.curate.lint.kinds import KINDS, FileKind, Reader
from lora_env.errors import UsageError
from lora_env.files import read_text
from lora_env.finding_ids import MATRIX_DUPLICATE, MATRIX_MALFORMED, MATRIX_UNREAD
from lora_env.matrix.gpus import GpuTable
from lora_env.matrix.load import Matrix, is_whole
from lora_env.tables import BadFile, Table
from lora_env.target import PLATFORMS
from lora_env.values import Struct, replace


class Entry(Struct, frozen=True, eq=False):
    """A well-formed file or row, with the matrix folder and the place that it came from."""

    folder: Path
    place: Place
    table: Table
    value: Any = None
    """The value that the reader made of a row, such as a `Stack` or a `Rule`."""


class ReviewedMatrix(Matrix):
    """A matrix made of only the well-formed rows, which also knows where each row is written.

    An ordinary `Matrix` stops at the first bad value. This one reads every file at once and notes each bad
    value in `faults`, so that one run of the linter reports them all.
    """

    def __init__(self, folders: Sequence[Path]) -> None:
        super().__init__(folders)
        self.reviewed = self.folders[1:] or self.folders
        """The folders whose faults are reported: the overlays if there are any, and else the only folder."""
        self.faults: list[Fault] = []
        self.files: dict[str, list[Entry]] = {kind.name: [] for kind in KINDS}
        self.rows: dict[str, list[Entry]] = {kind.name: [] for kind in KINDS}
        self.damaged: set[str] = set()
        """The kinds of file with a malformed row or file. An entry that they seem to lack may be in there."""
        self.folder_of: dict[Path, Path] = {}
        """The matrix folder of each file that was found, whether or not the file is well-formed."""
        self._well_formed: dict[Path, Table] = {}
        for kind in KINDS:
            self._read_kind(kind)
        self._report_stray_files()

    def paths(self, *patterns: str) -> Iterator[Path]:
        return (path for path in super().paths(*patterns) if path in self._well_formed)

    def read(self, path: Path) -> Table:
        return self._well_formed[path]

    @cached_property
    def gpus(self) -> GpuTable:
        table = GpuTable()
        for file in self.files["gpus"]:
            table.add_file(CollectingTable(file.table.data, file.place, []))
        return table

    def in_force(self, kind: str, key: Callable[[Any], Hashable]) -> list[Entry]:
        """Return the rows of a kind that no later row with the same key replaces."""
        return list({key(row.value): row for row in self.rows[kind]}.values())

    def to_review(self, rows: list[Entry]) -> list[Entry]:
        """Return those of the rows that are in a reviewed folder."""
        return [row for row in rows if row.folder in self.reviewed]

    def duplicates(self, kind: str, key: str, name_of: Callable[[Any], str]) -> Iterator[Fault]:
        """Yield a fault at `key` for each row that has the name of an earlier row in the same folder.

        A row in a later folder is no duplicate, since it is meant to replace the earlier row.
        """
        first: dict[tuple[Path, str], Entry] = {}
        for row in self.rows[kind]:
            name = name_of(row.value)
            if (earlier := first.setdefault((row.folder, name), row)) is not row:
                problem = f"repeats {name}, which is {earlier.place}"
                yield row.place.fault(
                    MATRIX_DUPLICATE, key, problem, "Remove one of the two, or tell them apart."
                )

    def _read_kind(self, kind: FileKind) -> None:
        """Parse every file of one kind, and then read their rows."""
        files = []
        for folder in self.folders:
            for path in (path for pattern in kind.patterns for path in sorted(folder.glob(pattern))):
                self.folder_of[path] = folder
                place = Place(path)
                if not (kind.overlays or folder == self.folders[0] or is_whole(folder)):
                    problem = "is read only from the shipped matrix"
                    fix = "Use the project's settings instead."
                    self.faults.append(place.fault(MATRIX_UNREAD, "", problem, fix, "warning"))
                try:
                    table = Table.parse(read_text(path), str(path), "Correct that line.")
                except UsageError as error:
                    self.faults.append(_fault_of_file(place, error))
                    self.damaged.add(kind.name)
                else:
                    files.append(Entry(folder, place, table))
        read = kind.reader([file.table for file in files])
        for file in files:
            self._read_file(kind, read, file)

    def _read_file(self, kind: FileKind, read: Reader, file: Entry) -> None:
        """Read a file first without its rows and then with each row alone, so one bad row spoils no other."""
        data = file.table.data
        rows = data.get(kind.rows)
        rows = rows if isinstance(rows, list) and all(isinstance(row, dict) for row in rows) else []
        header = {**data, kind.rows: []} if rows else data
        header_is_good = self._try_reading(read, header, file.place, rows_before=0) is not None
        good_rows = []
        for number, row in enumerate(rows, 1):
            values = self._try_reading(read, {**data, kind.rows: [row]}, file.place, rows_before=number - 1)
            if header_is_good and values is not None:
                good_rows.append(row)
                place = Place(file.place.path, kind.rows, number)
                self.rows[kind.name].append(Entry(file.folder, place, Table(row, str(place)), *values[:1]))
        if not header_is_good or len(good_rows) < len(rows):
            self.damaged.add(kind.name)
        if header_is_good:
            table = Table({**data, kind.rows: good_rows} if rows else data, file.table.where)
            self._well_formed[file.place.path] = table
            self.files[kind.name].append(Entry(file.folder, file.place, table))

    def _try_reading(self, read: Reader, data: Any, place: Place, rows_before: int) -> Sequence[Any] | None:
        """Note the faults in a file's data. Return the values read, or None if the faults spoil them."""
        faults: list[Fault] = []
        values: Sequence[Any] = ()
        try:
            values = read(CollectingTable(data, place, faults, rows_before))
        except UsageError as error:
            faults.append(_fault_of_file(place, error))
        except Exception:
            # After a fault the reader goes on with an empty value, which may make it fail in any way.
            if not faults:
                raise
        self.faults += faults
        return values if all(fault.row_is_usable for fault in faults) else None

    def _report_stray_files(self) -> None:
        """Warn of each TOML file that lies where no reader looks."""
        locations = ", ".join(kind.patterns[0].replace(PLATFORMS[0], "PLATFORM") for kind in KINDS)
        for folder in self.reviewed:
            for path in sorted(folder.rglob("*.toml")):
                is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
                if path not in self.folder_of and not is_hidden:
                    fix = f"Move it to one of {locations}."
                    self.faults.append(Place(path).fault(MATRIX_UNREAD, "", "is never read", fix, "warning"))


def _fault_of_file(place: Place, error: UsageError) -> Fault:
    """Return the fault for an error that concerns a whole file and no key."""
    finding = error.findings[0]
    if isinstance(error, BadFile):
        return replace(place.fault(MATRIX_MALFORMED, "", error.problem, finding.fix), line=error.line)
    return place.fault(MATRIX_MALFORMED, "", f"cannot be used: {finding.message}", finding.fix)

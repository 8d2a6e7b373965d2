"""The faults that the linter reports, and the places in TOML files that they point to."""

from __future__ import annotations

import re
from pathlib import Path

from lora_env.finding_ids import FindingId
from lora_env.findings import Severity
from lora_env.values import Struct, replace


class Place(Struct, frozen=True):
    """A file, one of its rows, or a table nested in either."""

    path: Path
    rows: str = ""
    """The name of the row's array of tables, such as `stack` for `[[stack]]`. Empty outside any row."""
    number: int = 0
    """The row's position in the file, counted from 1."""
    within: tuple[str, ...] = ()
    """The keys that lead from the file or the row to a nested table."""

    def inside(self, *keys: str) -> Place:
        """Return the place of a table nested in this one."""
        return replace(self, within=(*self.within, *keys))

    def fault(self, id: FindingId, key: str, problem: str, fix: str, severity: Severity = "error") -> Fault:
        """Return a fault at one key of this place. An empty key stands for the whole file."""
        return Fault(id, severity, self, key, problem, fix)

    @property
    def entry(self) -> str:
        """The row as a message names it, such as `stack 3`."""
        return f"{self.rows} {self.number}" if self.rows else ""

    def __str__(self) -> str:
        return f"{self.entry} of {self.path.name}" if self.rows else self.path.name


class Fault(Struct, frozen=True):
    """One thing that is wrong in a matrix file, with the way to mend it."""

    id: FindingId
    severity: Severity
    place: Place
    key: str
    problem: str
    """Completes a sentence that begins with the key, or with the file if there is no key."""
    fix: str
    line: int | None = None
    """The line of a syntax error. Any other fault's line is found from its key, by `line_in`."""
    row_is_usable: bool = False
    """Whether a row that was read with this fault still has all its values, and can be checked further."""

    @property
    def full_key(self) -> str:
        """The key with those of the tables around it, such as `backends.cuda.os`."""
        return ".".join(filter(None, (*self.place.within, self.key)))

    def line_in(self, text: str) -> int:
        """Return the fault's line in the file's text: that of its key, or else of the nearest table.

        The text is searched because the TOML parser keeps no positions.
        """
        if self.line:
            return self.line
        lines, place = text.split("\n"), self.place
        header = re.compile(rf"\s*\[\[\s*{re.escape(place.rows)}\s*\]\]")
        starts = [number for number, line in enumerate(lines) if header.match(line)]
        bounds = [*starts[place.number - 1 :], len(lines)] if 0 < place.number <= len(starts) else []
        position, end = bounds[:2] or (0, len(lines))
        for key in filter(None, (*place.within, self.key)):
            key_pattern = re.compile(rf"""[^#]*?(?<![\w-]){re.escape(key)}["']?\s*[=.\]]""")
            matching = (number for number in range(position, end) if key_pattern.match(lines[number]))
            position = next(matching, position)
        return position + 1

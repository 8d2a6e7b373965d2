"""A fault, and the place in a TOML file that it points to."""

from __future__ import annotations

import re
from pathlib import Path

from lora_env import finding_ids
from lora_env.finding_ids import FindingId
from lora_env.findings import Severity
from lora_env.values import Struct, replace

MALFORMED = finding_ids.MATRIX_MALFORMED
UNKNOWN_KEY = finding_ids.MATRIX_UNKNOWN_KEY
UNREAD = finding_ids.MATRIX_UNREAD
DUPLICATE = finding_ids.MATRIX_DUPLICATE
OVERLAP = finding_ids.MATRIX_OVERLAP
CONTRADICTION = finding_ids.MATRIX_CONTRADICTION
NO_SOURCE = finding_ids.MATRIX_NO_SOURCE
EXAMPLE = finding_ids.MATRIX_EXAMPLE
SLOW_PATTERN = finding_ids.MATRIX_SLOW_PATTERN


class Place(Struct, frozen=True):
    path: Path
    rows: str = ""
    """The name of the array of tables that it is in: `stack` for `[[stack]]`."""
    number: int = 0
    within: tuple[str, ...] = ()
    """The keys that lead from there to a nested table."""

    def inside(self, *keys: str) -> Place:
        return replace(self, within=(*self.within, *keys))

    def fault(self, id: FindingId, key: str, problem: str, fix: str, severity: Severity = "error") -> Fault:
        return Fault(id, severity, self, key, problem, fix)

    @property
    def entry(self) -> str:
        return f"{self.rows} {self.number}" if self.rows else ""

    def __str__(self) -> str:
        return f"{self.entry} of {self.path.name}" if self.rows else self.path.name


class Fault(Struct, frozen=True):
    id: FindingId
    severity: Severity
    place: Place
    key: str
    problem: str
    """Completes a sentence that begins with the key, or with the file if there is no key."""
    fix: str

    @property
    def full_key(self) -> str:
        return ".".join(filter(None, (*self.place.within, self.key)))

    def line_in(self, text: str) -> int:
        """The line of the key, or else of the nearest table around it. tomllib keeps no positions."""
        lines, place = text.split("\n"), self.place
        if not self.key and (stated := re.search(r"\(at line (\d+)", self.problem)):
            return int(stated[1])
        header = re.compile(rf"\s*\[\[\s*{re.escape(place.rows)}\s*\]\]")
        starts = [number for number, line in enumerate(lines) if header.match(line)]
        bounds = [*starts[place.number - 1 :], len(lines)] if 0 < place.number <= len(starts) else []
        at, end = bounds[:2] or (0, len(lines))
        for key in filter(None, (*place.within, self.key)):
            written = re.compile(rf"""[^#]*?(?<![\w-]){re.escape(key)}["']?\s*[=.\]]""")
            at = next((number for number in range(at, end) if written.match(lines[number])), at)
        return at + 1

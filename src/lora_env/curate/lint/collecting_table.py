"""A `Table` that collects faults instead of raising, so that the linter can reuse the matrix's readers."""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping
from typing import Any, TypeVar

from lora_env.curate.lint.faults import Fault, Place
from lora_env.finding_ids import MATRIX_MALFORMED, MATRIX_NO_SOURCE, MATRIX_UNKNOWN_KEY, FindingId
from lora_env.tables import Table
from lora_env.values import replace

T = TypeVar("T")
CITE_A_SOURCE = "Name where the fact can be checked: a URL, a file at a commit, or the wheel that was read."
_PLACEHOLDER = re.compile(r"\W*(todo|tbd|fixme|n/?a|none|unknown)?\W*", re.IGNORECASE)


class CollectingTable(Table):
    """A table that appends each bad value to `faults`, and gives its reader an empty value to go on with."""

    def __init__(
        self, data: Mapping[str, Any], place: Place, faults: list[Fault], rows_before: int = 0
    ) -> None:
        """`rows_before` is the number of the file's rows that come before the first row in `data`."""
        super().__init__(data, str(place.path))
        self.place = place
        self._faults = faults
        self._rows_before = rows_before
        self._reported: set[str] = set()

    def _note(self, id: FindingId, key: str, problem: str, fix: str, *, row_is_usable: bool = False) -> None:
        """Add a fault, unless the key already has one."""
        if key not in self._reported:
            self._reported.add(key)
            self._faults.append(replace(self.place.fault(id, key, problem, fix), row_is_usable=row_is_usable))

    def fail(self, key: str, problem: str) -> None:  # type: ignore[override]
        if key == "source" and key not in self:
            self._note(MATRIX_NO_SOURCE, key, problem, CITE_A_SOURCE)
        else:
            self._note(MATRIX_MALFORMED, key, problem, f"{'Correct' if key in self else 'Add'} `{key}`.")

    def only(self, *keys: str) -> Table:
        """Note each unknown key, and a `source` that is only a placeholder such as `TODO`."""
        for key in self.data:
            if key not in keys:
                close = difflib.get_close_matches(key, [known for known in keys if known not in self], n=1)
                self._reported.update(close)  # A misspelt key is not reported as missing too.
                fix = (
                    f"Rename it to `{close[0]}`." if close else f"Remove it. The keys are {', '.join(keys)}."
                )
                self._note(MATRIX_UNKNOWN_KEY, key, "is not a known key", fix)
        if "source" in keys and "source" in self and all(map(_PLACEHOLDER.fullmatch, self.texts("source"))):
            self._note(MATRIX_NO_SOURCE, "source", "names no source", CITE_A_SOURCE, row_is_usable=True)
        return self

    def _get(self, key: str, kind: type[T], default: T | None) -> T:
        value = super()._get(key, kind, default)
        return value if type(value) is kind else kind()

    def texts(self, key: str, *, required: bool = False) -> tuple[str, ...]:
        return tuple(text for text in super().texts(key, required=required) if isinstance(text, str))

    def table(self, key: str) -> Table:
        return type(self)(super().table(key).data, self.place.inside(key), self._faults)

    def tables(self, key: str) -> list[Table]:
        at_top = self.place == Place(self.place.path)
        return [
            type(self)(
                row.data,
                replace(self.place, rows=key, number=self._rows_before + number)
                if at_top
                else self.place.inside(key, str(number)),
                self._faults,
            )
            for number, row in enumerate(super().tables(key), 1)
            if isinstance(row.data, dict)
        ]

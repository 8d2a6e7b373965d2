"""A table that notes each fault and lets its reader go on, so that the readers are the only schema."""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping
from typing import Any, TypeVar

from lora_env.curate.lint.faults import MALFORMED, NO_SOURCE, UNKNOWN_KEY, Fault, Place
from lora_env.finding_ids import FindingId
from lora_env.tables import Table
from lora_env.values import replace

T = TypeVar("T")
CITE = "Name where the fact can be checked: a URL, a file at a commit, or the wheel that was read."
_PLACEHOLDER = re.compile(r"\W*(todo|tbd|fixme|n/?a|none|unknown)?\W*", re.IGNORECASE)


class CollectingTable(Table):
    def __init__(self, data: Mapping[str, Any], place: Place, faults: list[Fault], skipped: int = 0) -> None:
        """`skipped` is the number of rows that were cut from before this table's first."""
        super().__init__(data, str(place.path))
        self.place = place
        self._faults = faults
        self._skipped = skipped
        self._reported: set[str] = set()

    def _note(self, id: FindingId, key: str, problem: str, fix: str) -> None:
        if key not in self._reported:
            self._reported.add(key)
            self._faults.append(self.place.fault(id, key, problem, fix))

    def fail(self, key: str, problem: str) -> None:  # type: ignore[override]
        if key == "source" and key not in self:
            self._note(NO_SOURCE, key, problem, CITE)
        else:
            self._note(MALFORMED, key, problem, f"{'Correct' if key in self else 'Add'} `{key}`.")

    def only(self, *keys: str) -> Table:
        for key in self.data:
            if key not in keys:
                close = difflib.get_close_matches(key, [k for k in keys if k not in self], n=1)
                self._reported.update(close)
                fix = (
                    f"Rename it to `{close[0]}`." if close else f"Remove it. The keys are {', '.join(keys)}."
                )
                self._note(UNKNOWN_KEY, key, "is not a known key", fix)
        if "source" in keys and "source" in self and all(map(_PLACEHOLDER.fullmatch, self.texts("source"))):
            self._note(NO_SOURCE, "source", "names no source", CITE)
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
                replace(self.place, rows=key, number=self._skipped + number)
                if at_top
                else self.place.inside(key, str(number)),
                self._faults,
            )
            for number, row in enumerate(super().tables(key), 1)
            if isinstance(row.data, dict)
        ]

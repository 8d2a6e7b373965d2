"""This module changes single rows of a matrix file, and leaves comments, order and line ends as they are."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any

import tomlkit

from lora_env.errors import UsageError
from lora_env.files import decode, write_atomically
from lora_env.tables import Table
from lora_env.values import Struct

RowData = Mapping[str, Any]
"""The keys and values of one `[[table]]` in a matrix file."""
_SUB_TABLES = ("libraries", "build")
"""The tables under these keys get a heading of their own. Any other table is written inline."""
_ONE_PER_LINE = ("requires", "files")
"""The lists under these keys are written with one item on each line."""


class _Row(Struct):
    data: RowData
    text: str
    """The row as written, from the comments directly above it to the start of the next row."""


class RowFile:
    """A TOML file of `[[table_name]]` rows, which is edited in memory until `save` is called."""

    def __init__(self, path: Path, table_name: str, header: str, key: Callable[[RowData], Hashable]) -> None:
        """Read the file, or start with `header` if there is none. `key` gives what identifies a row."""
        self.path = path
        self.changed = False
        self._table_name = table_name
        self._key = key
        raw = path.read_bytes() if path.exists() else header.encode()
        self._line_end = "\r\n" if b"\r\n" in raw else "\n"
        text = decode(raw)
        rows = Table.parse(text, str(path)).tables(table_name)
        row_start = rf"^(?:[ \t]*#.*\n)*[ \t]*\[\[[ \t]*{table_name}[ \t]*\]\]"
        starts = [match.start() for match in re.finditer(row_start, text, re.MULTILINE)]
        has_undecodable_bytes = "\ufffd" in text and "\ufffd".encode() not in raw
        if len(starts) != len(rows) or has_undecodable_bytes:
            raise UsageError(
                f"{path} cannot be changed without losing some of it",
                f"Save it as UTF-8, with each row under a line `[[{table_name}]]`.",
            )
        self._header = text[: starts[0]] if starts else text
        ends = [*starts[1:], len(text)]
        self._rows = [
            _Row(row.data, text[start:end]) for row, start, end in zip(rows, starts, ends, strict=False)
        ]

    @property
    def rows(self) -> list[RowData]:
        return [row.data for row in self._rows]

    def put(self, data: RowData, order: Callable[[RowData], Any]) -> None:
        """Update the row that has the same key, or else insert a row before the first that sorts after it."""
        key = self._key(data)
        same_key = [row for row in self._rows if self._key(row.data) == key]
        if not same_key:
            later = (number for number, row in enumerate(self._rows) if order(row.data) > order(data))
            self._insert(next(later, len(self._rows)), data)
        elif same_key[-1].data != data:
            self._update(same_key[-1], data)

    def remove(self, is_unwanted: Callable[[RowData], bool]) -> None:
        """Remove the unwanted rows, with the comments directly above them."""
        kept = [row for row in self._rows if not is_unwanted(row.data)]
        if len(kept) < len(self._rows):
            if kept and kept[-1] is not self._rows[-1]:
                kept[-1].text = kept[-1].text.rstrip("\n") + "\n"
            self._rows, self.changed = kept, True

    def save(self) -> None:
        """Write the file if it has changed."""
        if self.changed:
            text = self._header + "".join(row.text for row in self._rows)
            Table.parse(text, str(self.path))  # Text that is not valid TOML must never replace the file.
            write_atomically(self.path, text.replace("\n", self._line_end).encode())

    def _insert(self, position: int, data: RowData) -> None:
        table, tables = tomlkit.table(), tomlkit.aot()
        for key, value in data.items():
            table.add(key, _format_value(key, value))
        tables.append(table)
        text = tomlkit.dumps({self._table_name: tables})
        if position:
            self._rows[position - 1].text = _with_blank_line(self._rows[position - 1].text)
        else:
            self._header = _with_blank_line(self._header)
        is_last = position == len(self._rows)
        self._rows.insert(position, _Row(data, text if is_last else _with_blank_line(text)))
        self.changed = True

    def _update(self, row: _Row, data: RowData) -> None:
        """Rewrite only the values that differ, so that the comments in and around the row stay."""
        body = row.text.rstrip("\n") + "\n"
        document: Any = tomlkit.parse(body)
        table = document[self._table_name][0]
        for key in row.data.keys() - data.keys():
            del table[key]
        for key, value in data.items():
            if row.data.get(key) != value:
                table[key] = _format_value(key, value)
        row.data, row.text = data, tomlkit.dumps(document).rstrip("\n") + "\n" + row.text[len(body) :]
        self.changed = True


def _format_value(key: str, value: Any) -> Any:
    """Return a value as a tomlkit item, laid out as the shipped files have it."""
    if isinstance(value, dict) and key not in _SUB_TABLES:
        inline = tomlkit.inline_table()
        inline.update(value)
        return inline
    if isinstance(value, list) and key in _ONE_PER_LINE:
        array = tomlkit.array()
        array.extend(_format_value("", item) for item in value)
        return array.multiline(True)
    return tomlkit.item(value)


def _with_blank_line(text: str) -> str:
    return text if text.endswith("\n\n") else text.rstrip("\n") + "\n\n"

"""Changing single rows of a matrix file, with every other byte left as it is."""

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

Data = Mapping[str, Any]
_SUB_TABLES = ("libraries", "build")
_ONE_PER_LINE = ("requires", "files")


class _Row(Struct):
    data: Data
    text: str
    """From the comments that stand directly above it to the start of the next row."""


def _item(key: str, value: Any) -> Any:
    if isinstance(value, dict) and key not in _SUB_TABLES:
        inline = tomlkit.inline_table()
        inline.update(value)
        return inline
    if isinstance(value, list) and key in _ONE_PER_LINE:
        array = tomlkit.array()
        array.extend(_item("", entry) for entry in value)
        return array.multiline(True)
    return tomlkit.item(value)


class RowFile:
    def __init__(self, path: Path, name: str, head: str, key: Callable[[Data], Hashable]) -> None:
        """Rows are `[[name]]` tables, told apart by `key`. `head` starts the file if there is none."""
        self.path = path
        self.changed = False
        self._name = name
        self._key = key
        raw = path.read_bytes() if path.exists() else head.encode()
        self._line_end = "\r\n" if b"\r\n" in raw else "\n"
        text = decode(raw)
        rows = Table.parse(text, str(path)).tables(name)
        header = rf"^(?:[ \t]*#.*\n)*[ \t]*\[\[[ \t]*{name}[ \t]*\]\]"
        starts = [found.start() for found in re.finditer(header, text, re.MULTILINE)]
        if len(starts) != len(rows) or ("\ufffd" in text and "\ufffd".encode() not in raw):
            raise UsageError(
                f"{path} cannot be changed without losing some of it",
                f"Save it as UTF-8, with each row under a line `[[{name}]]`.",
            )
        self._head = text[: starts[0]] if starts else text
        ends = [*starts[1:], len(text)]
        self._rows = [_Row(row.data, text[a:b]) for row, a, b in zip(rows, starts, ends, strict=False)]

    @property
    def rows(self) -> list[Data]:
        return [row.data for row in self._rows]

    def put(self, data: Data, order: Callable[[Data], Any]) -> None:
        """Change the row that has this key, or add it before the first that `order` puts after it."""
        key = self._key(data)
        if same := [row for row in self._rows if self._key(row.data) == key]:
            if same[-1].data != data:
                self._change(same[-1], data)
            return
        table, tables = tomlkit.table(), tomlkit.aot()
        for name, value in data.items():
            table.add(name, _item(name, value))
        tables.append(table)
        text = tomlkit.dumps({self._name: tables})
        place = next(
            (n for n, row in enumerate(self._rows) if order(row.data) > order(data)), len(self._rows)
        )
        if place:
            self._rows[place - 1].text = _with_blank_line(self._rows[place - 1].text)
        else:
            self._head = _with_blank_line(self._head)
        self._rows.insert(place, _Row(data, text if place == len(self._rows) else _with_blank_line(text)))
        self.changed = True

    def _change(self, row: _Row, data: Data) -> None:
        body = row.text.rstrip("\n") + "\n"
        document: Any = tomlkit.parse(body)
        table = document[self._name][0]
        for name in row.data.keys() - data.keys():
            del table[name]
        for name, value in data.items():
            if row.data.get(name) != value:
                table[name] = _item(name, value)
        row.data, row.text = data, tomlkit.dumps(document).rstrip("\n") + "\n" + row.text[len(body) :]
        self.changed = True

    def remove(self, unwanted: Callable[[Data], bool]) -> None:
        kept = [row for row in self._rows if not unwanted(row.data)]
        if len(kept) < len(self._rows):
            if kept and kept[-1] is not self._rows[-1]:
                kept[-1].text = kept[-1].text.rstrip("\n") + "\n"
            self._rows, self.changed = kept, True

    def save(self) -> None:
        if self.changed:
            text = self._head + "".join(row.text for row in self._rows)
            Table.parse(text, str(self.path))
            write_atomically(self.path, text.replace("\n", self._line_end).encode())


def _with_blank_line(text: str) -> str:
    return text if text.endswith("\n\n") else text.rstrip("\n") + "\n\n"

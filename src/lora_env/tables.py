"""Typed access to TOML tables, with errors that name the file and the key of a bad value.

Readers check a file once with `Table` and turn it into typed values, so later code needs no checks.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import tomli  # Python 3.10 has no tomllib, and tomli's compiled wheels are faster too.

from lora_env.errors import UsageError
from lora_env.files import read_text

T = TypeVar("T")
_TYPE_NAMES = {str: "text", int: "a whole number", bool: "true or false", list: "a list", dict: "a table"}


class BadFile(UsageError):
    """A TOML file is unusable as a whole. `problem` completes a sentence whose subject is the file."""

    def __init__(self, where: str, problem: str, fix: str, line: int | None = None) -> None:
        super().__init__(f"{where} {problem}", fix)
        self.problem = problem
        self.line = line


class Table:
    """One TOML table, whose getters check the type of each value.

    A getter that is given no `default` requires its key. Every failure is a `UsageError` whose message
    starts with `where` and whose advice is `fix`.
    """

    def __init__(self, data: Mapping[str, Any], where: str, fix: str = "Correct that entry.") -> None:
        self.data = data
        self.where = where
        self._fix = fix

    @classmethod
    def parse(cls, text: str, where: str, fix: str = "Correct that entry.") -> Table:
        """Return the top-level table of a TOML document."""
        try:
            return cls(tomli.loads(text), where, fix)
        except (tomli.TOMLDecodeError, RecursionError) as error:
            line = error.lineno if isinstance(error, tomli.TOMLDecodeError) else None
            raise BadFile(where, f"is not valid TOML: {error}", fix, line) from None

    @classmethod
    def read(cls, path: Path) -> Table:
        """Return the top-level table of a TOML file."""
        return cls.parse(read_text(path), str(path))

    def __contains__(self, key: str) -> bool:
        return key in self.data

    def fail(self, key: str, problem: str) -> NoReturn:
        """Raise an error about a key. `problem` completes a sentence whose subject is the key."""
        raise UsageError(f"{self.where}: `{key}` {problem}", self._fix)

    def fail_missing(self, key: str, reason: str = "") -> NoReturn:
        """Raise the error for a required key that is absent, optionally saying why the key is required."""
        self.fail(key, f"is missing; {reason}" if reason else "is missing")

    def only(self, *keys: str) -> Table:
        """Refuse any key but these, so that a misspelt key is not silently ignored. Return this table."""
        if unknown := self.data.keys() - keys:
            import difflib  # Only an error needs it.

            key = next(key for key in self.data if key in unknown)
            close = difflib.get_close_matches(key, keys, n=1)
            hint = f"did you mean `{close[0]}`?" if close else f"the keys are {', '.join(keys)}"
            self.fail(key, f"is not a known key; {hint}")
        return self

    def format(self, newest: int) -> Table:
        """Refuse a file whose `format` number is higher than `newest`. Return this table."""
        if self.integer("format") > newest:
            problem = f"has format {self.data['format']}, and this lora-env reads up to {newest}"
            raise BadFile(self.where, problem, "Upgrade lora-env.")
        return self

    def _get(self, key: str, kind: type[T], default: T | None) -> T:
        if key not in self.data:
            if default is None:
                self.fail_missing(key)
            return default
        value = self.data[key]
        if type(value) is not kind:
            self.fail(key, f"must be {_TYPE_NAMES[kind]}{' (put it in quotes)' if kind is str else ''}")
        return value

    def text(self, key: str, default: str | None = None) -> str:
        return self._get(key, str, default)

    def integer(self, key: str, default: int | None = None) -> int:
        return self._get(key, int, default)

    def flag(self, key: str, default: bool = False) -> bool:
        return self._get(key, bool, default)

    def choice(self, key: str, choices: Collection[str], default: str | None = None) -> str:
        """Return a string that must be among `choices`. The default need not be among them."""
        value = self.text(key, default)
        if value not in choices and key in self:
            self.fail(key, f"is {value!r}, not one of {', '.join(choices)}")
        return value

    def texts(self, key: str, *, required: bool = False) -> tuple[str, ...]:
        """Return a list of strings. A single string counts as a list with one item."""
        if isinstance(self.data.get(key), str):
            return (self.data[key],)
        values: list[Any] = self._get(key, list, None if required else [])
        if not {str}.issuperset(map(type, values)):
            self.fail(key, "must be a list of quoted strings")
        return tuple(values)

    def parsed(self, key: str, parse: Callable[[str], T], default: str | None = None) -> T:
        """Return a string converted by `parse`, which raises `ValueError` to say what is wrong with it."""
        return self._parse(key, parse, self.text(key, default))

    def each(self, key: str, parse: Callable[[str], T], *, required: bool = False) -> tuple[T, ...]:
        """Return a list of strings, each converted by `parse`."""
        return tuple([self._parse(key, parse, text) for text in self.texts(key, required=required)])

    def _parse(self, key: str, parse: Callable[[str], T], text: str) -> T:
        try:
            return parse(text)
        except ValueError as error:
            self.fail(key, f"holds {text!r}: {str(error).splitlines()[0]}")

    def table(self, key: str) -> Table:
        """Return a nested table, which is empty if the key is absent."""
        return Table(self._get(key, dict, {}), f"{self.where}, {key}", self._fix)

    def tables(self, key: str) -> list[Table]:
        """Return the rows of an array of tables (`[[key]]`). Errors number the rows from 1."""
        rows: list[Any] = self._get(key, list, [])
        if not all(isinstance(row, dict) for row in rows):
            self.fail(key, "must be a list of tables")
        return [Table(row, f"{self.where}, {key} {n}", self._fix) for n, row in enumerate(rows, 1)]

"""TOML checked once, at the door: a bad value is reported with its file and key."""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import msgspec

from lora_env.errors import UsageError
from lora_env.files import read_text, shipped

T = TypeVar("T")
_KINDS = {str: "text", int: "a whole number", bool: "true or false", list: "a list", dict: "a table"}


def _as_shipped(path: str) -> dict[str, Any] | None:
    """A file of the installed matrix, as `scripts/wheel_hook.py` parsed it. None if it has changed since."""
    matrices = shipped("matrices")
    if not (path.startswith(f"{matrices}{os.sep}") and path.endswith(".toml")):
        return None
    try:
        with open(f"{matrices.parent}{os.sep}parsed{path[len(str(matrices)) : -4]}json", "rb", 0) as file:
            checksum, data = msgspec.json.decode(file.read(), type=tuple[int, dict[str, Any]])
        with open(path, "rb", 0) as file:
            return data if zlib.crc32(file.read()) == checksum else None
    except (OSError, msgspec.MsgspecError):
        return None


class Table:
    """One TOML table. A getter without a `default` requires its key."""

    def __init__(
        self, data: Mapping[str, Any], where: str, fix: str = "Correct that entry.", is_released: bool = False
    ) -> None:
        """`is_released` is for the matrix as it was released, and so linted: it needs no checking again."""
        self.data = data
        self.where = where
        self._fix = fix
        self.is_released = is_released

    @classmethod
    def parse(cls, text: str, where: str, fix: str = "Correct that entry.") -> Table:
        import tomli  # Its compiled wheels take half the time of tomllib.

        try:
            return cls(tomli.loads(text), where, fix)
        except (tomli.TOMLDecodeError, RecursionError) as error:
            raise UsageError(f"{where} is not valid TOML: {error}", fix) from None

    @classmethod
    def read(cls, path: Path) -> Table:
        if (parsed := _as_shipped(str(path))) is None:
            return cls.parse(read_text(path), str(path))
        return cls(parsed, str(path), is_released=True)

    def __contains__(self, key: str) -> bool:
        return key in self.data

    def fail(self, key: str, problem: str) -> NoReturn:
        raise UsageError(f"{self.where}: `{key}` {problem}", self._fix)

    def only(self, *keys: str) -> Table:
        """Refuse any other key, since a misspelt one would be ignored in silence."""
        if not self.is_released and (unknown := self.data.keys() - keys):
            import difflib

            key = next(key for key in self.data if key in unknown)
            close = difflib.get_close_matches(key, keys, n=1)
            hint = f"did you mean `{close[0]}`?" if close else f"the keys are {', '.join(keys)}"
            self.fail(key, f"is not a known key; {hint}")
        return self

    def format(self, newest: int) -> Table:
        if self.integer("format") > newest:
            raise UsageError(
                f"{self.where} has format {self.data['format']}, and this lora-env reads up to {newest}",
                "Upgrade lora-env.",
            )
        return self

    def _get(self, key: str, kind: type[T], default: T | None) -> T:
        if key not in self.data:
            if default is None:
                self.fail(key, "is missing")
            return default
        value = self.data[key]
        if type(value) is not kind:
            self.fail(key, f"must be {_KINDS[kind]}{' (put it in quotes)' if kind is str else ''}")
        return value

    def text(self, key: str, default: str | None = None) -> str:
        return self._get(key, str, default)

    def integer(self, key: str, default: int | None = None) -> int:
        return self._get(key, int, default)

    def flag(self, key: str, default: bool = False) -> bool:
        return self._get(key, bool, default)

    def choice(self, key: str, choices: Collection[str], default: str | None = None) -> str:
        value = self.text(key, default)
        if value not in choices and key in self:
            self.fail(key, f"is {value!r}, not one of {', '.join(choices)}")
        return value

    def texts(self, key: str, *, required: bool = False) -> tuple[str, ...]:
        """A list of strings; a single string counts as a list of one."""
        if isinstance(self.data.get(key), str):
            return (self.data[key],)
        values: list[Any] = self._get(key, list, None if required else [])
        if not {str}.issuperset(map(type, values)):
            self.fail(key, "must be a list of quoted strings")
        return tuple(values)

    def parsed(self, key: str, parse: Callable[[str], T], default: str | None = None) -> T:
        return self._parse(key, parse, self.text(key, default))

    def each(self, key: str, parse: Callable[[str], T], *, required: bool = False) -> tuple[T, ...]:
        texts = self.texts(key, required=required)
        try:
            return tuple(map(parse, texts))
        except ValueError:
            return tuple(self._parse(key, parse, text) for text in texts)

    def _parse(self, key: str, parse: Callable[[str], T], text: str) -> T:
        try:
            return parse(text)
        except ValueError as error:
            self.fail(key, f"holds {text!r}: {str(error).splitlines()[0]}")

    def table(self, key: str) -> Table:
        return Table(self._get(key, dict, {}), f"{self.where}, {key}", self._fix, self.is_released)

    def tables(self, key: str) -> list[Table]:
        rows: list[Any] = self._get(key, list, [])
        if not all(isinstance(row, dict) for row in rows):
            self.fail(key, "must be a list of tables")
        return [
            Table(row, f"{self.where}, {key} {n}", self._fix, self.is_released)
            for n, row in enumerate(rows, 1)
        ]

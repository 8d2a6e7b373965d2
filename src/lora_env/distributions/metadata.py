"""The part of a package's METADATA or PKG-INFO that a resolver needs."""

from __future__ import annotations

import re
from functools import cache
from typing import Protocol

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from lora_env.values import Struct

LARGEST_METADATA = 16 << 20
_FIELD = re.compile(
    r"^(metadata-version|name|version|requires-dist|requires-python|provides-extra|dynamic):"
    r"(.*(?:\n[ \t].*)*)",
    re.IGNORECASE | re.MULTILINE,
)


class Metadata(Struct, frozen=True):
    name: str
    version: str
    requires: tuple[str, ...] = ()
    requires_python: str = ""
    extras: tuple[str, ...] = ()
    static: bool = True
    """False for a PKG-INFO whose dependencies may change when it is built (PEP 643)."""


def headers_of(text: str) -> str:
    """METADATA without the long description that follows it."""
    end = re.search(r"\n\r?\n", text)
    return (text[: end.start()].removesuffix("\r") if end else text) + "\n"


def parse_metadata(text: str) -> Metadata:
    """Only seven fields are wanted, and the email parser would take longer than all the resolving."""
    fields: dict[str, list[str]] = {}
    for name, value in _FIELD.findall(headers_of(text)):
        fields.setdefault(name.lower(), []).append(" ".join(value.split()))

    def one(name: str, default: str = "") -> str:
        return fields.get(name, [default])[0]

    old_format = one("metadata-version", "1.0") in ("1.0", "1.1", "1.2", "2.0", "2.1")
    return Metadata(
        name=canonicalize_name(one("name")),
        version=one("version"),
        requires=tuple(fields.get("requires-dist", ())),
        requires_python=one("requires-python"),
        extras=tuple(map(canonicalize_name, fields.get("provides-extra", ()))),
        static=not old_format and "requires-dist" not in map(str.lower, fields.get("dynamic", ())),
    )


class Contents(Protocol):
    """A wheel's files, in its archive or where they were installed."""

    def namelist(self) -> list[str]: ...

    def read(self, name: str, /) -> bytes:
        """Raises KeyError if there is no such file."""


def wheel_metadata_text(wheel: Contents) -> str:
    for name in reversed(wheel.namelist()):
        if name.endswith(".dist-info/METADATA") and name.count("/") == 1:
            return wheel.read(name).decode("utf-8", "replace")
    import zipfile

    raise zipfile.BadZipFile("it holds no METADATA")


def repair_specifiers(text: str) -> str:
    """Read what old packages publish, such as `>=3.6.*`, as the installers of their day did."""
    return re.sub(r"([<>]=?\s*\d+(?:\.\d+)*)\.\*", r"\1", text)


@cache
def allows_python(requires_python: str | None, python: str) -> bool:
    """Whether `Requires-Python` admits this minor version.

    A target names no patch level, so a bound inside the minor (`>=3.10.2`, `!=3.14.1`) admits it.
    """
    try:
        specifier = SpecifierSet(repair_specifiers(requires_python or ""))
    except InvalidSpecifier:
        return True
    return any(specifier.contains(f"{python}.{patch}") for patch in (0, 99))

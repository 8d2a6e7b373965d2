"""Reading the part of a package's METADATA or PKG-INFO that a resolver needs."""

from __future__ import annotations

import re
from functools import cache
from typing import Protocol

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from lora_env.files import decode
from lora_env.values import Struct

LARGEST_METADATA = 16 << 20
_BEFORE_PEP_643 = ("1.0", "1.1", "1.2", "2.0", "2.1")
"""The metadata versions that cannot say whether a build will change the dependencies."""


class Metadata(Struct, frozen=True):
    """A release's name and version, with its dependencies and extras. Names are in canonical form."""

    name: str
    version: str
    requires: tuple[str, ...] = ()
    requires_python: str = ""
    extras: tuple[str, ...] = ()
    static: bool = True
    """Whether the dependencies are final. Those in a PKG-INFO may change in the build (PEP 643)."""


def headers_of(text: str) -> str:
    """Return the headers of a METADATA file, without the long description that follows them."""
    end = re.search(r"\n\r?\n", text)
    return (text[: end.start()].removesuffix("\r") if end else text) + "\n"


def parse_metadata(text: str) -> Metadata:
    """Parse a METADATA or PKG-INFO file without validating it, since old releases break many rules."""
    from packaging.metadata import parse_email  # Slow to import, and a warm cache parses no metadata.

    fields, unparsed = parse_email(headers_of(text))

    def single(header: str, value: str | None) -> str:
        """Return a field that should appear once. If it is repeated, the first value counts."""
        return _unfold(value or unparsed.get(header, [""])[0])

    format_version = single("metadata-version", fields.get("metadata_version")) or "1.0"
    dynamic = {_unfold(field).lower() for field in fields.get("dynamic", ())}
    return Metadata(
        name=canonicalize_name(single("name", fields.get("name"))),
        version=single("version", fields.get("version")),
        requires=tuple(map(_unfold, fields.get("requires_dist", ()))),
        requires_python=single("requires-python", fields.get("requires_python")),
        extras=tuple(canonicalize_name(_unfold(extra)) for extra in fields.get("provides_extra", ())),
        static=format_version not in _BEFORE_PEP_643 and "requires-dist" not in dynamic,
    )


def _unfold(value: str) -> str:
    """Return a header's value on one line, with single spaces."""
    return " ".join(value.split())


class Contents(Protocol):
    """The files of a wheel, either in its archive or where they were installed."""

    def namelist(self) -> list[str]:
        """Return the files' paths, with forward slashes."""

    def read(self, name: str, /) -> bytes:
        """Return a file's content. Raise KeyError if there is no such file."""


def wheel_metadata_text(wheel: Contents) -> str:
    """Return the text of a wheel's METADATA. Raise BadZipFile if the wheel has none."""
    for name in reversed(wheel.namelist()):
        if name.endswith(".dist-info/METADATA") and name.count("/") == 1:
            return decode(wheel.read(name))
    import zipfile  # Slow to import, and an installed package is read without it.

    raise zipfile.BadZipFile("it holds no METADATA")


def repair_specifiers(text: str) -> str:
    """Turn invalid bounds that old packages publish, such as `>=3.6.*`, into what they meant: `>=3.6`."""
    return re.sub(r"([<>]=?\s*\d+(?:\.\d+)*)\.\*", r"\1", text)


@cache
def allows_python(requires_python: str | None, python: str) -> bool:
    """Return whether `Requires-Python` admits a minor version of Python. An invalid value admits all.

    A target names no patch level, so a bound inside the minor version (`>=3.10.2`, `!=3.14.1`) admits it.
    """
    try:
        specifier = SpecifierSet(repair_specifiers(requires_python or ""))
    except InvalidSpecifier:
        return True
    return any(specifier.contains(f"{python}.{patch}") for patch in (0, 99))

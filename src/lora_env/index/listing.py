"""A page kept as bytes and grouped by version, so that only the releases that are looked at get parsed.

The pages behind one trainer list some 60,000 files, of which the resolver wants a few hundred.
"""

from __future__ import annotations

import itertools
import re
import struct
import threading
import zlib
from collections.abc import Callable, Iterable
from functools import cache, cached_property, lru_cache, partial
from typing import Any

import msgspec
from packaging.version import Version

from lora_env.index.pages import File, as_entry, check_api_version, usable_files
from lora_env.index.releases import Release, version_in

_IN_MEMORY = 8 << 20
_PLAIN = re.compile(r"[0-9]{1,20}(\.[0-9]{1,20})*")
_SPAN = struct.Struct("<QII")
Read = Callable[[int, int], bytes]
"""Gives the bytes of a page from a start and a size."""


class Page(msgspec.Struct):
    url: str
    versions: list[str] = []
    """Newest first."""
    spans: bytes = b""
    """For each version, packed: the start, size and CRC of its entries, which are in PEP 691's form."""
    etag: str = ""
    expires: float = 0


class _Entries(msgspec.Struct):
    files: list[msgspec.Raw]
    meta: dict[str, object] = {}


class _Named(msgspec.Struct, gc=False):
    filename: str


class _Names(msgspec.Struct):
    files: list[_Named]


_NAMES, _RAW = msgspec.json.Decoder(list[_Named]), msgspec.json.Decoder(list[msgspec.Raw])


def _entries(
    body: bytes, content_type: str, url: str, project: str
) -> Iterable[tuple[str, bytes | msgspec.Raw]]:
    if "json" not in content_type:
        from lora_env.index.html_pages import parse_html

        files = parse_html(body.decode("utf-8", "replace"), url, project)
        return ((file.name, msgspec.json.encode(as_entry(file))) for file in files)
    try:
        page, names = (msgspec.json.decode(body, type=_Entries), msgspec.json.decode(body, type=_Names))
    except (msgspec.MsgspecError, RecursionError):
        raise ValueError("its JSON is not a list of files") from None
    check_api_version(page.meta)
    return zip([named.filename for named in names.files], page.files, strict=True)


def grouped(body: bytes, content_type: str, url: str, project: str) -> tuple[Page, list[bytes]]:
    """Without a project, every file is in one group. Raises ValueError if this is not such a page."""
    groups: dict[str, list[bytes | msgspec.Raw]] = {}
    start, group = "/", list[bytes | msgspec.Raw]()
    for name, entry in _entries(body, content_type, url, project):
        # A release's wheels stand together, and only the first needs a close look.
        if not name.startswith(start):
            version = version_in(name, project) if project else ""
            group = [] if version is None else groups.setdefault(version, [])
            is_wheel = version and name.endswith(".whl")
            start = f"{name.partition('-')[0]}-{version}-" if is_wheel else "/"
        group.append(entry)
    by_order: dict[Any, tuple[str, list[bytes | msgspec.Raw]]] = {}
    for version in sorted(groups):
        if place := _order(version or "0"):
            by_order.setdefault(place, (version, []))[1].extend(groups[version])
    versions, spans, parts, at = [], [], [], 0
    for order in sorted(by_order, reverse=True):
        version, entries = by_order[order]
        parts.append(joined := b",".join(entries))
        versions.append(version)
        spans.append(_SPAN.pack(at, len(joined), zlib.crc32(joined)))
        at += len(joined)
    return Page(url, versions, b"".join(spans)), parts


@lru_cache(10_000)
def _order(text: str) -> tuple[object, ...] | None:
    """It sorts as Version does, which takes five times as long over a plain `1.2.3`. None if it is none."""
    try:
        version = None if _PLAIN.fullmatch(text) else Version(text)
    except ValueError:
        return None
    numbers = list(version.release if version else map(int, text.split(".")))
    while numbers and not numbers[-1]:
        numbers.pop()
    if version is None or version == (base := Version(version.base_version)):
        return version.epoch if version else 0, tuple(numbers), 0
    return version.epoch, tuple(numbers), 1 if version > base else -1, version


class PageBuffer:
    """Where a page waits that the cache does not hold: in memory, and past a limit in a temporary file."""

    def __init__(self) -> None:
        import tempfile

        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._lock = threading.Lock()

    def put(self, parts: list[bytes]) -> Read:
        with self._lock:
            start = self._file.seek(0, 2)
            self._file.writelines(parts)
        return partial(self._get, start)

    def _get(self, page: int, start: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(page + start)
            return self._file.read(size)

    def __del__(self) -> None:
        self._file.close()


class Listing:
    def __init__(self, page: Page, read: Read, again: Callable[[], Listing] | None = None) -> None:
        """`again` fetches the page anew, for when its file is damaged or another run has replaced it."""
        self.page, self._read, self._again = page, read, again and cache(again)

    @cached_property
    def _places(self) -> dict[str, int]:
        return dict(zip(self.page.versions, itertools.count(0, _SPAN.size), strict=False))

    def entries(self, version: str) -> bytes:
        if (place := self._places.get(version)) is None:
            return b""
        start, size, crc = _SPAN.unpack_from(self.page.spans, place)
        data = self._read(start, size)
        return self._again().entries(version) if self._again and zlib.crc32(data) != crc else data

    def _files(self, version: str, is_wanted: Callable[[str], object] = bool) -> list[File]:
        text = b"[%b]" % self.entries(version)
        wanted = [is_wanted(named.filename) for named in _NAMES.decode(text)]
        entries = itertools.compress(_RAW.decode(text), wanted)
        return usable_files(list(map(msgspec.json.decode, entries)), self.page.url)

    def files(self) -> list[File]:
        return [file for version in self.page.versions for file in self._files(version)]

    def named(self, name: str, project: str) -> list[File]:
        """Only its own release is parsed, unless the page spells that version in two ways."""
        version = version_in(name, project) or ""
        versions = [version] if version in self._places else self.page.versions
        return [file for version in versions for file in self._files(version, name.__eq__)]

    def releases(self, project: str, source: str) -> list[Release]:
        """Newest first."""
        files = self._files
        return [Release(project, version, files, source) for version in self.page.versions]

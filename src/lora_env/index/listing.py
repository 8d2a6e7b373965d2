"""A project's page, kept as bytes and grouped by version so that only the releases in use get parsed.

The pages behind one trainer list some 60,000 files, of which the resolver wants a few hundred. A stored page
has a head, `Page`, and a body, which holds each version's entries in the JSON form of PEP 691.
"""

from __future__ import annotations

import contextlib
import itertools
import struct
import threading
import zlib
from collections.abc import Callable, Iterable
from functools import cache, cached_property, partial

import msgspec
from packaging.version import Version

from lora_env.files import decode
from lora_env.index.cache import ReadSlice
from lora_env.index.pages import File, as_entry, check_api_version, usable_files
from lora_env.index.releases import Release, version_in

_LARGEST_IN_MEMORY = 8 << 20
_SPAN = struct.Struct("<QII")


class Page(msgspec.Struct):
    """The head of a stored page: its versions, where their entries lie in the body, and its freshness."""

    url: str
    versions: list[str] = []
    """The versions on the page, newest first."""
    spans: bytes = b""
    """For each version, the start, size and CRC of its entries in the body, packed as `_SPAN`."""
    etag: str = ""
    expires: float = 0
    """The time until which the page may be used without asking the index again."""


class _RawPage(msgspec.Struct):
    """A JSON page whose entries are left unparsed."""

    files: list[msgspec.Raw]
    meta: dict[str, object] = {}


class _FileName(msgspec.Struct, gc=False):
    filename: str


class _FileNames(msgspec.Struct):
    """A JSON page of which only the file names are parsed."""

    files: list[_FileName]


_NAMES, _RAW = msgspec.json.Decoder(list[_FileName]), msgspec.json.Decoder(list[msgspec.Raw])


def _named_entries(
    body: bytes, content_type: str, url: str, project: str
) -> Iterable[tuple[str, bytes | msgspec.Raw]]:
    """Return the name and the JSON entry of each file on a page, whether the page is HTML or JSON."""
    if "json" not in content_type:
        from lora_env.index.html_pages import parse_html  # html.parser is slow to import.

        files = parse_html(decode(body), url, project)
        return ((file.name, msgspec.json.encode(as_entry(file))) for file in files)
    try:
        page, names = (msgspec.json.decode(body, type=_RawPage), msgspec.json.decode(body, type=_FileNames))
    except (msgspec.MsgspecError, RecursionError):
        raise ValueError("its JSON is not a list of files") from None
    check_api_version(page.meta)
    return zip([named.filename for named in names.files], page.files, strict=True)


def grouped(body: bytes, content_type: str, url: str, project: str) -> tuple[Page, list[bytes]]:
    """Group a page's files by version. Return the head, and each version's entries joined by commas.

    Without a `project`, all files form one group. Raise ValueError if `body` is not a page of files.
    """
    groups: dict[str, list[bytes | msgspec.Raw]] = {}
    wheel_prefix, group = "", list[bytes | msgspec.Raw]()
    for name, entry in _named_entries(body, content_type, url, project):
        # A release's wheels are listed together, so only the first one's name has to be parsed.
        if not (wheel_prefix and name.startswith(wheel_prefix)):
            text = version_in(name, project) if project else ""
            group = [] if text is None else groups.setdefault(text, [])
            wheel_prefix = f"{name.partition('-')[0]}-{text}-" if text and name.endswith(".whl") else ""
        group.append(entry)
    # A page may spell one version in several ways, such as 1.0 and 1.0.0. The first spelling names them all.
    by_version: dict[Version, tuple[str, list[bytes | msgspec.Raw]]] = {}
    for text in sorted(groups):
        with contextlib.suppress(ValueError):
            by_version.setdefault(Version(text or "0"), (text, []))[1].extend(groups[text])
    versions, spans, joined_groups, offset = [], [], [], 0
    for version in sorted(by_version, reverse=True):
        text, entries = by_version[version]
        joined_groups.append(joined := b",".join(entries))
        versions.append(text)
        spans.append(_SPAN.pack(offset, len(joined), zlib.crc32(joined)))
        offset += len(joined)
    return Page(url, versions, b"".join(spans)), joined_groups


class PageBuffer:
    """Holds the bodies of pages that the cache does not: in memory, and past a limit in a temporary file."""

    def __init__(self) -> None:
        import tempfile  # Slow to import, and a warm cache needs no buffer.

        self._file = tempfile.SpooledTemporaryFile(_LARGEST_IN_MEMORY)  # noqa: SIM115
        self._lock = threading.Lock()

    def put(self, groups: list[bytes]) -> ReadSlice:
        """Store a page's body, and return a function that reads parts of it."""
        with self._lock:
            start = self._file.seek(0, 2)
            self._file.writelines(groups)
        return partial(self._read, start)

    def _read(self, body_start: int, start: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(body_start + start)
            return self._file.read(size)

    def __del__(self) -> None:
        self._file.close()


class Listing:
    """A stored page, whose files are read and parsed one version at a time."""

    def __init__(self, page: Page, read: ReadSlice, refetch: Callable[[], Listing] | None = None) -> None:
        """`refetch` requests the page again, for when its body is damaged or another run has replaced it."""
        self.page, self._read, self._refetch = page, read, refetch and cache(refetch)

    @cached_property
    def _span_offsets(self) -> dict[str, int]:
        return dict(zip(self.page.versions, itertools.count(0, _SPAN.size), strict=False))

    def entries(self, version: str) -> bytes:
        """Return a version's JSON entries joined by commas, or nothing if the page lacks the version."""
        if (offset := self._span_offsets.get(version)) is None:
            return b""
        start, size, crc = _SPAN.unpack_from(self.page.spans, offset)
        data = self._read(start, size)
        return self._refetch().entries(version) if self._refetch and zlib.crc32(data) != crc else data

    def _files(self, version: str, is_wanted: Callable[[str], object] = bool) -> list[File]:
        """Parse and return those files of a version whose names pass `is_wanted`."""
        text = b"[%b]" % self.entries(version)
        wanted = [is_wanted(named.filename) for named in _NAMES.decode(text)]
        entries = itertools.compress(_RAW.decode(text), wanted)
        return usable_files(list(map(msgspec.json.decode, entries)), self.page.url)

    def files(self) -> list[File]:
        """Parse and return every file on the page."""
        return [file for version in self.page.versions for file in self._files(version)]

    def named(self, name: str, project: str) -> list[File]:
        """Return the files called `name`.

        Only their own release is parsed, unless the page lists that version under another spelling.
        """
        version = version_in(name, project) or ""
        versions = [version] if version in self._span_offsets else self.page.versions
        return [file for version in versions for file in self._files(version, name.__eq__)]

    def releases(self, project: str, source: str) -> list[Release]:
        """Return the page's releases, newest first, without parsing any of their files."""
        return [Release(project, version, self._files, source) for version in self.page.versions]

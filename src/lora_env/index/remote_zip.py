"""A remote file read through HTTP range requests, so that one member of a wheel costs only kilobytes."""

from __future__ import annotations

import io
import re
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING, Any, cast

from lora_env.index.http import Http, blocks_of

if TYPE_CHECKING:
    import httpx

FIRST_RANGE = 96 * 1024
"""The least that a request asks for. Most wheels have their directory and METADATA this near the end."""
_RANGES_KEPT = 12


class _RemoteFile(io.RawIOBase):
    """A seekable file that fetches the ranges that are read, starting with the end of the file."""

    def __init__(
        self, http: Http, url: str, size: int | None, whole_file: IO[bytes], limits: tuple[int, int]
    ) -> None:
        self._least_range, self._largest = max(limits[0], FIRST_RANGE), limits[1]
        self._http = http
        self._url = url
        self._whole_file = whole_file
        self._has_whole_file = False
        self._chunks: list[tuple[int, bytes]] = []
        self._position = 0
        self._size = size or 0
        if data := http.tiny_files.get(url):
            self._size, self._chunks = len(data), [(0, data)]
            return
        self._fetch(f"{max(0, size - FIRST_RANGE)}-{size - 1}" if size else f"-{FIRST_RANGE}")
        if self._size <= FIRST_RANGE and (data := self._stored(0, self._size)):
            http.tiny_files[url] = data

    def _fetch(self, span: str) -> None:
        headers = {"Accept-Encoding": "identity"}
        # Some servers refuse a range that is longer than the file, or one counted from its end.
        if not self._http.get(
            self._url, self._store, {**headers, "Range": f"bytes={span}"}, also=(405, 416, 501)
        ):
            self._http.get(self._url, self._store, headers)

    def _store(self, response: httpx.Response) -> bool:
        """Keep the range or the whole file that a response carries. Return False if it carries neither."""
        if response.status_code == 206:
            span = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
            if span:
                self._size = int(span[2])
                self._chunks.append((int(span[1]), response.read()))
            return span is not None
        if response.status_code == 200:
            self._whole_file.seek(0)
            self._whole_file.truncate()
            self._size = sum(self._whole_file.write(block) for block in blocks_of(response, self._largest))
            self._has_whole_file = True
        return self._has_whole_file

    def _stored(self, start: int, end: int) -> bytes | None:
        """Return the bytes from `start` to `end`, or None if they have not been fetched."""
        if self._has_whole_file:
            self._whole_file.seek(start)
            return self._whole_file.read(end - start)
        for offset, data in self._chunks:
            if offset <= start and end <= offset + len(data):
                return data[start - offset : end - offset]
        return None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("cannot seek before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        start, end = self._position, min(self._position + len(buffer), self._size)
        if start >= end:
            return 0
        data = self._stored(start, end)
        if data is None:
            del self._chunks[
                1:-_RANGES_KEPT
            ]  # Keep the file's end, with the directory, and the latest ranges.
            self._fetch(f"{start}-{min(max(end, start + self._least_range), self._size) - 1}")
            data = self._stored(start, end)
        if data is None:
            raise zipfile.BadZipFile("the server sent other bytes than the ones asked for")
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


@contextmanager
def open_remote(
    http: Http, url: str, size: int | None = None, *, least_range: int = 0, largest: int = 1 << 40
) -> Iterator[IO[bytes]]:
    """Open a URL as a seekable file, of which each request after the first fetches at least `least_range`.

    If the server ignores `Range`, a temporary file takes all of it, or OutsideError is raised past `largest`.
    """
    with tempfile.SpooledTemporaryFile(4 * FIRST_RANGE) as whole_file:
        yield cast("IO[bytes]", _RemoteFile(http, url, size, whole_file, (least_range, largest)))

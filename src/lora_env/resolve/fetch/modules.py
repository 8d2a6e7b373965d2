"""Read the Python modules of the packages that a lock has chosen, and cache them by the file's hash."""

from __future__ import annotations

import contextlib
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, TypeVar

import msgspec

from lora_env import archives
from lora_env.errors import OutsideError
from lora_env.files import path_of
from lora_env.imports.distributions import LARGEST_MODULE, Distribution, Reading
from lora_env.index.client import Index
from lora_env.index.http import DAMAGED
from lora_env.index.pages import File
from lora_env.index.remote_zip import open_remote
from lora_env.resolve.fetch.fetcher import Fetcher
from lora_env.resolve.fetch.once import Once

T = TypeVar("T")
_READINGS = "modules-1"
_LISTED_WHOLE = 256 << 10
"""A wheel up to this size is fetched whole at once, since a second request would cost more than its bytes."""
_READ_WHOLE = 24 << 20
"""A wheel up to this size is fetched whole once a module is needed. A larger one is read by range."""
_RANGE = 512 << 10
_LARGEST_WITHOUT_RANGES = 100 << 20
_SDIST_LIMITS = archives.Limits(size=100 << 20, members=20_000)
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    NotImplementedError,
    RuntimeError,
    KeyError,
    ValueError,
)
"""zipfile raises all of these for a damaged, encrypted or oddly compressed member."""


class Unreadable(OutsideError):
    """A package's file could not be fetched or unpacked, so its imports are not known."""

    def __init__(self, distribution: Distribution, cause: Exception) -> None:
        super().__init__(str(cause), DAMAGED)
        self.distribution = distribution


class _Archive(Distribution):
    """A distribution in a file on an index. The file is opened only for what the cache lacks."""

    def __init__(self, name: str, version: str, file: File, index: Index, fetcher: Fetcher) -> None:
        entry = index.cache.get_bytes(_READINGS, file.sha256) if file.sha256 else None
        super().__init__(name, version, msgspec.json.decode(entry[0], type=Reading) if entry else Reading())
        self._file = file
        self._index = index
        self._fetcher = fetcher
        self._once = Once()
        self._open_files = contextlib.ExitStack()
        self._has_news = False
        if not entry:
            self.reading, self._has_news = self._guarded(self._list), True

    def _list(self) -> Reading:
        raise NotImplementedError

    def _read(self, path: str) -> bytes:
        raise NotImplementedError

    def read(self, path: str) -> bytes:
        self._has_news = True
        return self._guarded(partial(self._read, path))

    def _guarded(self, work: Callable[[], T]) -> T:
        try:
            return work()
        except (OutsideError, archives.ArchiveError, *_ZIP_ERRORS) as error:
            raise Unreadable(self, error) from None

    def _download(self) -> IO[bytes]:
        """Fetch the whole file, check its hash, and open it."""
        folder = self._open_files.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        self._index.download(self._file, Path(folder, "archive"))
        return self._open_files.enter_context(Path(folder, "archive").open("rb"))

    def close(self) -> None:
        """Save what was read to the cache, and close the file."""
        if self._has_news and self._file.sha256:
            self._index.cache.put_bytes(_READINGS, self._file.sha256, msgspec.json.encode(self.reading))
        self._open_files.close()


class _Wheel(_Archive):
    """The modules in a wheel, whose list of files is read from the end of the archive alone."""

    _is_prefetched = False

    def _list(self) -> Reading:
        if self._file.size and self._file.size <= _LISTED_WHOLE:
            return Reading.of_files(self._zip().namelist())
        with self._stream() as stream, zipfile.ZipFile(stream) as wheel:
            reading = Reading.of_files(wheel.namelist())
            reading.file_size = stream.seek(0, 2)
            return reading

    def _stream(self, least_range: int = 0) -> contextlib.AbstractContextManager[IO[bytes]]:
        file = self._file
        if path := path_of(file.url):
            return path.open("rb")
        return open_remote(
            self._index.http, file.url, file.size, least_range=least_range, largest=_LARGEST_WITHOUT_RANGES
        )

    def _zip(self) -> zipfile.ZipFile:
        def open_zip() -> zipfile.ZipFile:
            if (self._file.size or self.reading.file_size) <= _READ_WHOLE and not path_of(self._file.url):
                return zipfile.ZipFile(self._download())
            return zipfile.ZipFile(self._open_files.enter_context(self._stream(_RANGE)))

        return self._once("zip", open_zip)

    def prefetch(self, path: str) -> None:
        if not (self._is_prefetched or path in self.reading.facts):
            self._is_prefetched = True
            self._fetcher.prefetch(self._zip)

    def _read(self, path: str) -> bytes:
        with self._zip().open(path) as file:
            return file.read(LARGEST_MODULE + 1)


class _Sdist(_Archive):
    """The packages in an sdist's top folder or its `src`, which is where nearly every build takes them."""

    is_complete = False

    def _sources(self) -> dict[str, bytes]:
        def unpack() -> dict[str, bytes]:
            sources = {}
            for member in archives.safe_members(self._download(), _SDIST_LIMITS):
                parts = member.parts[2:] if member.parts[1:2] == ("src",) else member.parts[1:]
                if member.kind == "file" and member.name.endswith(".py"):
                    sources["/".join(parts)] = member.read()[: LARGEST_MODULE + 1]
            return sources

        return self._once("sources", unpack)

    def _list(self) -> Reading:
        """Keep only the packages named like the distribution, since the build may leave any other out."""
        module = self.name.replace("-", "_")
        paths = (path for path in self._sources() if path.lower().removesuffix(".py").split("/")[0] == module)
        return Reading.of_files(paths)

    def _read(self, path: str) -> bytes:
        return self._sources()[path]


class ModuleReader:
    """Opens each wheel and sdist at most once, for all the targets of one command."""

    def __init__(self, fetcher: Fetcher) -> None:
        self.fetcher = fetcher
        self._once = Once()
        self._opened: list[_Archive] = []

    def distribution(self, name: str, version: str, source: str, file: File) -> Distribution:
        """Return the modules in a file. Raise `Unreadable`, now or on a later read, if it cannot be had."""

        def open_archive() -> _Archive:
            kind = _Wheel if file.name.endswith(".whl") else _Sdist
            archive = kind(name, version, file, self.fetcher.sources.index(source), self.fetcher)
            self._opened.append(archive)
            return archive

        return self._once((file.sha256 or file.url, version), open_archive)

    def close(self) -> None:
        for archive in self._opened:
            archive.close()

"""Read the Python modules of the packages that a lock has chosen, and cache them by hash or by commit."""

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

from lora_env.distributions.source_trees import BuildFailed
from lora_env.errors import OutsideError, Refusal
from lora_env.files import path_of
from lora_env.imports.distributions import LARGEST_MODULE, Distribution, Reading
from lora_env.index.cache import Cache
from lora_env.index.client import Index
from lora_env.index.http import DAMAGED
from lora_env.index.pages import File
from lora_env.index.remote_zip import FIRST_RANGE, open_remote
from lora_env.lockfile.model import LockedPackage
from lora_env.resolve.fetch.fetcher import Fetcher
from lora_env.resolve.fetch.once import Once
from lora_env.resolve.fetch.sdists import SourceReader

T = TypeVar("T")
_READINGS = "modules-1"
_TINY = FIRST_RANGE
"""The request for the end of a wheel of this size brings all of it."""
_READ_WHOLE = 24 << 20
"""A wheel up to this size is fetched whole once a module is needed. A larger one is read by range."""
_RANGE = 512 << 10
_LARGEST_WITHOUT_RANGES = 100 << 20
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, KeyError, ValueError)
"""zipfile raises all of these for a damaged, encrypted or oddly compressed member."""


class Unreadable(OutsideError):
    """A package could not be fetched or unpacked, so its imports are not known."""

    def __init__(self, distribution: Distribution, cause: Exception) -> None:
        super().__init__(str(cause), DAMAGED)
        self.distribution = distribution


class _Cached(Distribution):
    """A distribution that is fetched only for what the cache lacks. Without a `key` nothing is cached."""

    def __init__(self, name: str, version: str, cache: Cache, key: str | None) -> None:
        entry = cache.get_bytes(_READINGS, key) if key else None
        super().__init__(name, version, msgspec.json.decode(entry[0], type=Reading) if entry else Reading())
        self._cache = cache
        self._key = key
        self._has_news = not entry
        if not entry:
            self.reading = self._guarded(self._list)

    def _list(self) -> Reading:
        raise NotImplementedError

    def _open(self, path: str) -> IO[bytes]:
        raise NotImplementedError

    def read(self, path: str) -> bytes:
        def read_start() -> bytes:
            with self._open(path) as file:
                return file.read(LARGEST_MODULE + 1)

        self._has_news = True
        return self._guarded(read_start)

    def _guarded(self, work: Callable[[], T]) -> T:
        try:
            return work()
        except (OutsideError, Refusal, BuildFailed, *_ZIP_ERRORS) as error:
            raise Unreadable(self, error) from None

    def close(self) -> None:
        """Save what was read to the cache."""
        if self._has_news and self._key:
            self._cache.put_bytes(_READINGS, self._key, msgspec.json.encode(self.reading))


class _Wheel(_Cached):
    """The modules in a wheel, whose list of files is read from the end of the archive alone."""

    def __init__(self, name: str, version: str, file: File, index: Index, fetcher: Fetcher) -> None:
        self._file = file
        self._index = index
        self._fetcher = fetcher
        self._once = Once()
        self._open_files = contextlib.ExitStack()
        self._is_prefetched = False
        super().__init__(name, version, index.cache, file.sha256)

    def _list(self) -> Reading:
        if self._file.size and self._file.size <= _TINY:
            return Reading.of_files(self._zip().namelist())
        with self._stream() as stream, zipfile.ZipFile(stream) as wheel:
            reading = Reading.of_files(wheel.namelist())
            reading.file_size = stream.seek(0, 2)
            return reading

    def _open(self, path: str) -> IO[bytes]:
        return self._zip().open(path)

    def prefetch(self, path: str) -> None:
        if not (self._is_prefetched or path in self.reading.facts):
            self._is_prefetched = True
            self._fetcher.prefetch(self._zip)

    def _stream(self, least_range: int = 0) -> contextlib.AbstractContextManager[IO[bytes]]:
        file = self._file
        if path := path_of(file.url):
            return path.open("rb")
        return open_remote(
            self._index.http, file.url, file.size, least_range=least_range, largest=_LARGEST_WITHOUT_RANGES
        )

    def _zip(self) -> zipfile.ZipFile:
        return self._once("zip", self._open_zip)

    def _open_zip(self) -> zipfile.ZipFile:
        keep = self._open_files.enter_context
        size = self._file.size or self.reading.file_size
        if not _TINY < size <= _READ_WHOLE or path_of(self._file.url):
            return zipfile.ZipFile(keep(self._stream(_RANGE)))
        copy = Path(keep(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)), "wheel")
        self._index.download(self._file, copy)
        return keep(zipfile.ZipFile(copy))

    def close(self) -> None:
        super().close()
        self._open_files.close()


class _SourceTree(_Cached):
    """The module of an sdist or a repository that is named like the package.

    Only that one is read, since the build decides which of the other folders are installed, and as what.
    """

    is_complete = False

    def __init__(
        self, name: str, version: str, cache: Cache, key: str | None, fetch: Callable[[], Path]
    ) -> None:
        self._fetch = fetch
        super().__init__(name, version, cache, key)

    @property
    def _folder(self) -> Path:
        project, module = self._fetch(), self.name.replace("-", "_")
        return project / "src" if (project / "src" / module).is_dir() else project

    def _list(self) -> Reading:
        folder, module = self._folder, self.name.replace("-", "_")
        paths = [*folder.glob(f"{module}.py"), *folder.glob(f"{module}/**/*.py")]
        # A repository may hold links, which could lead to any file of the user's.
        inside = (
            path for path in paths if path.resolve().is_relative_to(folder.resolve()) and path.is_file()
        )
        return Reading.of_files(path.relative_to(folder).as_posix() for path in inside)

    def _open(self, path: str) -> IO[bytes]:
        return (self._folder / path).open("rb")


class ModuleReader:
    """Opens each wheel, sdist and repository at most once, for all the targets of one command.

    Its methods raise `Unreadable` if a package cannot be had, and so may any later read of that package.
    """

    def __init__(self, fetcher: Fetcher, sources: SourceReader) -> None:
        self.fetcher = fetcher
        self._sources = sources
        self._once = Once()
        self._opened: list[_Cached] = []

    def distribution(
        self, name: str, version: str, source: str, file: File, subdirectory: str = ""
    ) -> Distribution:
        """Return the modules in a wheel or a source archive."""
        index, key = self.fetcher.sources.index(source), file.sha256 and file.sha256 + subdirectory
        if file.name.endswith(".whl"):
            return self._opened_once(file, partial(_Wheel, name, version, file, index, self.fetcher))

        def unpack() -> Path:
            return self._sources.unpacked(source, file) / subdirectory

        return self._opened_once(
            (file, subdirectory), partial(_SourceTree, name, version, index.cache, key, unpack)
        )

    def of_git(self, package: LockedPackage) -> Distribution:
        """Return the modules in the locked commit of a repository."""
        key, cache = f"{package.commit}:{package.path}", self.fetcher.sources.cache

        def check_out() -> Path:
            return self._sources.checked_out(package.repository, package.commit) / package.path

        version = package.version.public
        return self._opened_once(key, partial(_SourceTree, package.name, version, cache, key, check_out))

    def _opened_once(self, key: object, open_it: Callable[[], _Cached]) -> Distribution:
        def open_and_remember() -> _Cached:
            self._opened.append(opened := open_it())
            return opened

        return self._once(key, open_and_remember)

    def close(self) -> None:
        for distribution in self._opened:
            distribution.close()

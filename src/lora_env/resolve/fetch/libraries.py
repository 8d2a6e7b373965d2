"""Read the shared libraries in a wheel by range, one at a time, and cache what they need and offer."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath

import msgspec

from lora_env.distributions.binaries.linking import Binary, is_shared_library
from lora_env.errors import OutsideError
from lora_env.files import path_of
from lora_env.index.client import Index
from lora_env.index.http import DAMAGED
from lora_env.index.pages import File
from lora_env.index.remote_zip import open_remote
from lora_env.matrix.catalog import Catalog
from lora_env.values import Struct

_LIBRARIES = "libraries-1"
LARGEST_READ = 200 << 20
"""The most bytes that are fetched for one of torch's libraries, or for all those of another wheel."""
_LARGEST_UNPACKED = 1 << 30
_RANGE = 4 << 20


class Linkage(Struct, frozen=True):
    """What one binary needs of torch, and which of torch's symbols it defines itself."""

    libraries: list[str]
    needs: Sequence[str] = ()
    defines: Sequence[str] = ()


class WheelLibraries:
    """The shared libraries of one wheel. Each method raises OutsideError if the wheel cannot be read."""

    def __init__(self, index: Index, file: File, catalog: Catalog) -> None:
        self._index = index
        self._file = file
        self._catalog = catalog

    @property
    def is_pure(self) -> bool:
        return self._file.name.endswith("-any.whl")

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The compressed size of each library, by its path."""

        def read(wheel: zipfile.ZipFile) -> bytes:
            members = (member for member in wheel.infolist() if is_shared_library(member.filename))
            return msgspec.json.encode({member.filename: member.compress_size for member in members})

        return msgspec.json.decode(self._cached("sizes", read), type=dict[str, int])

    @cached_property
    def paths(self) -> dict[str, str]:
        """The path of each library, by its name in lower case."""
        return {PurePosixPath(path).name.lower(): path for path in self.sizes}

    @cached_property
    def linkages(self) -> dict[str, Linkage]:
        """What each library needs, by its path."""

        def read(wheel: zipfile.ZipFile) -> bytes:
            return msgspec.json.encode({path: self._linkage(wheel, path) for path in self.sizes})

        if sum(self.sizes.values()) > LARGEST_READ:
            raise OutsideError(f"the libraries of {self._file.name} are too large to read", "")
        return msgspec.json.decode(self._cached("linkages", read, _RANGE), type=dict[str, Linkage])

    def names(self, path: str) -> bytes:
        """Return the names of a library's symbols, each ending in NUL.

        The whole library is fetched: it is compressed as one stream, and torch's have this table last.
        """

        def read(wheel: zipfile.ZipFile) -> bytes:
            with _unpacked(wheel, path) as binary:
                return binary.names()

        return self._cached(f"names {path}", read, min(_RANGE, self.sizes[path] + 1024))

    def _linkage(self, wheel: zipfile.ZipFile, path: str) -> Linkage:
        with _unpacked(wheel, path) as binary:
            from_torch = [name for name in binary.libraries if self._catalog.is_library("torch", name)]
            if not from_torch:
                return Linkage(binary.libraries)
            return Linkage(binary.libraries, binary.torch_symbols(from_torch), binary.own_torch_symbols())

    def _cached(self, what: str, read: Callable[[zipfile.ZipFile], bytes], least_range: int = 0) -> bytes:
        file, cache = self._file, self._index.cache
        key = f"{file.sha256} {what}"
        if file.sha256 and (entry := cache.get_bytes(_LIBRARIES, key)):
            return entry[0]
        path = path_of(file.url)
        remote = open_remote(
            self._index.http, file.url, file.size, least_range=least_range, largest=LARGEST_READ
        )
        try:
            with path.open("rb") if path else remote as stream, zipfile.ZipFile(stream) as wheel:
                data = read(wheel)
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
            raise OutsideError(f"{file.name} is not a readable wheel: {error}", DAMAGED) from None
        if file.sha256:
            cache.put_bytes(_LIBRARIES, key, data)
        return data


@contextlib.contextmanager
def _unpacked(wheel: zipfile.ZipFile, path: str) -> Iterator[Binary]:
    """Unpack a library into a temporary file, which keeps its hundreds of megabytes out of memory."""
    if wheel.getinfo(path).file_size > _LARGEST_UNPACKED:
        raise zipfile.BadZipFile(f"{path} is too large")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        copy = Path(folder, "library.dll" if path.lower().endswith((".dll", ".pyd")) else "library.so")
        with wheel.open(path) as member, copy.open("wb") as output:
            shutil.copyfileobj(member, output, 1 << 16)
        yield Binary(copy)

"""Reading a wheel where it is, on a disk or on a server, without downloading all of it."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from lora_env.distributions.metadata import LARGEST_METADATA, wheel_metadata_text
from lora_env.errors import OutsideError
from lora_env.files import decode, path_of
from lora_env.index.http import DAMAGED, Http
from lora_env.index.pages import File
from lora_env.index.remote_zip import FIRST_RANGE, open_remote
from lora_env.index.wheel_tail import metadata_from_tail


@contextmanager
def _open_stream(http: Http, file: File) -> Iterator[IO[bytes]]:
    """Open a wheel's bytes, and report any damage that the caller's reading meets as OutsideError."""
    path = path_of(file.url)
    try:
        with path.open("rb") if path else open_remote(http, file.url, file.size) as stream:
            yield stream
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise OutsideError(f"{file.name} is not a readable wheel: {error}", DAMAGED) from None


@contextmanager
def open_wheel(http: Http, file: File) -> Iterator[zipfile.ZipFile]:
    """Open a wheel as a zip archive."""
    with _open_stream(http, file) as stream, zipfile.ZipFile(stream) as wheel:
        yield wheel


def read_metadata(http: Http, wheel: File) -> str:
    """Return the text of the METADATA file inside a wheel."""
    with _open_stream(http, wheel) as stream:
        if data := metadata_from_tail(stream, FIRST_RANGE):
            return decode(data)
        with zipfile.ZipFile(stream) as archive:
            sizes = (i.file_size for i in archive.infolist() if i.filename.endswith("/METADATA"))
            if max(sizes, default=0) > LARGEST_METADATA:
                raise zipfile.BadZipFile("its METADATA is too large")
            return wheel_metadata_text(archive)

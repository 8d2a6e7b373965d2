"""A wheel opened where it is, on a disk or a server."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from lora_env.distributions.metadata import LARGEST_METADATA, wheel_metadata_text
from lora_env.errors import OutsideError
from lora_env.files import path_of
from lora_env.index.http import DAMAGED, Http
from lora_env.index.pages import File
from lora_env.index.remote_zip import FIRST_RANGE, open_remote
from lora_env.index.wheel_tail import metadata_from_tail


@contextmanager
def _opened(http: Http, file: File) -> Iterator[IO[bytes]]:
    path = path_of(file.url)
    try:
        with path.open("rb") if path else open_remote(http, file.url, file.size) as stream:
            yield stream
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise OutsideError(f"{file.name} is not a readable wheel: {error}", DAMAGED) from None


@contextmanager
def open_wheel(http: Http, file: File) -> Iterator[zipfile.ZipFile]:
    with _opened(http, file) as stream, zipfile.ZipFile(stream) as wheel:
        yield wheel


def metadata_inside(http: Http, wheel: File) -> str:
    with _opened(http, wheel) as stream:
        if data := metadata_from_tail(stream, FIRST_RANGE):
            return data.decode("utf-8", "replace")
        with zipfile.ZipFile(stream) as archive:
            sizes = (i.file_size for i in archive.infolist() if i.filename.endswith("/METADATA"))
            if max(sizes, default=0) > LARGEST_METADATA:
                raise zipfile.BadZipFile("its METADATA is too large")
            return wheel_metadata_text(archive)

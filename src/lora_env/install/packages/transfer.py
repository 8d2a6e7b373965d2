"""Download files so that a broken connection costs only the bytes that have not arrived yet."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from lora_env import finding_ids
from lora_env.errors import OutsideError
from lora_env.files import path_of
from lora_env.index.http import Http
from lora_env.index.pages import File
from lora_env.install.packages.wheel_folder import sha256_of
from lora_env.windows_files import delete_file, patiently

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")
R = TypeVar("R")
LARGEST_DOWNLOAD = 20 * 10**9
"""The download of a file whose size is not known stops after this many bytes."""
_RANGE_NOT_SATISFIABLE = 416


def _size_on_disk(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0


def _download_rest(http: Http, file: File, partial: Path) -> None:
    """Append the rest of the file to `partial`, and keep trying as long as each round gets further."""
    headers = {"Accept-Encoding": "identity"}

    def update_range_header() -> None:
        headers.pop("Range", None)
        if size := _size_on_disk(partial):
            headers["Range"] = f"bytes={size}-"

    def save_body(response: httpx.Response) -> None:
        if response.status_code == _RANGE_NOT_SATISFIABLE:  # There is nothing left to fetch.
            return
        try:
            blocks = response.iter_bytes()
            first = next(blocks, b"")
            if response.status_code == 200 and first.lstrip().startswith(b"<"):
                message = f"the server sent a web page instead of {file.name}"
                raise OutsideError(
                    message, "Sign in to the network, or check the proxy.", id=finding_ids.NETWORK
                )
            with partial.open("ab" if response.status_code == 206 else "wb") as output:
                output.write(first)
                while output.tell() <= (file.size or LARGEST_DOWNLOAD) and (block := next(blocks, b"")):
                    output.write(block)
        finally:
            update_range_header()  # `http.get` sends this same dict when it tries again.

    update_range_header()
    while True:
        size_before = _size_on_disk(partial)
        try:
            http.get(file.url, save_body, headers, also=(_RANGE_NOT_SATISFIABLE,))
        except OutsideError:
            if _size_on_disk(partial) <= size_before:
                raise
        else:
            # Without a Content-Length, a body that was cut off looks like a whole one.
            if not size_before < _size_on_disk(partial) < (file.size or 0):
                return


def fetch(http: Http, file: File, destination: Path) -> str | None:
    """Download or copy a file and return its sha256, or None if its hash or size is not the expected one.

    The bytes are collected in a `.part` file, so `destination` appears only once it is whole and checked.
    """
    if file.sha256 and sha256_of(destination) == file.sha256:
        return file.sha256
    destination.parent.mkdir(parents=True, exist_ok=True)
    partial = destination.with_name(f"{destination.name}.part")
    if partial.is_symlink():
        raise OutsideError(f"{partial} is a link, and is in the way of a download", "Move it away.")
    # An existing part may be the start of another file, so a resumed download gets a second attempt.
    for _ in range(2 if partial.exists() else 1):
        if source := path_of(file.url):
            shutil.copyfile(source, partial)
        else:
            _download_rest(http, file, partial)
        actual = sha256_of(partial)
        if actual and file.sha256 in (None, actual) and file.size in (None, _size_on_disk(partial)):
            patiently(partial.replace, destination)
            return actual
        delete_file(partial)
    return None


def map_in_parallel(download: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Call `download` for each item, a few at a time, and return the results in order.

    A failure is raised without waiting for the other downloads. They end when the connections are
    closed, and leave their `.part` files for the next attempt.
    """
    pool = ThreadPoolExecutor(4)
    try:
        return list(pool.map(download, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)

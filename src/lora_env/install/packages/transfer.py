"""Downloads that go on from where they broke off."""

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

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")
R = TypeVar("R")
LARGEST = 20 * 10**9
"""For a file whose size is not known."""


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0


def _complete(http: Http, file: File, partial: Path) -> None:
    """Goes on for as long as each round of attempts gets further."""
    headers = {"Accept-Encoding": "identity"}

    def ask_for_the_rest() -> None:
        headers.pop("Range", None)
        if size := _size(partial):
            headers["Range"] = f"bytes={size}-"

    def read(response: httpx.Response) -> None:
        if response.status_code == 416:
            return
        try:
            blocks = response.iter_bytes()
            first = next(blocks, b"")
            if response.status_code == 200 and first.lstrip().startswith(b"<"):
                message = f"a web page came in the place of {file.name}"
                raise OutsideError(
                    message, "Sign in to the network, or check the proxy.", id=finding_ids.NETWORK
                )
            with partial.open("ab" if response.status_code == 206 else "wb") as output:
                output.write(first)
                while output.tell() <= (file.size or LARGEST) and (block := next(blocks, b"")):
                    output.write(block)
        finally:
            ask_for_the_rest()  # `get` sends the same headers when it tries again.

    ask_for_the_rest()
    while True:
        before = _size(partial)
        try:
            http.get(file.url, read, headers, also=(416,))
        except OutsideError:
            if _size(partial) <= before:
                raise
        else:
            # Without a Content-Length, a body that was cut off looks like a whole one.
            if not before < _size(partial) < (file.size or 0):
                return


def fetch(http: Http, file: File, destination: Path) -> str | None:
    """Its sha256, or None if it is not the file expected. The name appears only once the file is whole."""
    if file.sha256 and sha256_of(destination) == file.sha256:
        return file.sha256
    destination.parent.mkdir(parents=True, exist_ok=True)
    partial = destination.with_name(f"{destination.name}.part")
    # What was there may be the start of another file, so a resumed download gets a second chance.
    for _ in range(2 if partial.exists() else 1):
        if source := path_of(file.url):
            shutil.copyfile(source, partial)
        else:
            _complete(http, file, partial)
        actual = sha256_of(partial)
        if actual and file.sha256 in (None, actual) and file.size in (None, _size(partial)):
            partial.replace(destination)
            return actual
        partial.unlink(missing_ok=True)
    return None


def for_each(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """A few at a time. After a failure the others end when the connections close, and leave their parts."""
    pool = ThreadPoolExecutor(4)
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)

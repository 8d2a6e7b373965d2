"""One package index: its pages, its files' metadata and their bytes."""

from __future__ import annotations

import hashlib
import os
import re
import tempfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import msgspec

from lora_env.credentials import redacted
from lora_env.errors import OutsideError
from lora_env.files import path_of
from lora_env.index.cache import Cache
from lora_env.index.http import Http, blocks_of
from lora_env.index.listing import Listing, Page, Shelf, grouped
from lora_env.index.metadata import (
    LARGEST_METADATA,
    Metadata,
    parse_metadata,
    wheel_metadata_text,
)
from lora_env.index.pages import ACCEPT, File
from lora_env.index.releases import Release
from lora_env.index.remote_zip import FIRST_RANGE, open_remote
from lora_env.index.wheel_tail import metadata_from_tail
from lora_env.values import asdict, replace

if TYPE_CHECKING:
    import httpx

PAGES = "pages-2"
_LARGEST_PAGE = 128 << 20
_SMALL_PAGE = 300_000
_PARSER = ThreadPoolExecutor(1)
"""Parsing holds the interpreter anyway, and each thread that did it would keep a large page's memory."""
_TRY_AGAIN = "Run the command again; if it persists, the index or a proxy is serving damaged files."


def download(http: Http, url: str, destination: Path | None) -> tuple[str, int]:
    """Fetch a whole file and return its sha256 and size. Without a destination it is only hashed."""

    def keep(blocks: Iterable[bytes]) -> tuple[str, int]:
        digest, size = hashlib.sha256(), 0
        with (destination or Path(os.devnull)).open("wb") as output:
            for block in blocks:
                digest.update(block)
                size += output.write(block)
        return digest.hexdigest(), size

    if path := path_of(url):
        with path.open("rb") as file:
            return keep(iter(lambda: file.read(1 << 20), b""))
    return http.get(url, lambda response: keep(response.iter_bytes(1 << 20)), {"Accept-Encoding": "identity"})


def _parsed(response: httpx.Response, url: str, project: str) -> tuple[Page, list[bytes]]:
    def parse() -> tuple[Page, list[bytes]]:
        body.seek(0)
        return grouped(body.read(), response.headers.get("Content-Type", ""), str(response.url), project)

    with tempfile.SpooledTemporaryFile(_SMALL_PAGE) as body:
        for block in blocks_of(response, _LARGEST_PAGE):
            body.write(block)
        try:
            page, parts = parse() if body.tell() < _SMALL_PAGE else _PARSER.submit(parse).result()
        except ValueError as error:
            raise OutsideError(
                f"{url} is not a package index page: {error}",
                "Check the index URL. On a hotel's or campus network, sign in with a browser first.",
                id="network",
            ) from None
    page.etag = response.headers.get("ETag", "")
    return page, parts


@contextmanager
def _as_a_wheel(file: File) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise OutsideError(f"{file.name} is not a readable wheel: {error}", _TRY_AGAIN) from None


class Index:
    def __init__(
        self, locate: Callable[[], str], http: Http, cache: Cache, *, missing: tuple[int, ...] = (404, 410)
    ) -> None:
        """`locate` gives the index's URL and is called only when that is needed.

        `missing` holds the status codes with which this index says that it has no such project.
        """
        self._locate = locate
        self._missing = missing
        self.http = http
        self.cache = cache
        self._shelf = Shelf()

    @cached_property
    def url(self) -> str:
        return self.http.remember_login(self._locate()).rstrip("/") + "/"

    def files(self, project: str, *, refresh: bool = False) -> list[File]:
        """The project's files; none if the index does not have it."""
        return self._listing(f"{self.url}{project}/", project, refresh).files()

    def releases(self, project: str, source: str = "", *, refresh: bool = False) -> list[Release]:
        """Newest first."""
        return self._listing(f"{self.url}{project}/", project, refresh).releases(project, source)

    def _listing(self, url: str, project: str, refresh: bool) -> Listing:
        again, old = partial(self._fetch_page, url, project, None, is_retry=True), None
        if cached := self.cache.head(PAGES, url):
            old = Listing(msgspec.json.decode(cached[0], type=Page), cached[1], again)
            if self.http.offline or (not refresh and time.time() < old.page.expires):
                return old
        return self._fetch_page(url, project, old)

    def _fetch_page(self, url: str, project: str, old: Listing | None, *, is_retry: bool = False) -> Listing:
        def read(response: httpx.Response) -> Listing:
            if response.status_code == 304 and old:
                page, parts = old.page, [old.entries(version) for version in old.page.spans]
            elif not response.is_success:
                page, parts = Page(url), []
            else:
                page, parts = _parsed(response, url, project)
            max_age = re.search(r"max-age=(\d{1,20})", response.headers.get("Cache-Control", ""))
            page.expires = time.time() + min(int(max_age[1]), 600) if max_age and parts else 0
            # The addresses on a private page may hold the secret that its own does.
            sample = f"{page.url} {b''.join(parts[:1])[:2000].decode('utf-8', 'replace')}"
            may_keep = redacted(sample) == sample
            kept = may_keep and self.cache.put_bytes(PAGES, url, msgspec.json.encode(page), parts)
            if kept and not is_retry:
                return Listing(page, kept, partial(self._fetch_page, url, project, None, is_retry=True))
            return Listing(page, self._shelf.put(parts))

        headers = {"Accept": ACCEPT, **({"If-None-Match": old.page.etag} if old and old.page.etag else {})}
        return self.http.get(url, read, headers, also=(304, *self._missing))

    def _open(self, file: File) -> AbstractContextManager[IO[bytes]]:
        path = path_of(file.url)
        return path.open("rb") if path else open_remote(self.http, file.url, file.size)

    @contextmanager
    def open_wheel(self, file: File) -> Iterator[zipfile.ZipFile]:
        with _as_a_wheel(file), self._open(file) as stream, zipfile.ZipFile(stream) as wheel:
            yield wheel

    def _cached(self, kind: str, file: File, refresh: bool) -> Any:
        """Without a hash, only its address says which file it is, and the file there may be replaced."""
        may_differ = not file.sha256 and (file.url.startswith("file:") or (refresh and not self.http.offline))
        return None if may_differ else self.cache.get(kind, file.sha256 or file.url)

    def metadata(self, wheel: File, *, refresh: bool = False) -> Metadata:
        if known := self._cached("metadata-2", wheel, refresh):
            return msgspec.convert(known, Metadata)
        metadata = parse_metadata(self._published_metadata(wheel) or self._metadata_inside(wheel))
        self.cache.put("metadata-2", wheel.sha256 or wheel.url, asdict(metadata))
        return metadata

    def _metadata_inside(self, wheel: File) -> str:
        with _as_a_wheel(wheel), self._open(wheel) as stream:
            if data := metadata_from_tail(stream, FIRST_RANGE):
                return data.decode("utf-8", "replace")
            with zipfile.ZipFile(stream) as archive:
                sizes = (i.file_size for i in archive.infolist() if i.filename.endswith("/METADATA"))
                if max(sizes, default=0) > LARGEST_METADATA:
                    raise zipfile.BadZipFile("its METADATA is too large")
                return wheel_metadata_text(archive)

    def _published_metadata(self, wheel: File) -> str | None:
        """The PEP 658 file, unless it is absent or is not what the page promised."""
        if wheel.metadata is None:
            return None
        path, mark, query = wheel.url.partition("?")
        data = self.http.get(
            f"{path}.metadata{mark}{query}",
            lambda response: b"".join(blocks_of(response, LARGEST_METADATA)) if response.is_success else b"",
            also=(403, 404),
        )
        intact = not wheel.metadata or hashlib.sha256(data).hexdigest() == wheel.metadata
        return data.decode("utf-8", "replace") if intact and b"Metadata-Version" in data else None

    def download(self, file: File, destination: Path) -> None:
        sha256, _ = download(self.http, file.url, destination)
        if file.sha256 and sha256 != file.sha256:
            raise OutsideError(f"{file.name} does not have the sha256 that its index gives", _TRY_AGAIN)

    def with_hash(self, file: File, announce: Callable[[str], None], *, refresh: bool = False) -> File:
        """The file with its sha256. If the index gives none, it is downloaded once and hashed."""
        if file.sha256:
            return file
        known = self._cached("hashes-1", file, refresh)
        if known is None:
            if not path_of(file.url):
                announce(f"Downloading {file.name} to hash it, since its source gives no hash")
                with self.open_wheel(file) if file.name.endswith(".whl") else nullcontext():
                    pass  # So that a sign-in page is never hashed in its place.
            known = download(self.http, file.url, None)
            self.cache.put("hashes-1", file.url, known)
        return replace(file, sha256=known[0], size=known[1])

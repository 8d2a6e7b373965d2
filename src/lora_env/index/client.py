"""The client for one package index, which lists a project's files and fetches their metadata and content."""

from __future__ import annotations

import hashlib
import os
import re
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from lora_env.credentials import redacted
from lora_env.distributions.metadata import LARGEST_METADATA, Metadata, parse_metadata
from lora_env.errors import OutsideError
from lora_env.files import decode, path_of
from lora_env.index.cache import Cache
from lora_env.index.http import DAMAGED, Http, blocks_of
from lora_env.index.listing import Listing, Page, PageBuffer
from lora_env.index.pages import ACCEPT, File
from lora_env.index.receiving import receive_page
from lora_env.index.releases import Release
from lora_env.values import asdict, replace

if TYPE_CHECKING:
    import zipfile

    import httpx

PAGES = "pages-3"
"""The cache's folder for pages. The number in each such name changes with the format of its entries."""
_METADATA = "metadata-2"
_HASHES = "hashes-1"
_LONGEST_MAX_AGE = 600
"""The most seconds for which a page is used without asking the index again, whatever the index allows."""


def download(http: Http, url: str, destination: Path | None) -> tuple[str, int]:
    """Fetch a whole file and return its sha256 and size. Without a destination the file is only hashed."""

    def hash_and_write(blocks: Iterable[bytes]) -> tuple[str, int]:
        digest, size = hashlib.sha256(), 0
        with (destination or Path(os.devnull)).open("wb") as output:
            for block in blocks:
                digest.update(block)
                size += output.write(block)
        return digest.hexdigest(), size

    if path := path_of(url):
        with path.open("rb") as file:
            return hash_and_write(iter(lambda: file.read(1 << 20), b""))
    return http.get(
        url, lambda response: hash_and_write(response.iter_bytes(1 << 20)), {"Accept-Encoding": "identity"}
    )


class Index:
    """A package index that speaks the simple repository API, with its answers cached on disk.

    Wherever a method takes `refresh`, it asks the index again even if the cached answer has not expired.
    """

    def __init__(
        self, locate: Callable[[], str], http: Http, cache: Cache, *, missing: tuple[int, ...] = (404, 410)
    ) -> None:
        """Set up the client without any request.

        `locate` returns the index's URL. It is called only when the URL is needed, since it may have to run
        uv. `missing` holds the status codes with which this index says that it has no such project.
        """
        self._locate = locate
        self._missing = missing
        self.http = http
        self.cache = cache

    @cached_property
    def _buffer(self) -> PageBuffer:
        return PageBuffer()

    @cached_property
    def url(self) -> str:
        """The index's URL, with a final slash and without its login."""
        return self.http.remember_login(self._locate()).rstrip("/") + "/"

    def files(self, project: str, *, refresh: bool = False) -> list[File]:
        """Return all of a project's files, or an empty list if the index does not have the project."""
        return self._listing(f"{self.url}{project}/", project, refresh).files()

    def files_named(self, project: str, name: str, *, refresh: bool = False) -> list[File]:
        """Return the project's files that are called `name`, without parsing the rest of its page."""
        return self._listing(f"{self.url}{project}/", project, refresh).named(name, project)

    def releases(self, project: str, source: str = "", *, refresh: bool = False) -> list[Release]:
        """Return a project's releases, newest first, each labelled with the lock's name for this `source`."""
        return self._listing(f"{self.url}{project}/", project, refresh).releases(project, source)

    def _listing(self, url: str, project: str, refresh: bool) -> Listing:
        """Return a page from the cache if it is fresh or we are offline, and else from the index."""
        cached = None
        if entry := self.cache.get_bytes(PAGES, url):
            head, read_body = entry
            refetch = partial(self._fetch_page, url, project, None, is_retry=True)
            cached = Listing(msgspec.json.decode(head, type=Page), read_body, refetch)
            if self.http.offline or (not refresh and time.time() < cached.page.expires):
                return cached
        return self._fetch_page(url, project, cached)

    def _fetch_page(
        self, url: str, project: str, stale: Listing | None, *, is_retry: bool = False
    ) -> Listing:
        """Request a page and cache it. The `stale` copy is reused if the index says that nothing changed."""

        def read(response: httpx.Response) -> Listing:
            if response.status_code == 304 and stale:
                page, groups = stale.page, [stale.entries(version) for version in stale.page.versions]
            elif not response.is_success:
                page, groups = Page(url), []
            else:
                page, groups = receive_page(response, url, project)
            max_age = re.search(r"max-age=(\d{1,20})", response.headers.get("Cache-Control", ""))
            page.expires = time.time() + min(int(max_age[1]), _LONGEST_MAX_AGE) if max_age and groups else 0
            # A private index may repeat its secret in the page's links. Such a page stays out of the cache.
            sample = f"{page.url} {b''.join(groups[:1])[:2000].decode('utf-8', 'replace')}"
            may_cache = redacted(sample) == sample
            read_cached = may_cache and self.cache.put_bytes(PAGES, url, msgspec.json.encode(page), groups)
            # A retry is read from the buffer, so that a cache that keeps failing cannot cause a loop.
            if read_cached and not is_retry:
                refetch = partial(self._fetch_page, url, project, None, is_retry=True)
                return Listing(page, read_cached, refetch)
            return Listing(page, self._buffer.put(groups))

        headers = {"Accept": ACCEPT}
        if stale and stale.page.etag:
            headers["If-None-Match"] = stale.page.etag
        return self.http.get(url, read, headers, also=(304, *self._missing))

    def open_wheel(self, file: File) -> AbstractContextManager[zipfile.ZipFile]:
        """Open a wheel as a zip archive, fetching only the parts that are read."""
        from lora_env.index.wheels import open_wheel  # It loads zipfile, which a warm cache does not need.

        return open_wheel(self.http, file)

    def _cached(self, kind: str, file: File, refresh: bool) -> Any:
        """Return what the cache holds about a file, or None if that is absent or may be out of date.

        A file without a hash is known only by its address, and the file at an address can be replaced.
        """
        may_differ = not file.sha256 and (file.url.startswith("file:") or (refresh and not self.http.offline))
        return None if may_differ else self.cache.get(kind, file.sha256 or file.url)

    def metadata(self, wheel: File, *, refresh: bool = False) -> Metadata:
        """Return a wheel's metadata: from the cache, else from its PEP 658 file, else from the wheel."""
        if cached := self._cached(_METADATA, wheel, refresh):
            return msgspec.convert(cached, Metadata)
        from lora_env.index.wheels import read_metadata  # It loads zipfile, as above.

        metadata = parse_metadata(self._published_metadata(wheel) or read_metadata(self.http, wheel))
        self.cache.put(_METADATA, wheel.sha256 or wheel.url, asdict(metadata))
        return metadata

    def _published_metadata(self, wheel: File) -> str | None:
        """Return the wheel's PEP 658 metadata file, or None if it is absent or not what the page promised."""
        if wheel.metadata is None:
            return None
        path, mark, query = wheel.url.partition("?")
        data = self.http.get(
            f"{path}.metadata{mark}{query}",
            lambda response: b"".join(blocks_of(response, LARGEST_METADATA)) if response.is_success else b"",
            also=(403, 404),
        )
        intact = not wheel.metadata or hashlib.sha256(data).hexdigest() == wheel.metadata
        return decode(data) if intact and b"Metadata-Version" in data else None

    def download(self, file: File, destination: Path) -> None:
        """Save a file, and raise OutsideError if its hash is not the one that the index gives."""
        sha256, _ = download(self.http, file.url, destination)
        if file.sha256 and sha256 != file.sha256:
            raise OutsideError(f"{file.name} does not have the sha256 that its index gives", DAMAGED)

    def with_hash(self, file: File, announce: Callable[[str], None], *, refresh: bool = False) -> File:
        """Return `file` with its sha256. If the index gives none, download the file once and hash it."""
        if file.sha256:
            return file
        cached = self._cached(_HASHES, file, refresh)
        if cached is None:
            if not path_of(file.url):
                announce(f"Downloading {file.name} to hash it, since its source gives no hash")
                with self.open_wheel(file) if file.name.endswith(".whl") else nullcontext():
                    pass  # Opening the wheel proves that the hash will not be that of a sign-in page.
            cached = download(self.http, file.url, None)
            self.cache.put(_HASHES, file.url, cached)
        return replace(file, sha256=cached[0], size=cached[1])

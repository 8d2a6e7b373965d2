"""One package index: its pages, its files' metadata and their bytes."""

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
from lora_env.files import path_of
from lora_env.index.cache import Cache
from lora_env.index.http import DAMAGED, Http, blocks_of
from lora_env.index.listing import Listing, Page, PageBuffer
from lora_env.index.pages import ACCEPT, File
from lora_env.index.releases import Release
from lora_env.values import asdict, replace

if TYPE_CHECKING:
    import zipfile

    import httpx

PAGES = "pages-3"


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

    @cached_property
    def _shelf(self) -> PageBuffer:
        return PageBuffer()

    @cached_property
    def url(self) -> str:
        return self.http.remember_login(self._locate()).rstrip("/") + "/"

    def files(self, project: str, *, refresh: bool = False) -> list[File]:
        """The project's files; none if the index does not have it."""
        return self._listing(f"{self.url}{project}/", project, refresh).files()

    def files_named(self, project: str, name: str, *, refresh: bool = False) -> list[File]:
        return self._listing(f"{self.url}{project}/", project, refresh).named(name, project)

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
        from lora_env.index.receiving import received_page

        def read(response: httpx.Response) -> Listing:
            if response.status_code == 304 and old:
                page, parts = old.page, [old.entries(version) for version in old.page.versions]
            elif not response.is_success:
                page, parts = Page(url), []
            else:
                page, parts = received_page(response, url, project)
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

    def open_wheel(self, file: File) -> AbstractContextManager[zipfile.ZipFile]:
        from lora_env.index.wheels import open_wheel

        return open_wheel(self.http, file)

    def _cached(self, kind: str, file: File, refresh: bool) -> Any:
        """Without a hash, only its address says which file it is, and the file there may be replaced."""
        may_differ = not file.sha256 and (file.url.startswith("file:") or (refresh and not self.http.offline))
        return None if may_differ else self.cache.get(kind, file.sha256 or file.url)

    def metadata(self, wheel: File, *, refresh: bool = False) -> Metadata:
        if known := self._cached("metadata-2", wheel, refresh):
            return msgspec.convert(known, Metadata)
        from lora_env.index.wheels import metadata_inside

        metadata = parse_metadata(self._published_metadata(wheel) or metadata_inside(self.http, wheel))
        self.cache.put("metadata-2", wheel.sha256 or wheel.url, asdict(metadata))
        return metadata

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
            raise OutsideError(f"{file.name} does not have the sha256 that its index gives", DAMAGED)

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

"""What a lock's source names stand for: `pypi`, `pytorch/cu128`, or an address that the user wrote."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from types import TracebackType
from urllib.parse import urlsplit

from lora_env.credentials import redacted
from lora_env.errors import UsageError
from lora_env.files import cache_dir
from lora_env.index.cache import Cache
from lora_env.index.client import Index
from lora_env.index.http import Http
from lora_env.index.location import checked_url, default_index_url
from lora_env.matrix.catalog import OtherIndex
from lora_env.matrix.flavours import flavour_of_index
from lora_env.matrix.stacks import PYPI

_MISSING_IN_A_BUCKET = (403, 404)
"""A static bucket, such as PyTorch's, answers 403 for a project that it does not hold."""


class Sources:
    def __init__(
        self,
        others: Mapping[str, OtherIndex],
        *,
        index_url: str = "",
        mirrors: Mapping[str, str],
        offline: bool,
        urls: Iterable[str] = (),
        root: Path | None = None,
    ) -> None:
        """`urls` are the project's own, with the credentials that a lock leaves out of them."""
        self.http = Http(offline=offline)
        self.cache = Cache(cache_dir())
        self._written = {redacted(url): self.http.remember_login(url) for url in urls}
        self.default = Index(partial(default_index_url, self.address(index_url)), self.http, self.cache)
        self._others = others
        self._mirrors = mirrors
        self._root = root or Path.cwd()
        self._indexes = {PYPI: self.default}
        self._has_torch: dict[str, bool] = {}
        self._lock, self._asking = threading.Lock(), threading.Lock()

    def address(self, locked: str) -> str:
        """Only the project's own lines fill in a secret, so that a stranger's lock cannot ask for one."""
        return self._written.get(locked, locked)

    def index(self, source: str) -> Index:
        with self._lock:
            if source not in self._indexes:
                self._indexes[source] = self._written_index(source) if ":" in source else self._known(source)
            return self._indexes[source]

    def _written_index(self, source: str) -> Index:
        kind, _, address = source.partition(":")
        url = self.address(address) if "://" in address else (self._root / address).resolve().as_uri()
        if kind == "index":
            missing = _MISSING_IN_A_BUCKET if flavour_of_index(url) else (404, 410)
            return Index(lambda: checked_url(url), self.http, self.cache, missing=missing)
        from lora_env.index.find_links import Links, OneFile

        url = url if url.startswith("file:") else checked_url(url)
        return (Links if kind == "links" else OneFile)(url, self.http, self.cache)

    def _known(self, source: str) -> Index:
        name, _, flavour = source.partition("/")
        if name not in self._others:
            raise UsageError(
                f"the source {source!r} is not in the matrix", "Upgrade lora-env, or pass --matrix."
            )
        other = self._others[name]
        mirror = self._mirrors.get(name) or os.environ.get(mirror_variable(name))
        url = checked_url(mirror or other.url).rstrip("/")
        url += f"/{flavour}" if other.folder_per_flavour else ""

        def locate() -> str:
            """A copy of it that the project's list names serves as its mirror."""
            elsewhere = (one for one in self._written if urlsplit(one).hostname != urlsplit(url).hostname)
            copies = (one for one in elsewhere if not mirror and str(flavour_of_index(one)) == flavour)
            return next((self.address(one) for one in copies if self.is_torch_mirror(f"index:{one}")), url)

        return Index(locate, self.http, self.cache, missing=_MISSING_IN_A_BUCKET)

    def is_torch_mirror(self, source: str) -> bool:
        """Other projects also publish under `/whl/cu124`. Only a copy of PyTorch's index has torch there."""
        if not (source.startswith("index:") and flavour_of_index(source)):
            return False
        with self._asking:
            if source not in self._has_torch:
                self._has_torch[source] = bool(self.index(source).releases("torch"))
            return self._has_torch[source]

    def __enter__(self) -> Sources:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.http.close()


def mirror_variable(index_name: str) -> str:
    return f"LORA_ENV_{index_name.upper()}_INDEX_URL"

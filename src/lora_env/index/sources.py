"""Turning a lock's source names, such as `pypi`, `pytorch/cu128` or `index:URL`, into index clients."""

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
from lora_env.index.find_links import DirectFile, FindLinks
from lora_env.index.http import Http
from lora_env.index.location import checked_url, default_index_url
from lora_env.matrix.catalog import OtherIndex
from lora_env.matrix.flavours import flavour_of_index
from lora_env.matrix.stacks import PYPI

_MISSING_IN_A_BUCKET = (403, 404)
"""A static bucket, such as PyTorch's, answers 403 for a project that it does not hold."""


class Sources:
    """The indexes of one command, with a shared HTTP client and cache. Leaving `with` closes the client."""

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
        """Set up the sources without any request.

        `others` are the indexes that the matrix names, and `mirrors` replace their addresses. `urls` are the
        project's own addresses, with the credentials that a lock leaves out of them. Relative paths start at
        `root`.
        """
        self.http = Http(offline=offline)
        self.cache = Cache(cache_dir())
        self._project_urls = {redacted(url): self.http.remember_login(url) for url in urls}
        self.default = Index(partial(default_index_url, self.address(index_url)), self.http, self.cache)
        self._others = others
        self._mirrors = mirrors
        self._root = root or Path.cwd()
        self._indexes = {PYPI: self.default}
        self._has_torch: dict[str, bool] = {}
        self._lock, self._has_torch_lock = threading.Lock(), threading.Lock()

    def address(self, locked: str) -> str:
        """Return the working address for one that a lock has recorded without its secrets.

        Only the project's own lines can fill in a secret, so that a stranger's lock cannot ask for one.
        """
        return self._project_urls.get(locked, locked)

    def index(self, source: str) -> Index:
        """Return the client for a source name, creating the client on first use."""
        with self._lock:
            if source not in self._indexes:
                self._indexes[source] = (
                    self._index_at_address(source) if ":" in source else self._index_from_matrix(source)
                )
            return self._indexes[source]

    def _index_at_address(self, source: str) -> Index:
        """Return the client for a source of the form `kind:address`, which the user's own lines named."""
        kind, _, address = source.partition(":")
        url = self.address(address) if "://" in address else (self._root / address).resolve().as_uri()
        if kind == "index":
            missing = _MISSING_IN_A_BUCKET if flavour_of_index(url) else (404, 410)
            return Index(lambda: checked_url(url), self.http, self.cache, missing=missing)
        url = url if url.startswith("file:") else checked_url(url)
        return (FindLinks if kind == "links" else DirectFile)(url, self.http, self.cache)

    def _index_from_matrix(self, source: str) -> Index:
        """Return the client for a source such as `pytorch/cu128`, whose address is in the matrix."""
        name, _, flavour = source.partition("/")
        if name not in self._others:
            raise UsageError(
                f"the source {source!r} is not in the matrix", "Upgrade lora-env, or pass --matrix."
            )
        other = self._others[name]
        mirror = self._mirrors.get(name) or os.environ.get(mirror_variable(name))
        url = checked_url(mirror or other.flavour_urls.get(flavour, other.url)).rstrip("/")
        url += f"/{flavour}" if other.folder_per_flavour else ""

        def locate() -> str:
            """Return the index's URL, or that of a copy which the project names, if no mirror is set."""
            for address in () if mirror else self._project_urls:
                is_elsewhere = urlsplit(address).hostname != urlsplit(url).hostname
                is_same_flavour = str(flavour_of_index(address)) == flavour
                if is_elsewhere and is_same_flavour and self.is_torch_mirror(f"index:{address}"):
                    return self.address(address)
            return url

        return Index(locate, self.http, self.cache, missing=_MISSING_IN_A_BUCKET)

    def is_torch_mirror(self, source: str) -> bool:
        """Return whether a source is a copy of PyTorch's index.

        The address cannot tell, since other projects also publish under `/whl/cu124`. Only a copy has torch
        there.
        """
        if not (source.startswith("index:") and flavour_of_index(source)):
            return False
        with self._has_torch_lock:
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
    """Return the name of the environment variable that sets a mirror for one of the matrix's indexes."""
    return f"LORA_ENV_{index_name.upper()}_INDEX_URL"

"""Sources that are not laid out as an index: a `--find-links` page or folder, and a single file."""

from __future__ import annotations

import threading
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urldefrag, urlsplit

from lora_env.errors import OutsideError, UsageError
from lora_env.files import path_of, read_text
from lora_env.index.cache import Cache
from lora_env.index.client import Index
from lora_env.index.http import Http
from lora_env.index.pages import FILE_NAME, SHA256, File
from lora_env.index.releases import Release, releases_of, version_in


class _FlatSource(Index):
    """A source with one address for all of its files, in place of a page for each project."""

    def __init__(self, url: str, http: Http, cache: Cache) -> None:
        super().__init__(lambda: url, http, cache, missing=())
        self.url = http.remember_login(url)

    def files_named(self, project: str, name: str, *, refresh: bool = False) -> list[File]:
        return [file for file in self.files(project, refresh=refresh) if file.name == name]

    def releases(self, project: str, source: str = "", *, refresh: bool = False) -> list[Release]:
        return releases_of(project, self.files(project, refresh=refresh), source)


class FindLinks(_FlatSource):
    """The web page, HTML file or folder that `--find-links` names. It is listed once for all projects."""

    def __init__(self, url: str, http: Http, cache: Cache) -> None:
        super().__init__(url, http, cache)
        self._listed: list[File] | None = None
        self._failure: OutsideError | None = None
        self._lock = threading.Lock()

    def files(self, project: str, *, refresh: bool = False) -> list[File]:
        with self._lock:
            if self._failure:
                raise self._failure
            if self._listed is None or refresh:
                path = path_of(self.url)
                try:
                    self._listed = (
                        self._list_local(path) if path else self._listing(self.url, "", refresh).files()
                    )
                except OutsideError as error:
                    self._failure = error  # Otherwise each package would wait for the same failure.
                    raise
            return [file for file in self._listed if version_in(file.name, project)]

    def _list_local(self, path: Path) -> list[File]:
        if path.is_file():
            from lora_env.index.html_pages import parse_html  # html.parser is slow to import.

            return parse_html(read_text(path), self.url)
        if not path.is_dir():
            raise UsageError(
                f"the folder of packages {path} does not exist", "Correct the path after --find-links."
            )
        paths = (file for file in sorted(path.iterdir()) if FILE_NAME.fullmatch(file.name) and file.is_file())
        return [File(f.name, f"{path.as_uri()}/", quote(f.name), size=f.stat().st_size) for f in paths]


class DirectFile(_FlatSource):
    """A wheel or source archive that a requirement names by its address."""

    def files(self, project: str, *, refresh: bool = False) -> list[File]:
        url, fragment = urldefrag(self.url)
        digest = parse_qs(fragment).get("sha256", [""])[0].lower()
        name = unquote(urlsplit(url).path.rpartition("/")[2])
        name = name if FILE_NAME.fullmatch(name) else "source.zip"
        path = path_of(url)
        if path and not path.is_file():
            return []
        return [File(name, url, sha256=digest if SHA256.fullmatch(digest) else None)]

"""Parsing a project's page in the HTML form of PEP 503."""

from __future__ import annotations

import re
from html.parser import HTMLParser
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from lora_env.index.pages import File, as_sha256, is_usable


class _LinkCollector(HTMLParser):
    """Collects a page's links as files, and the signs by which a sign-in page can be recognised."""

    def __init__(self, base: str) -> None:
        super().__init__()
        self.base = base
        self.files: list[File] = []
        self.words: list[str] = []
        self.is_interactive = False

    def handle_data(self, data: str) -> None:
        if len(self.words) < 100:
            self.words.append(data)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = {key: value or "" for key, value in attrs}
        self.is_interactive |= tag in ("form", "script", "iframe") or values.get("http-equiv") == "refresh"
        if tag == "base" and values.get("href"):
            self.base = urljoin(self.base, values["href"])
        if tag != "a" or not values.get("href"):
            return
        href, fragment = urldefrag(values["href"])
        metadata = values.get("data-core-metadata", values.get("data-dist-info-metadata"))
        if metadata is not None:
            metadata = None if metadata == "false" else as_sha256(metadata.removeprefix("sha256=")) or ""
        self.files.append(
            File(
                name=unquote(urlsplit(href).path.rpartition("/")[2]),
                base=self.base,
                href=href,
                sha256=as_sha256(fragment[7:]) if fragment.startswith("sha256=") else None,
                requires_python=values.get("data-requires-python"),
                yanked=values.get("data-yanked"),
                metadata=metadata,
                uploaded=values.get("data-upload-time", "")[:19],
            )
        )


def parse_html(text: str, url: str, project: str = "") -> list[File]:
    """Return the files that a page links to. Raise ValueError if it is not the page of `project`."""
    collector = _LinkCollector(url)
    try:
        collector.feed(text)
    except AssertionError:  # html.parser raises this on a broken declaration.
        raise ValueError("its HTML cannot be read") from None
    files = [file for file in collector.files if is_usable(file, url)]
    if project and not any(file.name.endswith((".whl", ".gz", ".zip", ".bz2", ".egg")) for file in files):
        # A project may have no files, but its page then says next to nothing, or names the project.
        words = re.sub(r"[-_.]+", "-", " ".join(collector.words).lower())
        if collector.is_interactive or (words.strip() and project not in words):
            raise ValueError("it looks like a network's sign-in or error page")
    return files

"""The files on a project's page, converted from and to the JSON of PEP 691. No request is made here."""

from __future__ import annotations

import contextlib
import re
from typing import Any
from urllib.parse import urljoin

from lora_env.values import Struct

ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"
"""The Accept header for a page. JSON is preferred, being quicker to parse and giving sizes and times."""
FILE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+!-]*")
SHA256 = re.compile(r"[0-9a-f]{64}")


class File(Struct, frozen=True, cache_hash=True, gc=False):
    """A wheel or source archive as an index lists it."""

    name: str
    base: str = ""
    href: str = ""
    """The link, relative to `base`. The two are joined only on demand, since a page can list thousands."""
    sha256: str | None = None
    size: int | None = None
    requires_python: str | None = None
    yanked: str | None = None
    """The reason why the file was yanked, which may be empty, or None if the file is not yanked."""
    metadata: str | None = None
    """The sha256 of the PEP 658 metadata file: empty if that file has no hash, and None if it is absent."""
    uploaded: str = ""
    """The upload time in UTC, as `2024-01-27T09:32:06`, or empty if the index does not give it."""

    @property
    def url(self) -> str:
        return urljoin(self.base, self.href)


def as_sha256(value: object) -> str | None:
    """Return `value` in lower case if it is a sha256 in hexadecimal, and else None."""
    return value.lower() if isinstance(value, str) and SHA256.fullmatch(value.lower()) else None


def _from_json(entry: dict[str, Any], base: str) -> File:
    metadata = entry.get("core-metadata", entry.get("dist-info-metadata"))
    yanked, size, python = entry.get("yanked"), entry.get("size"), entry.get("requires-python")
    if isinstance(metadata, dict):
        metadata = as_sha256(metadata.get("sha256")) or ""
    else:
        metadata = "" if metadata else None
    return File(
        name=entry["filename"],
        base=base,
        href=entry["url"].partition("#")[0],
        sha256=as_sha256((entry.get("hashes") or {}).get("sha256")),
        size=size if type(size) is int and size > 0 else None,
        requires_python=python if isinstance(python, str) else None,
        yanked=(yanked if isinstance(yanked, str) else "") if yanked else None,
        metadata=metadata,
        uploaded=str(entry.get("upload-time") or "")[:19],
    )


def is_usable(file: File, page_url: str) -> bool:
    """Return whether a file has a safe name and address. A web page may not point at local files."""
    start = file.base if file.href.startswith(("/", "../")) else file.href
    is_web = start.startswith(("https://", "http://")) or file.url.startswith(("https://", "http://"))
    return bool(FILE_NAME.fullmatch(file.name)) and (is_web or page_url.startswith("file:"))


def check_api_version(meta: dict[str, object]) -> None:
    """Raise ValueError if a page uses a major version of the index API other than 1."""
    if (version := str(meta.get("api-version", "1"))).partition(".")[0] != "1":
        raise ValueError(f"it uses version {version} of the index API")


def usable_files(entries: list[dict[str, Any]], url: str) -> list[File]:
    """Return the usable files among the JSON entries of the page at `url`, skipping malformed entries."""
    files = []
    for entry in entries:
        with contextlib.suppress(AttributeError, KeyError, TypeError, ValueError):
            if is_usable(file := _from_json(entry, url), url):
                files.append(file)
    return files


def as_entry(file: File) -> dict[str, object]:
    """Return a file as a JSON entry, so that HTML pages can be stored in the same form as JSON pages."""
    return {
        "filename": file.name,
        "url": file.url,
        "hashes": {"sha256": file.sha256},
        "requires-python": file.requires_python,
        "yanked": file.yanked is not None and (file.yanked or True),
        "core-metadata": file.metadata is not None and {"sha256": file.metadata},
        "upload-time": file.uploaded,
    }

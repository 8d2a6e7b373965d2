"""The files of a project's page, from and to PEP 691's JSON. No requests are made here."""

from __future__ import annotations

import contextlib
import re
from typing import Any
from urllib.parse import urljoin

from lora_env.values import Struct

ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"
FILE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+!-]*")
SHA256 = re.compile(r"[0-9a-f]{64}")


class File(Struct, frozen=True, cache_hash=True, gc=False):
    name: str
    base: str = ""
    href: str = ""
    """Relative to `base`. Joining waits until a file is wanted, since a page can list thousands."""
    sha256: str | None = None
    size: int | None = None
    requires_python: str | None = None
    yanked: str | None = None
    """The reason, which may be empty, or None if the file is not yanked."""
    metadata: str | None = None
    """The sha256 of its PEP 658 metadata, empty if that has no hash, or None if there is none."""
    uploaded: str = ""
    """In UTC, as `2024-01-27T09:32:06`."""

    @property
    def url(self) -> str:
        return urljoin(self.base, self.href)


def as_sha256(value: object) -> str | None:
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


def is_usable(file: File, page: str) -> bool:
    """A page from the network may not point at this machine's files."""
    start = file.base if file.href.startswith(("/", "../")) else file.href
    is_web = start.startswith(("https://", "http://")) or file.url.startswith(("https://", "http://"))
    return bool(FILE_NAME.fullmatch(file.name)) and (is_web or page.startswith("file:"))


def check_api_version(meta: dict[str, object]) -> None:
    if (version := str(meta.get("api-version", "1"))).partition(".")[0] != "1":
        raise ValueError(f"it uses version {version} of the index API")


def usable_files(entries: list[dict[str, Any]], url: str) -> list[File]:
    """From PEP 691's entries. One that is malformed is passed over."""
    files = []
    for entry in entries:
        with contextlib.suppress(AttributeError, KeyError, TypeError, ValueError):
            if is_usable(file := _from_json(entry, url), url):
                files.append(file)
    return files


def as_entry(file: File) -> dict[str, object]:
    return {
        "filename": file.name,
        "url": file.url,
        "hashes": {"sha256": file.sha256},
        "requires-python": file.requires_python,
        "yanked": file.yanked is not None and (file.yanked or True),
        "core-metadata": file.metadata is not None and {"sha256": file.metadata},
        "upload-time": file.uploaded,
    }

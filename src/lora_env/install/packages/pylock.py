"""A lock's packages as the entries of a PEP 751 file."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lora_env.lockfile.model import LockedPackage

Entry = dict[str, Any]


def document(entries: Iterable[Entry], **more: object) -> Entry:
    return {"lock-version": "1.0", **more, "created-by": "lora-env", "packages": list(entries)}


def _inline(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline, value)) + "]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def plain_text(entries: Iterable[Entry]) -> str:
    """For uv's eyes only. tomlkit would take longer than uv does to install from its cache."""
    return "".join(f"{key} = {_inline(value)}\n" for key, value in document(entries).items())


def file_entry(package: LockedPackage, **place: str) -> Entry:
    """`place` is a `url` or a `path`."""
    locked = package.files[0]
    size = {"size": locked.size} if locked.size else {}
    file = {"name": locked.name, **place, **size, "hashes": {"sha256": locked.sha256}}
    if locked.name.endswith(".whl"):
        return {"name": package.name, "version": str(package.version), "wheels": [file]}
    if package.source.startswith("url:"):
        # An archive that somebody linked to need not be named as an sdist is.
        del file["name"]
        inside = {"subdirectory": package.path} if package.path else {}
        return {"name": package.name, "archive": {**file, **inside}}
    return {"name": package.name, "version": str(package.version), "sdist": file}


def wheel_entry(path: Path) -> Entry:
    """For a wheel of this machine's own, which no lock holds a hash of."""
    name, version, *_ = path.name.split("-")
    return {
        "name": name,
        "version": version,
        "wheels": [{"name": path.name, "path": str(path), "hashes": {}}],
    }


def folder_entry(package: LockedPackage, folder: Path | str, *, editable: bool) -> Entry:
    return {"name": package.name, "directory": {"path": str(folder), "editable": editable}}


def git_entry(package: LockedPackage) -> Entry:
    inside = {"subdirectory": package.path} if package.path else {}
    vcs = {"type": "git", "url": package.repository, "commit-id": package.commit, **inside}
    return {"name": package.name, "vcs": vcs}

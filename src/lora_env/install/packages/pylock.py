"""Describe locked packages as the entries of a PEP 751 `pylock.toml`, which uv and pip can install."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lora_env.lockfile.model import LockedPackage

Entry = dict[str, Any]
"""An entry is one table of the file's `packages` array."""


def document(entries: Iterable[Entry], **extra_keys: object) -> dict[str, Any]:
    """Return the whole content of a pylock file that lists these entries."""
    return {"lock-version": "1.0", **extra_keys, "created-by": "lora-env", "packages": list(entries)}


def _inline_toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_inline_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline_toml, value)) + "]"
    # JSON's strings are TOML's, except that TOML does not allow a bare DEL character.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def compact_toml(entries: Iterable[Entry]) -> str:
    """Return a pylock file as unformatted TOML that only uv will read.

    tomlkit would take longer to write the file than uv takes to install it from its cache.
    """
    return "".join(f"{key} = {_inline_toml(value)}\n" for key, value in document(entries).items())


def file_entry(package: LockedPackage, **location: str) -> Entry:
    """Return the entry for a wheel or a source archive. `location` is either `url=` or `path=`."""
    locked = package.files[0]
    size = {"size": locked.size} if locked.size else {}
    file = {"name": locked.name, **location, **size, "hashes": {"sha256": locked.sha256}}
    if locked.name.endswith(".whl"):
        return {"name": package.name, "version": str(package.version), "wheels": [file]}
    if package.source.startswith("url:"):
        # An archive given by its URL may have any file name, while an sdist's must hold name and version.
        del file["name"]
        subdirectory = {"subdirectory": package.path} if package.path else {}
        return {"name": package.name, "archive": {**file, **subdirectory}}
    return {"name": package.name, "version": str(package.version), "sdist": file}


def unhashed_wheel_entry(path: Path) -> Entry:
    """Return the entry for a local wheel that no lock has a hash of, such as Python's bundled pip."""
    name, version, *_ = path.name.split("-")
    return {
        "name": name,
        "version": version,
        "wheels": [{"name": path.name, "path": str(path), "hashes": {}}],
    }


def folder_entry(package: LockedPackage, folder: Path | str, *, editable: bool) -> Entry:
    """Return the entry for a project that is built from a folder."""
    return {"name": package.name, "directory": {"path": str(folder), "editable": editable}}


def git_entry(package: LockedPackage) -> Entry:
    """Return the entry for a project that is built from a git commit."""
    subdirectory = {"subdirectory": package.path} if package.path else {}
    vcs = {"type": "git", "url": package.repository, "commit-id": package.commit, **subdirectory}
    return {"name": package.name, "vcs": vcs}

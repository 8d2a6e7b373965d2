"""Digests of local projects, wheels and `--find-links` folders, so that changing one makes a lock stale."""

from __future__ import annotations

import hashlib
import json
import os
import re
from pathlib import Path

from lora_env.files import read_text
from lora_env.project.lines import PROJECT_FILES

_LIST_NAME = r"[\w./-]+\.(?:txt|in)\b"
_LINKED_SUFFIXES = (".whl", ".gz", ".zip", ".html")
_TAIL_BYTES = 256 << 10


def folder_digest(folder: Path) -> str:
    """Return a digest of a project's build files and of the requirement lists that they name."""
    texts, _ = _read_declarations(folder)
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()


def folder_paths(folder: Path) -> list[Path]:
    """Return every file that `folder_digest` reads or looks for."""
    _, paths = _read_declarations(folder)
    return paths


def _read_declarations(folder: Path) -> tuple[list[str], list[Path]]:
    """Return the texts in which a project declares its dependencies, and every path that was tried.

    A `setup.py` is not run, so any name in it that looks like a list's is tried as one.
    """
    paths = [folder / name for name in PROJECT_FILES]
    texts = [read_text(path) if path.is_file() else "" for path in paths]
    seen: set[Path] = set()
    for text in texts:  # `texts` grows during the loop, since a list may include another list.
        for name in sorted(set(re.findall(_LIST_NAME, text))):
            for path in (folder / name.lstrip("/"), folder / "requirements" / name.lstrip("/")):
                paths.append(path)
                if os.path.isfile(path) and path.resolve() not in seen:  # noqa: PTH113
                    seen.add(path.resolve())
                    texts.append(read_text(path))
    return texts, paths


def file_digest(path: Path) -> str:
    """Return a digest of a file's size and its last bytes.

    A wheel can be gigabytes large, and its end holds a checksum of every file in it.
    """
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - _TAIL_BYTES))
        return f"{size}:{hashlib.sha256(file.read()).hexdigest()}"


def links_digest(path: Path) -> list[str]:
    """Return the name and digest of each package in a `--find-links` folder, or of a `--find-links` page."""
    return sorted(f"{file.name}:{file_digest(file)}" for file in _linked_files(path))


def links_paths(path: Path) -> list[Path]:
    """Return the folder that `links_digest` lists and the files that it reads."""
    return [path, *_linked_files(path)]


def _linked_files(path: Path) -> list[Path]:
    files = sorted(path.glob("*")) if path.is_dir() else [path]
    return [file for file in files if file.suffix in _LINKED_SUFFIXES and file.is_file()]

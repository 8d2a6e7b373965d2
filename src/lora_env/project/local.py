"""Digests of local projects, wheels and `--find-links` folders, so that changing one makes a lock stale."""

from __future__ import annotations

import hashlib
import json
import os
import re
from contextlib import suppress
from pathlib import Path

from lora_env.files import read_text
from lora_env.project.lines import PROJECT_FILES
from lora_env.trees import is_link

_LIST_NAME = r"(?<![\w./-])[\w./-]+\.(?:txt|in)\b"
"""A match begins only where a word does, since trying each letter of a long word takes quadratic time."""
_CODE_SUFFIXES = (
    *(".py", ".pyi", ".pyx", ".pxd", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".hip", ".rs"),
    *(".cmake", "CMakeLists.txt", "MANIFEST.in", "Cargo.toml", "meson.build"),
)
_LARGEST_HASHED = 1 << 20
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


def source_paths(folder: Path) -> list[Path]:
    """Return a project's folders and the files that may go into its wheel: code, and all in a package.

    A trainer's folder also holds data sets and outputs, which are no reason to build it again.
    """
    paths, seen, pending = [], set(), [(folder, False)]
    while pending:
        current, in_package = pending.pop()
        try:
            entries = {entry.name: entry for entry in os.scandir(current)}
        except OSError:
            continue
        if "pyvenv.cfg" in entries or "conda-meta" in entries or current.resolve() in seen:
            continue
        seen.add(current.resolve())
        in_package = current != folder and (in_package or "__init__.py" in entries)
        paths.append(current)
        for name, entry in sorted(entries.items()):
            is_output = name == "__pycache__" or (
                not in_package and name in ("build", "dist", "node_modules")
            )
            if is_output or name.startswith(".") or name.endswith(".egg-info") or ".lora-env-" in name:
                continue
            if entry.is_dir():
                if not is_link(entry) or os.path.isfile(Path(entry, "__init__.py")):  # noqa: PTH113
                    pending.append((Path(entry), in_package))
            elif entry.is_file() and (in_package or name.endswith(_CODE_SUFFIXES)):
                paths.append(Path(entry))
    return paths


def source_digest(folder: Path) -> str:
    """Return a digest of the files of `source_paths`. A large one counts by its size and time."""
    digest = hashlib.sha256()
    for path in source_paths(folder):
        with suppress(OSError):
            if path.is_file():
                status = path.stat()
                content = path.read_bytes() if status.st_size <= _LARGEST_HASHED else b"%d" % status.st_mtime
                digest.update(b"%s %d %s" % (os.fsencode(path.relative_to(folder)), status.st_size, content))
    return digest.hexdigest()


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

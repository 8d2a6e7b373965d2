"""A digest of what a local project or file declares, so that a change to it makes a lock stale."""

from __future__ import annotations

import hashlib
import json
import os
import re
from pathlib import Path

from lora_env.files import read_text
from lora_env.project.lines import PROJECT_FILES

_NAMED_FILE = r"[\w./-]+\.(?:txt|in)\b"


def folder_digest(folder: Path) -> str:
    """Of the files in which a project declares itself, and of the lists that they name."""
    texts = [read_text(folder / name) if (folder / name).is_file() else "" for name in PROJECT_FILES]
    seen: set[Path] = set()
    for text in texts:  # It grows, since a list may include another.
        for name in sorted(set(re.findall(_NAMED_FILE, text))):
            for path in (folder / name.lstrip("/"), folder / "requirements" / name.lstrip("/")):
                if os.path.isfile(path) and path.resolve() not in seen:  # noqa: PTH113
                    seen.add(path.resolve())
                    texts.append(read_text(path))
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()


def file_digest(path: Path) -> str:
    """Of its size and its end, where a wheel keeps the checksums of all that it holds."""
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - (256 << 10)))
        return f"{size}:{hashlib.sha256(file.read()).hexdigest()}"


def links_digest(path: Path) -> list[str]:
    """Of a `--find-links` folder's packages, or of its page."""
    files = sorted(path.glob("*")) if path.is_dir() else [path]
    packages = (file for file in files if file.suffix in (".whl", ".gz", ".zip", ".html") and file.is_file())
    return sorted(f"{file.name}:{file_digest(file)}" for file in packages)

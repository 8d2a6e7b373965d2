"""Reading text files as people save them, writing files in one step, and finding lora-env's own folders."""

from __future__ import annotations

import codecs
import contextlib
import os
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from lora_env import finding_ids
from lora_env.errors import UsageError
from lora_env.windows_files import delete_file, patiently

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
"""UTF-32 comes first, because its little-endian mark starts with that of UTF-16."""


LARGEST_TEXT = 32 << 20


def read_text(path: Path) -> str:
    """Return a file's text as `decode` reads it. Raise UsageError if the file is unreadable or too large."""
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_TEXT + 1)
    except OSError as error:
        reason = "it is a folder" if path.is_dir() else error.strerror
        raise UsageError(f"cannot read {path}: {reason}", "Check the path.") from None
    if len(data) > LARGEST_TEXT:
        raise UsageError(
            f"{path} is larger than {LARGEST_TEXT >> 20} MB", "Check the path.", id=finding_ids.TOO_LARGE
        )
    return decode(data)


def codec_of(start: bytes) -> str:
    """Return the codec that the byte order mark in the first four bytes names, or "utf-8" if there is none.

    Each codec drops the mark itself, also as an incremental decoder. UTF-16 is what Windows PowerShell's
    `>` writes.
    """
    return next((codec for mark, codec in _BOMS if start.startswith(mark)), "utf-8")


def decode(data: bytes) -> str:
    """Return `data` as text with `\\n` line ends. A byte order mark picks the codec, which is else UTF-8.

    Invalid bytes become U+FFFD. That is harmless in a comment, and elsewhere the caller's parser reports
    the line.
    """
    return data.decode(codec_of(data), errors="replace").replace("\r\n", "\n").replace("\r", "\n")


def write_atomically(path: Path, data: bytes | list[bytes], *, is_new: bool = False) -> None:
    """Write a file in one step, creating its folder, so that no reader ever sees half of it.

    Any hard link to the old file keeps the old content. With `is_new`, raise FileExistsError instead of
    replacing a file, as when another process has taken the name.
    """
    temporary = path.with_name(f".{os.urandom(16).hex()}.tmp")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with temporary.open("wb") as file:
            file.writelines([data] if isinstance(data, bytes) else data)
        if not (is_new and _try_hard_link(temporary, path)):
            patiently(temporary.replace, path)
            return
    except BaseException:
        with contextlib.suppress(OSError):
            temporary.unlink()
        raise
    delete_file(temporary)


def _try_hard_link(source: Path, path: Path) -> bool:
    """Link `path` to `source`, which fails if `path` exists. Return False if there are no hard links here."""
    try:
        os.link(source, path)
    except OSError:
        if path.exists():
            raise FileExistsError(path) from None
        return False
    return True


def relative_to(path: Path, base: Path) -> str:
    """Return `path` relative to `base` with forward slashes, or whole if it is on another drive."""
    try:
        return Path(os.path.relpath(path, base)).as_posix()
    except ValueError:
        return path.as_posix()


def display_path(path: Path) -> str:
    """Return a path for a message: relative to the working folder if it lies inside, and else whole."""
    relative = relative_to(path, Path.cwd())
    return str(path) if relative.startswith("..") else relative


def path_of(url: str) -> Path | None:
    """Return the path that a `file:` URL stands for, or None for any other URL."""
    if not url.startswith("file:"):
        return None
    from urllib.request import url2pathname  # Slow to import, and few runs meet a `file:` URL.

    parts = urlsplit(url)
    host = f"//{parts.netloc}" if parts.netloc not in ("", "localhost") else ""
    return Path(url2pathname(host + parts.path))


@cache
def shipped(name: str) -> Path:
    """Return the `matrices` or `lockfiles` folder, from inside the package or from the top of a checkout."""
    package = Path(__file__).resolve().parent
    installed = package / "data" / name
    return installed if installed.is_dir() else package.parent.parent / name


def cache_dir() -> Path:
    """Return lora-env's cache folder: LORA_ENV_CACHE_DIR, or else the system's usual place."""
    if chosen := os.environ.get("LORA_ENV_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    import platformdirs  # Not needed when the folder is named.

    return platformdirs.user_cache_path("lora-env", appauthor=False)

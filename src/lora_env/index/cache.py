"""The cache on disk for index pages, metadata and other small answers.

Each entry is a file. Its first line, the head, starts with a checksum, and any body follows that line. A
damaged or unwritable entry is never an error: it only costs another request.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from lora_env.files import write_atomically

_LONGEST_HEAD = 64 << 20
_CHECKSUM_SIZE = 9

ReadSlice = Callable[[int, int], bytes]
"""A function that returns the part of a body that has the given start and size."""


class Cache:
    """The entries under `root`, with a folder for each kind of entry and a file for each key."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def get(self, kind: str, key: str) -> Any:
        """Return the value that `put` stored, or None if the entry is missing or damaged."""
        entry = self.get_bytes(kind, key)
        return json.loads(entry[0]) if entry else None

    def put(self, kind: str, key: str, value: object) -> None:
        """Store a value as JSON."""
        self.put_bytes(kind, key, json.dumps(value, separators=(",", ":")).encode())

    def get_bytes(self, kind: str, key: str) -> tuple[bytes, ReadSlice] | None:
        """Return an entry's head and a reader of its body, or None if the entry is missing or damaged.

        The checksum covers only the head, so the caller has to check what it reads of the body.
        """
        path = self._path(kind, key)
        try:
            with path.open("rb") as file:
                line = file.readline(_LONGEST_HEAD)
        except OSError:
            return None
        checksum, head = line[:_CHECKSUM_SIZE], line[_CHECKSUM_SIZE:-1]
        return (head, partial(_read_slice, path, len(line))) if checksum == _checksum(head) else None

    def put_bytes(self, kind: str, key: str, head: bytes, body: Sequence[bytes] = ()) -> ReadSlice | None:
        """Store an entry. Return a reader of its body, or None if the entry cannot be written."""
        path, line = self._path(kind, key), _checksum(head) + head + b"\n"
        try:
            write_atomically(path, [line, *body])
        except OSError:
            return None
        return partial(_read_slice, path, len(line))

    def _path(self, kind: str, key: str) -> Path:
        return self.root.joinpath(kind, hashlib.sha256(key.encode()).hexdigest()[:40])


def is_entry(path: Path) -> bool:
    """Return whether a file is an entry of a cache, which the checksum of its head shows."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        line = file.readline(_LONGEST_HEAD)
        return line[:_CHECKSUM_SIZE] == _checksum(line[_CHECKSUM_SIZE:-1])
    return False


def _checksum(data: bytes) -> bytes:
    return b"%08x " % zlib.crc32(data)


def _read_slice(path: Path, body_start: int, start: int, size: int) -> bytes:
    with contextlib.suppress(OSError), path.open("rb") as file:
        file.seek(body_start + start)
        return file.read(size)
    return b""

"""Small answers kept on disk. A damaged or unwritable entry only costs another request."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from lora_env.files import write_atomically

_LONGEST_HEAD = 64 << 20
_BUFFER = 16 << 10


class Cache:
    def __init__(self, root: Path) -> None:
        self.root = root

    def _path(self, kind: str, key: str) -> str:
        """As text, since joining a Path takes longer than reading the file."""
        return f"{self.root}{os.sep}{kind}{os.sep}{hashlib.sha256(key.encode()).hexdigest()[:40]}"

    def has(self, kind: str) -> bool:
        return os.path.isdir(self.root / kind)  # Path.is_dir raises if it may not look

    def head(self, kind: str, key: str) -> tuple[bytes, Callable[[int, int], bytes]] | None:
        """An entry's first line, and a way to read parts of the rest, which has no checksum here."""
        path = self._path(kind, key)
        try:
            with open(path, "rb", buffering=_BUFFER) as file:
                line = file.readline(_LONGEST_HEAD)
        except OSError:
            return None
        head = line[9:-1]
        return (head, partial(_part, path, len(line))) if line[:9] == _checksum(head) else None

    def put_bytes(
        self, kind: str, key: str, head: bytes, rest: Sequence[bytes] = ()
    ) -> Callable[[int, int], bytes] | None:
        """None if it cannot be written."""
        path, line = self._path(kind, key), b"%b%b\n" % (_checksum(head), head)
        try:
            write_atomically(Path(path), [line, *rest])
        except OSError:
            return None
        return partial(_part, path, len(line))

    def get(self, kind: str, key: str) -> Any:
        found = self.head(kind, key)
        return json.loads(found[0]) if found else None

    def put(self, kind: str, key: str, value: object) -> None:
        self.put_bytes(kind, key, json.dumps(value, separators=(",", ":")).encode())


def _checksum(data: bytes) -> bytes:
    return b"%08x " % zlib.crc32(data)


def _part(path: str, skipped: int, start: int, size: int) -> bytes:
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        file.seek(skipped + start)
        return file.read(size)
    return b""

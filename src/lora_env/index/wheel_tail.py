"""A remote wheel's METADATA, found from the end of its directory.

zipfile would fetch and parse the whole directory, which for torch is 12,000 entries. Wheels keep their
`.dist-info` last, so its entry is nearly always in the first range that is read.
"""

from __future__ import annotations

import re
import struct
import zlib
from typing import IO

from lora_env.distributions.metadata import LARGEST_METADATA

_ENTRY = struct.Struct("<4s6xH4xIIIHHH8xI")
_LOCAL = struct.Struct("<4s22xHH")
_NAME = re.compile(rb"[\w.+!-]+\.dist-info/METADATA")


def metadata_from_tail(wheel: IO[bytes], tail_size: int) -> bytes | None:
    """None if anything is unusual, which leaves it to zipfile."""
    wheel.seek(max(0, wheel.seek(0, 2) - tail_size))
    tail = wheel.read(tail_size)
    at = len(tail)
    while (at := tail.rfind(b"PK\1\2", 0, at)) >= 0 and at + _ENTRY.size <= len(tail):
        _, method, crc, packed, size, length, _, _, offset = _ENTRY.unpack_from(tail, at)
        if not _NAME.fullmatch(tail, at + _ENTRY.size, at + _ENTRY.size + length):
            continue
        if method not in (0, 8) or not 0 < max(packed, size) <= LARGEST_METADATA or offset == 0xFFFFFFFF:
            return None
        try:
            wheel.seek(offset)
            mark, *lengths = _LOCAL.unpack(wheel.read(_LOCAL.size))
            wheel.seek(offset + _LOCAL.size + sum(lengths))
            data = wheel.read(packed)
            data = zlib.decompressobj(-15).decompress(data, size + 1) if method else data
        except (struct.error, zlib.error):
            return None
        return data if mark == b"PK\3\4" and zlib.crc32(data) == crc else None
    return None

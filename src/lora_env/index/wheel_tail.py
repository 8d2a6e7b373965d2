"""A quick way to a remote wheel's METADATA, through the end of the wheel's zip directory.

zipfile would fetch and parse the whole directory, which for torch has 12,000 entries. Wheels keep their
`.dist-info` last, so the entry for METADATA is nearly always in the first range that is read.
"""

from __future__ import annotations

import re
import struct
import zlib
from typing import IO

from lora_env.distributions.metadata import LARGEST_METADATA

_DIRECTORY_ENTRY = struct.Struct("<4s6xH4xIIIHHH8xI")
"""Signature, method, CRC, packed size, size, the lengths of name, extra field and comment, and offset."""
_LOCAL_HEADER = struct.Struct("<4s22xHH")
"""Signature, and the lengths of the name and the extra field."""
_STORED_OR_DEFLATED = (0, 8)
_ZIP64_OFFSET = 0xFFFFFFFF
_METADATA_NAME = re.compile(rb"[\w.+!-]+\.dist-info/METADATA")


def metadata_from_tail(wheel: IO[bytes], tail_size: int) -> bytes | None:
    """Return METADATA if the last `tail_size` bytes list it in the usual way.

    Return None if anything is unusual, and the caller then uses zipfile.
    """
    wheel.seek(max(0, wheel.seek(0, 2) - tail_size))
    tail = wheel.read(tail_size)
    position = max(0, len(tail) - _DIRECTORY_ENTRY.size)
    while (position := tail.rfind(b"PK\1\2", 0, position)) >= 0:
        _, method, crc, packed_size, size, name_size, _, _, offset = _DIRECTORY_ENTRY.unpack_from(
            tail, position
        )
        if not _METADATA_NAME.fullmatch(
            tail, position + _DIRECTORY_ENTRY.size, position + _DIRECTORY_ENTRY.size + name_size
        ):
            continue
        is_usual = method in _STORED_OR_DEFLATED and offset != _ZIP64_OFFSET
        if not (is_usual and 0 < max(packed_size, size) <= LARGEST_METADATA):
            return None
        try:
            wheel.seek(offset)
            signature, *lengths = _LOCAL_HEADER.unpack(wheel.read(_LOCAL_HEADER.size))
            wheel.seek(offset + _LOCAL_HEADER.size + sum(lengths))
            data = wheel.read(packed_size)
            data = zlib.decompressobj(-15).decompress(data, size + 1) if method else data
        except (struct.error, zlib.error):
            return None
        return data if signature == b"PK\3\4" and zlib.crc32(data) == crc else None
    return None

"""Finding the GPU architectures that a compiled library holds code for."""

from __future__ import annotations

import re
import struct
import sys
import zlib
from collections.abc import Iterator

_MAGIC = b"\x50\xed\x55\xba"
_HEADER = struct.Struct("<IHHQ")  # magic, version, header size, size of the entries
_ENTRY = struct.Struct("<HHIQ12xI")  # kind, version, header size, payload size, architecture
_KINDS = {1: "compute", 2: "sm"}
# A compressed offload bundle starts with this magic, its format and its method (0 is zlib, 1 is zstd).
_COMPRESSED_BUNDLE = re.compile(rb"CCOB([\x02\x03])\x00([\x00\x01])\x00")
_BUNDLE_HEADER_SIZES = {2: 24, 3: 32}
_BUNDLE_TABLE_SIZE = 8192
"""A bundle names its targets in a table at its start, so no more than this is unpacked."""
_LARGEST_BLOCK = 1 << 18


def cuda_architectures(library: bytes) -> set[str]:
    """Return `sm_XX` for each cubin and `compute_XX` for each PTX in the library's fat binaries."""
    architectures = set()
    start = library.find(_MAGIC)
    while 0 <= start <= len(library) - _HEADER.size:
        _, version, header, size = _HEADER.unpack_from(library, start)
        position, end = start + header, start + header + size
        if version == 1 and header == _HEADER.size and end <= len(library):
            while position + _ENTRY.size <= end:
                kind, _, entry_header, payload, architecture = _ENTRY.unpack_from(library, position)
                if entry_header < _ENTRY.size:
                    break
                if kind in _KINDS:
                    architectures.add(f"{_KINDS[kind]}_{architecture}")
                position += entry_header + payload
        start = library.find(_MAGIC, start + len(_MAGIC))
    return architectures


def rocm_architectures(library: bytes) -> set[str]:
    """Return the `gfx` names of the code objects in a library, compressed ones included."""
    return {
        name.decode()
        for part in [*_bundle_tables(library)] or [library]  # Packed bytes can spell a false name.
        for name in re.findall(rb"hipv?4?-amdgcn-amd-amdhsa--(gfx[0-9a-f]+)", part)
    }


def _bundle_tables(library: bytes) -> Iterator[bytes]:
    """Yield the start of each compressed bundle, unpacked. Raise `ValueError` if one is damaged."""
    for header in _COMPRESSED_BUNDLE.finditer(library):
        # It is imported here, since only a ROCm library needs it.
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd

        start = header.start() + _BUNDLE_HEADER_SIZES[header[1][0]]
        decompressor = zstd.ZstdDecompressor() if header[2][0] else zlib.decompressobj()
        try:
            yield decompressor.decompress(library[start : start + _LARGEST_BLOCK], _BUNDLE_TABLE_SIZE)
        except (zlib.error, zstd.ZstdError) as error:
            raise ValueError(f"a bundle of ROCm kernels cannot be unpacked ({error})") from None


def in_order(architectures: set[str]) -> str:
    """Return architectures as the matrix writes them: separated by spaces, oldest first, and PTX last."""

    def key(name: str) -> tuple[bool, int, str]:
        digits = re.sub(r"[af]$", "", name.rpartition("_")[2])
        return name.startswith("compute"), len(digits), digits

    return " ".join(sorted(sorted(architectures), key=key))

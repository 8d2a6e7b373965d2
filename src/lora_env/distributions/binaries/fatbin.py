"""Finding the GPU architectures that a compiled library holds code for."""

from __future__ import annotations

import re
import struct

_MAGIC = b"\x50\xed\x55\xba"
_HEADER = struct.Struct("<IHHQ")  # magic, version, header size, size of the entries
_ENTRY = struct.Struct("<HHIQ12xI")  # kind, version, header size, payload size, architecture
_KINDS = {1: "compute", 2: "sm"}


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
    """Return the `gfx` names in a library, or none if its code objects are compressed, which hides them."""
    return {name.decode() for name in re.findall(rb"hipv?4?-amdgcn-amd-amdhsa--(gfx[0-9a-f]+)", library)}


def in_order(architectures: set[str]) -> str:
    """Return architectures as the matrix writes them: separated by spaces, oldest first, and PTX last."""

    def key(name: str) -> tuple[bool, int, str]:
        digits = re.sub(r"[af]$", "", name.rpartition("_")[2])
        return name.startswith("compute"), len(digits), digits

    return " ".join(sorted(sorted(architectures), key=key))

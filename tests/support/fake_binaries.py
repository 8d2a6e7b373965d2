"""The smallest ELF and PE libraries that name what they need and what they offer."""

import struct


def elf(needs=(), imports=(), exports=()):
    strings, offsets = b"\0.dynstr\0", {}
    for name in (*needs, *imports, *exports):
        offsets[name] = len(strings)
        strings += name.encode() + b"\0"
    symbols = bytes(24) + b"".join(
        struct.pack("<IBBHQQ", offsets[name], 0x12, 0, int(name in exports), 0, 0)
        for name in (*imports, *exports)
    )
    at_strings = 64 + 56
    at_symbols = at_strings + len(strings)
    at_dynamic = at_symbols + len(symbols)
    dynamic = b"".join(struct.pack("<qQ", 1, offsets[name]) for name in needs) + bytes(16)
    header = b"\x7fELF\2\1\1" + bytes(9)
    header += struct.pack(
        "<HHIQQQIHHHHHH", 3, 62, 1, 0, 64, at_dynamic + len(dynamic), 0, 64, 56, 1, 64, 4, 1
    )
    segment = struct.pack("<IIQQQQQQ", 2, 4, at_dynamic, 0, 0, len(dynamic), len(dynamic), 8)
    sections = bytes(64) + b"".join(
        struct.pack("<IIQQQQIIQQ", name, kind, 0, 0, at, len(data), link, 0, 1, size)
        for name, kind, at, data, link, size in (
            (1, 3, at_strings, strings, 0, 0),
            (0, 11, at_symbols, symbols, 1, 24),
            (0, 6, at_dynamic, dynamic, 1, 16),
        )
    )
    return header + segment + strings + symbols + dynamic + sections


def pe(imports=None, exports=()):
    """`imports` has the symbols by library."""
    base, imports = 0x1000, imports or {}
    table_size = 20 * (len(imports) + 1)
    body, descriptors = bytearray(table_size), b""

    def place(data):
        body.extend(bytes(-len(body) % 8))
        body.extend(data)
        return base + len(body) - len(data)

    for library, symbols in imports.items():
        names = [place(b"\0\0" + symbol.encode() + b"\0") for symbol in symbols]
        thunks = struct.pack(f"<{len(names) + 1}Q", *names, 0)
        descriptors += struct.pack("<5I", place(thunks), 0, 0, place(library.encode() + b"\0"), place(thunks))
    body[: len(descriptors)] = descriptors
    offered = bytes(40) + b"".join(name.encode() + b"\0" for name in exports)
    directories = struct.pack("<4I", place(offered), len(offered), base, table_size) + bytes(14 * 8)
    body.extend(bytes(-len(body) % 512))
    optional = struct.pack("<HBB5IQ2I6H", 0x20B, 0, 0, 0, 0, 0, 0, 0, 1 << 32, 0x1000, 512, 6, 0, 0, 0, 6, 0)
    optional += struct.pack("<4I2H4Q2I", 0, 0x10000, 512, 0, 3, 0, 0, 0, 0, 0, 0, 16) + directories
    header = b"MZ" + bytes(58) + struct.pack("<I", 64) + b"PE\0\0"
    header += struct.pack("<HHIIIHH", 0x8664, 1, 0, 0, 0, len(optional), 0x2022) + optional
    header += struct.pack("<8s6I2HI", b".rdata", len(body), base, len(body), 512, 0, 0, 0, 0, 0x40000040)
    return header.ljust(512, b"\0") + bytes(body)

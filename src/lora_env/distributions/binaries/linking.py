"""Reading which libraries and symbols an ELF or PE file needs, and which symbols it offers."""

from __future__ import annotations

import contextlib
import re
import struct
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from lora_env.values import Struct

# Mangled C++ names in torch's namespaces, with any vtable or type-info prefix, and its C interface.
_TORCH_SYMBOL = re.compile(r"_Z(T[VISHW]|GV)?N?K?[RO]?(3c10|2at|5torch|6caffe2)|aoti_torch_|torch_")
_ELF_HEADER = struct.Struct(
    "<6s34xQ10xHH"
)  # magic with class and byte order; offset, size and count of sections
_SECTION = struct.Struct("<4xI16xQQI20x")  # type, offset, size, linked section
_DYNSYM = 11
_SHARED_LIBRARY = re.compile(r".*\.(pyd|dll|so(\.[\d.]+)?)", re.IGNORECASE)


def is_shared_library(name: str) -> bool:
    """Return whether a file's name is that of a Linux or Windows shared library or extension module."""
    return _SHARED_LIBRARY.fullmatch(name) is not None


class Binary(Struct, frozen=True, dict=True):
    """A shared library on disk. One that cannot be parsed is taken to need nothing and to offer nothing."""

    path: Path

    @cached_property
    def _is_pe(self) -> bool:
        return self.path.suffix.lower() in (".pyd", ".dll")

    @contextlib.contextmanager
    def _parse(self) -> Iterator[Any]:
        if self._is_pe:
            import pefile  # Slow to import.

            with pefile.PE(str(self.path), fast_load=True) as parsed:
                yield parsed
        else:
            from elftools.elf.elffile import ELFFile  # Slow to import.

            with self.path.open("rb") as stream:
                yield ELFFile(stream)

    @cached_property
    def _pe_imports(self) -> dict[str, list[str]]:
        """The symbols that a PE file imports, by the lower-case name of their library."""
        import pefile  # Slow to import.

        pefile.MAX_IMPORT_NAME_LENGTH = 1 << 16  # The default is 512, and torch has longer names.
        # Both parsers raise many kinds of error on a damaged file.
        with contextlib.suppress(Exception), self._parse() as parsed:
            parsed.parse_data_directories([pefile.DIRECTORY_ENTRY["IMAGE_DIRECTORY_ENTRY_IMPORT"]])
            return {
                entry.dll.decode().lower(): [symbol.name.decode() for symbol in entry.imports if symbol.name]
                for entry in getattr(parsed, "DIRECTORY_ENTRY_IMPORT", ())
            }
        return {}

    @cached_property
    def _dynamic_strings(self) -> bytes | None:
        """The dynamic string table of a 64-bit little-endian ELF file, or None for any other file.

        This goes around elftools, which takes 7 ms to open each of an environment's hundreds of files.
        """
        with (
            contextlib.suppress(OSError, OverflowError, ValueError, struct.error, IndexError),
            self.path.open("rb") as file,
        ):
            magic, start, size, count = _ELF_HEADER.unpack(file.read(_ELF_HEADER.size))
            if magic == b"\x7fELF\2\1" and size == _SECTION.size:
                file.seek(start)
                sections = list(_SECTION.iter_unpack(file.read(size * count)))
                _, start, size, _ = sections[next((s[3] for s in sections if s[0] == _DYNSYM), count)]
                file.seek(start)
                return file.read(min(size, 1 << 28))
        return None

    @property
    def may_need(self) -> list[str]:
        """A quick superset of those `libraries` that are named like `libX.so`, for ruling a file out."""
        if self._is_pe or self._dynamic_strings is None:
            return self.libraries
        return [
            name.decode() for name in re.findall(rb"lib[\w.+-]{1,80}\.so[\d.]*(?=\0)", self._dynamic_strings)
        ]

    @cached_property
    def libraries(self) -> list[str]:
        """The names of the libraries that this file links to."""
        if self._is_pe:
            return list(self._pe_imports)
        with contextlib.suppress(Exception), self._parse() as parsed:
            segments = parsed.iter_segments("PT_DYNAMIC")
            return [tag.needed for segment in segments for tag in segment.iter_tags("DT_NEEDED")]
        return []

    def torch_symbols(self, torch_libraries: list[str]) -> list[str]:
        """Return the symbols that this file needs from torch.

        A PE file says which library each symbol comes from. ELF does not, so its symbols are recognised by
        name.
        """
        if self._is_pe:
            return [symbol for library in torch_libraries for symbol in self._pe_imports.get(library, ())]
        return [name for name, defined in self._elf_symbols if not defined]

    def own_torch_symbols(self) -> list[str]:
        """Return the symbols in torch's namespaces that an ELF file itself defines."""
        return [] if self._is_pe else [name for name, defined in self._elf_symbols if defined]

    def defines(self, symbol: str) -> bool:
        """Return whether this is an ELF file that itself defines one of torch's symbols."""
        return not self._is_pe and (symbol, True) in self._elf_symbols

    @cached_property
    def _elf_symbols(self) -> dict[tuple[str, bool], None]:
        """An ordered set of the file's torch symbols, each with whether the file defines it.

        Weak undefined symbols are left out, since the file loads without them.
        """
        with contextlib.suppress(Exception), self._parse() as parsed:
            return dict.fromkeys(
                (symbol.name, defined)
                for table in parsed.iter_sections("SHT_DYNSYM")
                for symbol in table.iter_symbols()
                if _TORCH_SYMBOL.match(symbol.name)
                and (
                    (defined := symbol["st_shndx"] != "SHN_UNDEF") or symbol["st_info"]["bind"] != "STB_WEAK"
                )
            )
        return {}

    def names(self) -> bytes:
        """Return a block of bytes that holds the names of the file's symbols, each ending in NUL.

        Searching the block takes one read, whereas parsing torch's 100,000 symbols takes seconds.
        """
        if not self._is_pe and self._dynamic_strings:
            return self._dynamic_strings
        with contextlib.suppress(Exception), self._parse() as parsed:
            if self._is_pe:
                exports = parsed.OPTIONAL_HEADER.DATA_DIRECTORY[0]
                return bytes(parsed.get_data(exports.VirtualAddress, exports.Size)) if exports.Size else b""
            return bytes(parsed.get_section_by_name(".dynstr").data())
        return b""

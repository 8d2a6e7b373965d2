"""The quick reading of an ELF file's strings agrees with elftools."""

import io
from pathlib import Path

import msgspec._core
import pytest
from elftools.elf.elffile import ELFFile

from lora_env.distributions.binaries.linking import Binary
from support.fake_binaries import elf

LIBRARIES = {
    "made up": elf(needs=["libtorch_cpu.so", "libcudart.so.12"], imports=["_ZN2at3addEv"], exports=["f"]),
    "compiled": Path(msgspec._core.__file__).read_bytes(),
}


@pytest.mark.parametrize("kind", LIBRARIES)
def test_names_and_libraries_are_those_that_elftools_reads(kind, tmp_path):
    data = LIBRARIES[kind]
    if not data.startswith(b"\x7fELF"):
        pytest.skip("extension modules are not ELF files on this system")
    (tmp_path / "library.so").write_bytes(data)
    binary = Binary(tmp_path / "library.so")
    assert binary.names() == ELFFile(io.BytesIO(data)).get_section_by_name(".dynstr").data()
    assert set(binary.may_need) >= {name for name in binary.libraries if name.startswith("lib")} != set()


def test_a_file_that_is_cut_short_needs_and_offers_nothing(tmp_path):
    (tmp_path / "library.so").write_bytes(LIBRARIES["made up"][:70])
    binary = Binary(tmp_path / "library.so")
    assert (binary.may_need, binary.names()) == ([], b"")

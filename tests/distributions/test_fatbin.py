"""Reading the GPU architectures out of ROCm libraries, whose code objects are compressed."""

import struct
import sys
import zlib

import pytest

from lora_env.distributions.binaries.fatbin import rocm_architectures

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

TABLE = b"__CLANG_OFFLOAD_BUNDLE__\0hipv4-amdgcn-amd-amdhsa--gfx90a\0hipv4-amdgcn-amd-amdhsa--gfx1100\0"


def library(version, method, stream):
    header = (b"CCOB" + struct.pack("<HH", version, method)).ljust({2: 24, 3: 32}[version], b"\1")
    return b"\x7fELF and more" + header + stream + b"the rest of the library"


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(("method", "compress"), [(0, zlib.compress), (1, zstd.compress)])
def test_a_compressed_bundle_names_its_targets(version, method, compress):
    stream = compress(TABLE + bytes(1_000_000))
    assert rocm_architectures(library(version, method, stream)) == {"gfx90a", "gfx1100"}


def test_a_damaged_bundle_is_not_taken_for_one_without_targets():
    with pytest.raises(ValueError, match="cannot be unpacked"):
        rocm_architectures(library(3, 1, b"not zstd at all"))

"""The quick way to a wheel's METADATA gives what zipfile gives, or leaves the work to zipfile."""

import io
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lora_env.distributions.metadata import wheel_metadata_text
from lora_env.index.wheel_tail import metadata_from_tail

METADATA = "a-1.0.dist-info/METADATA"
DECOYS = ["a/METADATA", "a/_vendor/b-2.dist-info/METADATA", f"{METADATA}.orig", "a/PK\1\2.py", "a/ü.py"]
TEXT = b"Metadata-Version: 2.1\nName: a\nVersion: 1.0\n"


def wheel_of(names, method=zipfile.ZIP_DEFLATED, zip64=False, comment=b""):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as wheel:
        wheel.comment = comment
        for name in names:
            with wheel.open(name, "w", force_zip64=zip64) as member:
                member.write(TEXT if name == METADATA else b"Name: decoy\n")
    return buffer


@settings(max_examples=60, deadline=None)
@given(
    names=st.permutations([METADATA, *DECOYS]),
    method=st.sampled_from([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]),
    zip64=st.booleans(),
    comment=st.sampled_from([b"", b"built by someone"]),
)
def test_a_usual_wheel_gives_what_zipfile_reads(names, method, zip64, comment):
    wheel = wheel_of(names, method, zip64, comment)
    assert metadata_from_tail(wheel, 4096) == wheel_metadata_text(zipfile.ZipFile(wheel)).encode() == TEXT


@pytest.mark.parametrize(
    "wheel",
    [
        wheel_of([METADATA, *(f"a/{number}.py" for number in range(100))]),
        wheel_of([METADATA], zipfile.ZIP_BZIP2),
        io.BytesIO(b"a prefix shifts every offset" + wheel_of([METADATA]).getvalue()),
    ],
    ids=["listed early", "bzip2", "prefixed"],
)
def test_an_unusual_wheel_is_left_to_zipfile(wheel):
    assert metadata_from_tail(wheel, 1024) is None
    assert wheel_metadata_text(zipfile.ZipFile(wheel)).encode() == TEXT


def test_no_damaged_byte_gives_other_metadata():
    data = wheel_of([METADATA]).getvalue()
    damaged = (data[:at] + bytes([data[at] ^ 0x55]) + data[at + 1 :] for at in range(len(data)))
    assert {metadata_from_tail(io.BytesIO(wheel), 1024) for wheel in damaged} == {TEXT, None}

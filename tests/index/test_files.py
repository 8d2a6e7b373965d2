"""Turning bytes into text, and writing files in one step."""

import codecs

import pytest

from lora_env.files import codec_of, decode, write_atomically

TEXT = "torch  # für\r\nnumpy\r"


@pytest.mark.parametrize("codec", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_picks_the_codec_and_is_dropped(codec):
    data = f"\ufeff{TEXT}".encode(codec)
    assert decode(data) == "torch  # für\nnumpy\n"
    decoder = codecs.getincrementaldecoder(codec_of(data[:4]))()
    assert "".join(decoder.decode(bytes([byte])) for byte in data) == TEXT


def test_without_a_mark_the_codec_is_utf_8_and_nothing_is_guessed():
    assert decode("für".encode()) == "für"
    assert decode("für".encode("cp1252")) == "f\ufffdr"
    assert decode("ab".encode("utf-16-le")) == "a\0b\0"


def test_an_atomic_write_makes_folders_and_can_refuse_to_replace(tmp_path):
    path = tmp_path / "new/file"
    write_atomically(path, b"first", is_new=True)
    with pytest.raises(FileExistsError):
        write_atomically(path, b"second", is_new=True)
    assert path.read_bytes() == b"first"
    write_atomically(path, [b"thi", b"rd"])
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"third"]

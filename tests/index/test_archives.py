"""The one unpacker: what it writes, and which archives it refuses."""

import gzip
import io
import os
import stat
import tarfile
import zipfile

import pytest

from lora_env import archives
from lora_env.archives import ArchiveError, Limits, safe_members, unpack

SMALL = Limits(size=100_000, members=20)


def zipped(files, mode=0o644, method=zipfile.ZIP_DEFLATED):
    """Return a zip of `files`, in which bytes are a file's content and text is a link's target."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (mode | (stat.S_IFLNK if isinstance(content, str) else stat.S_IFREG)) << 16
            archive.writestr(entry, content, method)
    return io.BytesIO(buffer.getvalue())


def tarred(files, mode=0o644, compression="gz", link_type=tarfile.SYMTYPE):
    """Return a tar of `files`, in which bytes are a file's content and text is a link's target."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            if isinstance(content, str):
                entry.type, entry.linkname, content = link_type, content, b""
            entry.size, entry.mode, entry.mtime = len(content), mode, 10**9
            archive.addfile(entry, io.BytesIO(content))
    return io.BytesIO(buffer.getvalue())


def files_in(folder):
    assert not any(path.is_symlink() for path in folder.rglob("*"))
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


both_formats = pytest.mark.parametrize("pack", [zipped, tarred])


@both_formats
def test_the_only_top_folder_is_returned(pack, tmp_path):
    (tmp_path / "archive").write_bytes(pack({"./a-1/x.py": b"x", "a-1\\sub\\y.py": b"y"}).getvalue())
    top = unpack(tmp_path / "archive", tmp_path / "one")
    assert (top, files_in(top)) == (tmp_path / "one/a-1", {"x.py": b"x", "sub/y.py": b"y"})
    assert unpack(pack({"a/x": b"", "b": b""}), tmp_path / "two") == tmp_path / "two"


@pytest.mark.parametrize("compression", ["", "gz", "bz2", "xz"])
def test_the_format_is_told_from_the_content(compression):
    archive = tarred({"PKG-INFO": b"text"}, compression=compression)
    assert [(member.name, member.read()) for member in safe_members(archive, SMALL)] == [
        ("PKG-INFO", b"text")
    ]


@both_formats
@pytest.mark.parametrize(
    "name", ["../x", "a/../../x", "a\\..\\..\\x", "/x", "\\x", "\\\\host\\share\\x", "C:/x", "a/C:x", ".. /x"]
)
def test_a_path_that_leads_outside_is_refused_before_anything_is_written(pack, name, tmp_path):
    with pytest.raises(ArchiveError, match="unsafe path"):
        unpack(pack({"fine": b"", name: b""}), tmp_path / "deep/into")
    assert files_in(tmp_path) == {}


@pytest.mark.parametrize("name", ["a/NUL", "aux.c", "com1 .txt", "file:stream"])
def test_devices_and_streams_are_refused_only_on_windows(name, monkeypatch):
    monkeypatch.setattr(archives, "_IS_WINDOWS", False)
    assert [member.name for member in safe_members(tarred({name: b""}), SMALL)] == [name]
    monkeypatch.setattr(archives, "_IS_WINDOWS", True)
    with pytest.raises(ArchiveError, match="unsafe path"):
        list(safe_members(tarred({name: b""}), SMALL))


@both_formats
def test_a_link_inside_the_archive_becomes_a_copy(pack, tmp_path):
    links = {"ops/src": "../src", "chain": "src/b", "src/b": "a"}
    unpack(pack({**links, "src/a": b"a"}), tmp_path)
    assert files_in(tmp_path) == dict.fromkeys(["src/a", "src/b", "chain", "ops/src/a", "ops/src/b"], b"a")


def test_a_hard_link_becomes_a_copy(tmp_path):
    unpack(tarred({"p/a": b"a", "p/b": "p/a", "p/c": "../a"}, link_type=tarfile.LNKTYPE), tmp_path)
    assert files_in(tmp_path) == {"p/a": b"a", "p/b": b"a"}


@both_formats
def test_any_other_link_is_left_out_and_never_written_through(pack, tmp_path):
    (tmp_path / "private").write_bytes(b"mine")
    outside = {"up": "..", "steal": "../private", "whole": str(tmp_path / "private"), "drive": "C:\\x"}
    useless = {"loop": "loop", "dangling": "nothing", "up/self": ".", "top": "."}
    unpack(pack({**outside, **useless, "up/private": b"theirs"}), tmp_path / "into")
    assert files_in(tmp_path) == {"private": b"mine", "into/up/private": b"theirs"}


def test_a_folder_that_is_in_use_is_refused_since_it_could_hold_links(tmp_path):
    (tmp_path / "a").mkdir()
    with pytest.raises(FileExistsError):
        unpack(tarred({"a/x": b""}), tmp_path)


@both_formats
@pytest.mark.skipif(os.name == "nt", reason="Windows has no modes")
def test_only_the_executable_bit_of_a_mode_is_kept(pack, tmp_path):
    for mode, expected in ((0o4500, 0o700), (0o000, 0o600)):
        folder = unpack(pack({"run": b""}, mode), tmp_path / str(mode))
        assert (folder / "run").stat().st_mode & 0o7700 == expected


def test_a_tar_keeps_its_times(tmp_path):
    assert (unpack(tarred({"configure": b""}), tmp_path) / "configure").stat().st_mtime == 10**9


@both_formats
@pytest.mark.parametrize(
    "files",
    [
        {"a": bytes(60_000), "b": bytes(60_000)},
        {str(number): b"" for number in range(21)},
        {"a": bytes(40_000), "b": "a", "c": "a"},
    ],
    ids=["size", "members", "copies"],
)
def test_the_limits_hold(pack, files, tmp_path):
    with pytest.raises(ArchiveError, match="holds more than 100 kB or 20 files"):
        unpack(pack(files), tmp_path, SMALL)
    assert sum(map(len, files_in(tmp_path).values())) <= SMALL.size


@pytest.mark.parametrize("kind", [tarfile.REGTYPE, tarfile.XHDTYPE, tarfile.GNUTYPE_LONGNAME])
def test_a_header_that_claims_too_much_is_refused_unread(kind):
    header = tarfile.TarInfo("huge")
    header.type, header.size = kind, 10**9
    with pytest.raises(ArchiveError, match="holds more than"):
        list(safe_members(io.BytesIO(gzip.compress(header.tobuf())), SMALL))


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "damaged"),
        (b"<html>Sign in</html>", "not a zip or tar"),
        (tarred({"a": bytes(range(256)) * 9}).getvalue()[:-150], "damaged"),
        (zipped({"a": b"text"}).getvalue()[:-9], "damaged"),
        (zipped({"a": b"text"}, method=zipfile.ZIP_STORED).getvalue().replace(b"text", b"test"), "damaged"),
        (zipped({"a": b"text"}, method=zipfile.ZIP_BZIP2).getvalue(), "unusual way"),
        (tarred({"a": b"", "a/b": b""}).getvalue(), "both a file and a folder"),
    ],
    ids=["empty", "page", "short tar", "short zip", "checksum", "bzip2", "clash"],
)
def test_an_unreadable_archive_is_explained(data, reason, tmp_path):
    with pytest.raises(ArchiveError, match=reason):
        unpack(io.BytesIO(data), tmp_path)

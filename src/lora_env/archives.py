"""Reading and unpacking zip and tar archives that come from strangers.

Every member is checked before the first is handed out, so a refused archive leaves nothing behind. No link
is ever created, so nothing can be written through a link, and the result is the same on every system.
"""

from __future__ import annotations

import contextlib
import errno
import importlib
import os
import posixpath
import re
import shutil
import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Literal, NamedTuple, cast

from lora_env.text import size_in_words
from lora_env.values import Struct

_IS_WINDOWS = os.name == "nt"
_CHUNK_SIZE = 1 << 20
_LONGEST_LINK = 4096
_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
_ZIP_ENCRYPTION_FLAGS = 0x61
_DECOMPRESSORS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "lzma"}
"""The module that reads each compressed form of tar, by the first bytes of the file."""
_ESCAPING_NAME = re.compile(r"[. ]+|[A-Za-z]:.*|.*\0.*", re.DOTALL)
"""A parent folder (Windows ignores trailing dots and spaces), a drive, or a name with a NUL in it."""
_SPECIAL_ON_WINDOWS = re.compile(
    r".*:.*|(con|prn|aux|nul|com\d|lpt\d|conin\$|conout\$) *(\..*)?", re.I | re.S
)
"""An alternate data stream or a device. Other systems take both for ordinary file names."""


class ArchiveError(Exception):
    """An archive is damaged, too large or unsafe. The message is a clause such as "it holds ..."."""


class Limits(NamedTuple):
    """The most that an archive may unpack to: its size in bytes, and its number of members."""

    size: int
    members: int

    def check(self, size: int, members: int = 0) -> None:
        """Raise ArchiveError if either figure is over its limit."""
        if size > self.size or members > self.members:
            raise ArchiveError(f"it holds more than {size_in_words(self.size)} or {self.members:,} files")


SOURCE_LIMITS = Limits(size=4 * 10**9, members=200_000)
"""The limits for a project's source, so that `lock` and `sync` accept the same archives."""


class Member(Struct, frozen=True):
    """A file, folder or link in an archive, whose path cannot lead out of the folder it is unpacked in."""

    parts: tuple[str, ...]
    kind: Literal["file", "folder", "link"]
    size: int
    opener: Callable[[], IO[bytes] | None]
    is_executable: bool = False
    modified: float | None = None
    link_target: str = ""
    """The path that a link leads to, from the archive's top. It is unchecked, and may lead outside."""

    @property
    def name(self) -> str:
        """The member's path, with forward slashes."""
        return "/".join(self.parts)

    def chunks(self) -> Iterator[bytes]:
        """Yield a file's content piece by piece. This works only until the iteration of members ends."""
        with _reporting_damage(), cast("IO[bytes]", self.opener()) as stream:
            yield from iter(partial(stream.read, _CHUNK_SIZE), b"")

    def read(self) -> bytes:
        """Return a file's whole content. This works only until the iteration of members ends."""
        return b"".join(self.chunks())


def safe_members(archive: Path | IO[bytes], limits: Limits) -> Iterator[Member]:
    """Yield the files, folders and links of a zip or tar archive, leaving out devices and pipes.

    Raise ArchiveError, before the first member, if any path is unsafe or the archive is over `limits`.
    """
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(archive.open("rb")) if isinstance(archive, Path) else archive
        with _reporting_damage():
            magic = file.read(8)
            file.seek(0)
            list_members = (
                _zip_members if magic.startswith(_ZIP_MAGIC) else partial(_tar_members, magic=magic)
            )
            members = list(list_members(file, limits, stack))
        yield from (member for member in members if member.parts)


def unpack(archive: Path | IO[bytes], destination: Path, limits: Limits = SOURCE_LIMITS) -> Path:
    """Write an archive into a new or empty folder. Return its only top folder, or else `destination`.

    Files keep their executable bit and, from a tar, their time. A link to a file or folder of the archive
    becomes a copy, which counts towards `limits`. Any other link is left out.
    """
    destination.mkdir(parents=True, exist_ok=True)
    if any(destination.iterdir()):
        raise FileExistsError(errno.EEXIST, "The folder to unpack into is not empty", str(destination))
    members = []
    try:
        for member in safe_members(archive, limits):
            members.append(member)
            if member.kind == "folder":
                destination.joinpath(*member.parts).mkdir(parents=True, exist_ok=True)
            elif member.kind == "file":
                _write_file(member, destination.joinpath(*member.parts))
        _copy_link_targets(members, destination, limits)
    except (FileExistsError, NotADirectoryError, IsADirectoryError):
        raise ArchiveError("it uses one name for both a file and a folder") from None
    entries = list(destination.iterdir())
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else destination


def _write_file(member: Member, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as output:
        output.writelines(member.chunks())
    # Some file systems have no modes, and a time can be out of range. The content matters more than either.
    with contextlib.suppress(OSError, OverflowError, ValueError):
        if member.is_executable:
            mode = path.stat().st_mode
            path.chmod(mode | (mode & 0o444) >> 2)
        if member.modified is not None:
            os.utime(path, (member.modified, member.modified))


def _copy_link_targets(members: list[Member], destination: Path, limits: Limits) -> None:
    """Put a copy of each link's target in the link's place, once the files have been written."""
    links = {member.name: member.link_target for member in members if member.kind == "link"}
    size, count = sum(member.size for member in members), len(members)
    copies = []
    for name in links:
        target = _follow(name, links)
        if target is not None and not f"{name}/".startswith(f"{target}/"):
            copies.append((destination / target, destination / name))
    # Files go first, so that the copy of a folder includes the files that are linked into the folder.
    for source, copy in sorted(copies, key=lambda pair: pair[0].is_dir()):
        if copy.exists():
            continue
        for path in [source, *source.rglob("*")] if source.is_dir() else [source]:
            if path.exists():
                size, count = size + (path.stat().st_size if path.is_file() else 0), count + 1
                limits.check(size, count)
                new_path = copy / path.relative_to(source)
                (new_path if path.is_dir() else new_path.parent).mkdir(parents=True, exist_ok=True)
                if path.is_file():
                    shutil.copy2(path, new_path)


def _follow(name: str, links: dict[str, str], most_steps: int = 16) -> str | None:
    """Return the path at the end of a chain of links, or None if the chain loops or leaves the archive."""
    for _ in range(most_steps):
        try:
            name = "/".join(_safe_parts(links[name]))
        except ArchiveError:
            return None
        if name not in links:
            return name or None
    return None


def _safe_parts(name: str) -> tuple[str, ...]:
    """Split a member's path at either kind of slash. Raise ArchiveError if the path is unsafe."""
    parts = tuple(part for part in re.split(r"[/\\]", name) if part not in ("", "."))
    patterns = (_ESCAPING_NAME, _SPECIAL_ON_WINDOWS) if _IS_WINDOWS else (_ESCAPING_NAME,)
    is_absolute = bool(parts) and name.startswith(("/", "\\"))
    if is_absolute or any(pattern.fullmatch(part) for part in parts for pattern in patterns):
        raise ArchiveError(f"it holds the unsafe path {name!r}")
    return parts


def _symlink_target(parts: Iterable[str], target: str) -> str:
    """Turn a symbolic link's target, which starts at the link's folder, into a path from the top."""
    folder = posixpath.dirname("/".join(parts))
    return posixpath.normpath(posixpath.join(folder, target.replace("\\", "/")))


@contextlib.contextmanager
def _reporting_damage() -> Iterator[None]:
    """Turn the many exceptions that readers raise on bad data into ArchiveError. Disk errors pass."""
    try:
        yield
    except ArchiveError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        raise ArchiveError(f"it is damaged, or not a zip or tar archive ({error})") from None


def _zip_members(file: IO[bytes], limits: Limits, stack: contextlib.ExitStack) -> Iterator[Member]:
    archive = stack.enter_context(zipfile.ZipFile(file))
    entries = archive.infolist()
    limits.check(sum(entry.file_size for entry in entries), len(entries))
    for entry in entries:
        parts, mode = _safe_parts(entry.filename), entry.external_attr >> 16
        opener = partial(_open_zip_entry, archive, entry)
        if entry.filename.endswith(("/", "\\")):
            yield Member(parts, "folder", 0, opener)
        elif stat.S_ISLNK(mode):
            with opener() as stream:
                target = stream.read(_LONGEST_LINK).decode(errors="replace")
            yield Member(parts, "link", 0, opener, link_target=_symlink_target(parts, target))
        else:
            yield Member(parts, "file", entry.file_size, opener, bool(mode & stat.S_IXUSR))


def _open_zip_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> IO[bytes]:
    # zipfile bounds the memory that it decompresses into only for these two methods.
    is_usual = entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    if entry.flag_bits & _ZIP_ENCRYPTION_FLAGS or not is_usual:
        raise ArchiveError(f"its file {entry.filename} is encrypted, or compressed in an unusual way")
    return archive.open(entry)


class _LimitedStream:
    """A decompressed tar that cannot be read past the size limit.

    tarfile loads an extended header into memory whole, whatever size the header claims, before the caller
    sees any member. The sizes of the members are therefore not enough to check.
    """

    def __init__(self, stream: IO[bytes], limits: Limits) -> None:
        self._stream, self._limits = stream, limits
        self.seek, self.tell, self.seekable = stream.seek, stream.tell, stream.seekable

    def read(self, size: int) -> bytes:
        if size < 0:
            raise tarfile.ReadError("a header has a negative size")
        self._limits.check(self.tell() + size)
        return self._stream.read(size)


def _tar_members(
    file: IO[bytes], limits: Limits, stack: contextlib.ExitStack, magic: bytes
) -> Iterator[Member]:
    for start, module in _DECOMPRESSORS.items():
        if magic.startswith(start):
            # Imported by name, because a Python built from source often lacks bz2 or lzma.
            file = stack.enter_context(importlib.import_module(module).open(file))
    stream = cast("IO[bytes]", _LimitedStream(file, limits))
    archive = stack.enter_context(tarfile.TarFile(fileobj=stream))
    size = 0
    for count, entry in enumerate(archive, 1):
        size += abs(entry.size)
        limits.check(size, count)
        parts, opener = _safe_parts(entry.name), partial(archive.extractfile, entry)
        if entry.isdir():
            yield Member(parts, "folder", 0, opener)
        elif entry.isfile():
            yield Member(parts, "file", entry.size, opener, bool(entry.mode & stat.S_IXUSR), entry.mtime)
        elif entry.issym() or entry.islnk():
            target = _symlink_target(parts, entry.linkname) if entry.issym() else entry.linkname
            yield Member(parts, "link", 0, opener, link_target=target)

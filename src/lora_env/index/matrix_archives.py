"""A matrix that comes as an archive: fetched once, checked against its hash, and kept unpacked."""

from __future__ import annotations

import gzip
import hashlib
import io
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from lora_env import finding_ids
from lora_env.errors import Refusal, UsageError
from lora_env.files import cache_dir
from lora_env.findings import Finding
from lora_env.matrix.load import _PARTS

if TYPE_CHECKING:
    import httpx

LARGEST = 64 * 10**6
"""Of an archive, and of what it unpacks to. The shipped matrix is about a fiftieth of this."""
_MOST_MEMBERS = 20_000
_SEAL = "unpacked.sha256"
_PLAIN_NAME = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)(\.|$))[\w .+@-]{0,120}[\w+-]", re.IGNORECASE)
_ARCHIVE = "Give a .zip or .tar.gz of a matrix folder, or of a repository that has `matrices/`."


class _Unusable(Exception):
    pass


def archived_matrix(address: str, *, offline: bool = False) -> Path:
    """`address` ends in `#sha256=HEX`. The hash alone finds the cached copy, so any mirror will do."""
    url, _, fragment = address.partition("#")
    try:
        is_web = urlsplit(url).scheme in ("http", "https")
    except ValueError:
        is_web = False
    if not is_web:
        raise UsageError(f"{url} is not an http or https address", "Give one, or a folder.")
    if not (stated := re.fullmatch(r"sha256=([0-9a-fA-F]{64})", fragment)):
        raise UsageError(
            f"the matrix at {url} is given without its hash",
            "Add #sha256= and the archive's 64-digit SHA-256: a matrix decides what gets installed.",
        )
    sha256 = stated[1].lower()
    folder = cache_dir() / "matrices" / sha256[:32]
    if not _is_sealed(folder, sha256):
        data = _download(url, offline)
        if (actual := hashlib.sha256(data).hexdigest()) != sha256:
            message = f"the matrix at {url} has sha256 {actual}, not {sha256}"
            fix = (
                "Check the hash with the matrix's publisher. An archive of a branch changes; use a commit's."
            )
            raise Refusal([Finding(finding_ids.HASH_MISMATCH, "error", (), message, fix)])
        _keep(data, url, folder, sha256)
    return folder


def _download(url: str, offline: bool) -> bytes:
    from lora_env.index.http import Http

    def read(response: httpx.Response) -> bytes:
        data = bytearray()
        # Raw, since some servers label a .tar.gz as gzip-encoded, and the hash is the file's.
        for chunk in response.iter_raw():
            data += chunk
            if len(data) > LARGEST:
                raise UsageError(f"{url} is larger than {LARGEST // 10**6} MB", _ARCHIVE)
        return bytes(data)

    http = Http(offline=offline)
    try:
        return http.get(http.remember_login(url), read, {"Accept-Encoding": "identity"})
    finally:
        http.close()


def _seal(folder: Path, sha256: str) -> str:
    digest = hashlib.sha256(sha256.encode())
    for path in sorted(folder.rglob("*.toml")):
        digest.update(path.relative_to(folder).as_posix().encode() + b"\0" + path.read_bytes() + b"\0")
    return digest.hexdigest()


def _is_sealed(folder: Path, sha256: str) -> bool:
    """False for a copy that has lost a file or been edited, which would otherwise be believed."""
    try:
        return (folder / _SEAL).read_bytes() == _seal(folder, sha256).encode()
    except OSError:
        return False


def _keep(data: bytes, url: str, folder: Path, sha256: str) -> None:
    from filelock import FileLock

    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")), tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        if not _is_sealed(folder, sha256):
            unpacked = Path(scratch) / "matrix"
            unpack(data, url, unpacked)
            (unpacked / _SEAL).write_bytes(_seal(unpacked, sha256).encode())
            shutil.rmtree(folder, ignore_errors=True)
            unpacked.rename(folder)


def unpack(data: bytes, name: str, folder: Path) -> None:
    """Writes the matrix's TOML files and nothing else: no link, no mode, no path outside `folder`."""
    try:
        files = _matrix_in(dict(_zipped(data) if data[:2] == b"PK" else _tarred(data)))
    except (
        _Unusable,
        zipfile.BadZipFile,
        tarfile.TarError,
        OSError,
        EOFError,
        zlib.error,
        ValueError,
    ) as error:
        reason = str(error) if isinstance(error, _Unusable) else "it is not a sound zip or tar archive"
        raise UsageError(f"{name} cannot be used as a matrix: {reason}", _ARCHIVE) from None
    for parts, content in files.items():
        path = folder.joinpath(*parts)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def _within_bounds(members: int, size: int) -> None:
    if members > _MOST_MEMBERS or size > LARGEST:
        raise _Unusable(f"it unpacks to more than {LARGEST // 10**6} MB or {_MOST_MEMBERS} files")


def _zipped(data: bytes) -> Iterator[tuple[str, bytes]]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = archive.infolist()
        _within_bounds(len(members), sum(member.file_size for member in members))
        for member in (member for member in members if member.filename.endswith(".toml")):
            if member.flag_bits & 0x61 or member.compress_type not in (
                zipfile.ZIP_STORED,
                zipfile.ZIP_DEFLATED,
            ):
                raise _Unusable(f"{member.filename} is encrypted, or compressed in an unusual way")
            if (member.external_attr >> 16) & 0o170000 == 0o120000:
                raise _Unusable(f"{member.filename} is a link")
            with archive.open(member) as file:
                yield member.filename, file.read(member.file_size + 1)


def _tarred(data: bytes) -> Iterator[tuple[str, bytes]]:
    if data[:2] == b"\x1f\x8b":
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(LARGEST + 1)
    _within_bounds(0, len(data))
    size = 0
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        for number, member in enumerate(archive, 1):
            _within_bounds(number, size := size + abs(member.size))
            if member.name.endswith(".toml") and not member.isdir():
                if not (member.isfile() and (file := archive.extractfile(member))):
                    raise _Unusable(f"{member.name} is a link")
                yield member.name, file.read()


def _matrix_in(members: dict[str, bytes]) -> dict[tuple[str, ...], bytes]:
    """The files of `matrices/` if there is one, else all, less a folder that wraps them."""
    files = {}
    for name, content in members.items():
        parts = PurePosixPath(name.replace("\\", "/")).parts
        if len(parts) > 12 or not all(map(_PLAIN_NAME.fullmatch, parts)):
            raise _Unusable(f"it holds the unsafe path {name!r}")
        # macOS adds a hidden twin of each file.
        if not any(part.startswith((".", "__MACOSX")) for part in parts):
            files[parts] = content
    roots = [parts[: parts.index("matrices") + 1] for parts in files if "matrices" in parts[:2]]
    tops = {parts[:1] for parts in files}
    wraps = len(tops) == 1 and not _holds_a_matrix({parts[0] for parts in files})
    root = min(roots, key=len) if roots else tops.pop() if wraps else ()
    files = {parts[len(root) :]: content for parts, content in files.items() if parts[: len(root)] == root}
    if not _holds_a_matrix({parts[0] for parts in files if parts}):
        raise _Unusable("it holds no matrix files")
    return files


def _holds_a_matrix(names: set[str]) -> bool:
    return not names.isdisjoint(_PARTS)

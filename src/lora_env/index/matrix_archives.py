"""A matrix that is given as an archive's URL: fetched once, checked against its hash, and kept unpacked."""

from __future__ import annotations

import hashlib
import io
import re
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from lora_env import finding_ids
from lora_env.errors import Refusal, UsageError
from lora_env.files import cache_dir
from lora_env.findings import Finding
from lora_env.index.http import Http
from lora_env.matrix.load import MATRIX_PARTS
from lora_env.windows_files import patiently

if TYPE_CHECKING:
    import httpx

    from lora_env.archives import Member

LARGEST = 64 * 10**6
"""The most bytes of an archive, and of what it unpacks to. The shipped matrix is far smaller."""
_MOST_MEMBERS = 20_000
_DEEPEST_PATH = 12
CHECKSUM_FILE = "unpacked.sha256"
_PLAIN_NAME = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)(\.|$))[\w .+@-]{0,120}[\w+-]", re.IGNORECASE)
_GIVE_AN_ARCHIVE = "Give a .zip or .tar.gz of a matrix folder, or of a repository that has `matrices/`."


_Files = dict[tuple[str, ...], bytes]
"""The content of each file, by the parts of its path."""


class _NotAMatrix(Exception):
    """A sound archive does not hold a matrix that can be used."""


def archived_matrix(address: str, *, offline: bool = False) -> Path:
    """Return the folder that holds the matrix at `address`, downloading it unless it is cached.

    `address` ends in `#sha256=HEX`. The hash alone finds the cached copy, so any mirror will do.
    """
    url, _, fragment = address.partition("#")
    try:
        is_web = urlsplit(url).scheme in ("http", "https")
    except ValueError:
        is_web = False
    if not is_web:
        raise UsageError(
            f"{url} is not an http or https address", "Give the matrix as such an address, or as a folder."
        )
    if not (stated := re.fullmatch(r"sha256=([0-9a-fA-F]{64})", fragment)):
        raise UsageError(
            f"the matrix at {url} is given without its hash",
            "Add #sha256= and the archive's 64-digit SHA-256 to the address. "
            "A matrix decides what gets installed, so its content must be pinned.",
        )
    sha256 = stated[1].lower()
    folder = cache_dir() / "matrices" / sha256[:32]
    if not _is_intact(folder, sha256):
        data = _download(url, offline)
        if (actual := hashlib.sha256(data).hexdigest()) != sha256:
            message = f"the matrix at {url} has sha256 {actual}, not {sha256}"
            fix = (
                "Check the hash with the matrix's publisher. "
                "The archive of a branch changes over time, so give the address of a commit's archive."
            )
            raise Refusal([Finding(finding_ids.HASH_MISMATCH, "error", (), message, fix)])
        _unpack_into_cache(data, url, folder, sha256)
    return folder


def _download(url: str, offline: bool) -> bytes:
    def read(response: httpx.Response) -> bytes:
        data = bytearray()
        # Some servers label a .tar.gz as gzip-encoded, but the hash is of the file, so nothing is decoded.
        for chunk in response.iter_raw():
            data += chunk
            if len(data) > LARGEST:
                raise UsageError(f"{url} is larger than {LARGEST // 10**6} MB", _GIVE_AN_ARCHIVE)
        return bytes(data)

    http = Http(offline=offline)
    try:
        return http.get(http.remember_login(url), read, {"Accept-Encoding": "identity"})
    finally:
        http.close()


def _checksum(folder: Path, sha256: str) -> str:
    """Return a digest of an unpacked matrix's files and of the hash of the archive that they came from."""
    digest = hashlib.sha256(sha256.encode())
    for path in sorted(folder.rglob("*.toml")):
        digest.update(path.relative_to(folder).as_posix().encode() + b"\0" + path.read_bytes() + b"\0")
    return digest.hexdigest()


def _is_intact(folder: Path, sha256: str) -> bool:
    """Return whether the cached copy exists, has lost no file and has not been edited."""
    try:
        return (folder / CHECKSUM_FILE).read_bytes() == _checksum(folder, sha256).encode()
    except OSError:
        return False


def _unpack_into_cache(data: bytes, url: str, folder: Path, sha256: str) -> None:
    """Unpack an archive beside `folder` and move it into place, unless another process got there first."""
    from filelock import FileLock  # Slow to import, and a cached matrix does not need it.

    folder.parent.mkdir(parents=True, exist_ok=True)
    with (
        FileLock(folder.with_suffix(".lock")),
        tempfile.TemporaryDirectory(dir=folder.parent, ignore_cleanup_errors=True) as scratch,
    ):
        if not _is_intact(folder, sha256):
            unpacked = Path(scratch) / "matrix"
            unpack(data, url, unpacked)
            (unpacked / CHECKSUM_FILE).write_bytes(_checksum(unpacked, sha256).encode())
            shutil.rmtree(folder, ignore_errors=True)
            patiently(unpacked.rename, folder)


def unpack(data: bytes, name: str, folder: Path) -> None:
    """Write the TOML files of the matrix in an archive, and nothing else, into `folder`.

    `name` stands for the archive in messages.
    """
    from lora_env import archives  # It loads tarfile and zipfile, which a cached matrix does not need.

    try:
        members = archives.safe_members(io.BytesIO(data), archives.Limits(LARGEST, _MOST_MEMBERS))
        files = _matrix_files(_toml_files(members))
    except (archives.ArchiveError, _NotAMatrix) as error:
        raise UsageError(f"{name} cannot be used as a matrix: {error}", _GIVE_AN_ARCHIVE) from None
    for parts, content in files.items():
        path = folder.joinpath(*parts)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def _toml_files(members: Iterable[Member]) -> _Files:
    """Return an archive's TOML files. Their names must be plain, so that a matrix works on every system."""
    files = {}
    for member in members:
        if member.kind == "folder" or not member.name.endswith(".toml"):
            continue
        if member.kind == "link":
            raise _NotAMatrix(f"{member.name} is a link")
        if len(member.parts) > _DEEPEST_PATH or not all(map(_PLAIN_NAME.fullmatch, member.parts)):
            raise _NotAMatrix(f"it holds the unsafe path {member.name!r}")
        # macOS adds a hidden twin of each file.
        if not any(part.startswith((".", "__MACOSX")) for part in member.parts):
            files[member.parts] = member.read()
    return files


def _matrix_files(files: _Files) -> _Files:
    """Return the files under `matrices/` if there is such a folder, and else all, less a wrapping folder."""
    roots = [parts[: parts.index("matrices") + 1] for parts in files if "matrices" in parts[:2]]
    tops = {parts[:1] for parts in files}
    is_wrapped = len(tops) == 1 and not _holds_a_matrix({parts[0] for parts in files})
    root = min(roots, key=len) if roots else tops.pop() if is_wrapped else ()
    files = {parts[len(root) :]: content for parts, content in files.items() if parts[: len(root)] == root}
    if not _holds_a_matrix({parts[0] for parts in files if parts}):
        raise _NotAMatrix("it holds no matrix files")
    return files


def _holds_a_matrix(names: set[str]) -> bool:
    return not names.isdisjoint(MATRIX_PARTS)

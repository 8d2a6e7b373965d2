"""Read and check the folder that `lora-env download` fills for a machine with no network.

docs/sync.md describes the folder's layout.
"""

from __future__ import annotations

import hashlib
import re
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lora_env import finding_ids
from lora_env.errors import OutsideError, Refusal
from lora_env.files import decode, write_atomically
from lora_env.findings import Finding
from lora_env.lockfile.model import GIT, LOCAL, Lock, LockedPackage, LockedZluda
from lora_env.text import first_few
from lora_env.trees import first_link

_SUMS_FILE = "SHA256SUMS"
_DOWNLOAD_AGAIN = "Run `lora-env download` for this lock where there is a network, and copy the whole folder."


def sha256_of(path: Path) -> str:
    """Return the file's sha256 in hex, or an empty string if there is no such file."""
    if not path.is_file():
        return ""
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


class WheelFolder:
    """A wheel folder holds the files of one or more locks, and the tools to build their source packages.

    Its SHA256SUMS file records the hash of every file, also of those that have no hash in a lock: git
    checkouts, build tools and ZLUDA.
    """

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.build_tools = self.path / "build-tools"
        self._write_lock = threading.Lock()
        self._sums = self.path / _SUMS_FILE
        if self._sums.is_symlink() or b"\0" in self._lines_of_sums():
            # This is somebody's link, or their UTF-16 text, to which no line can be added.
            self._sums = self.path / f"{_SUMS_FILE}.lora-env"
        lines = re.findall(r"^(\w{64}) [ *](.+)$", decode(self._lines_of_sums()), re.MULTILINE)
        self._hashes = {self.path / name: sha256.lower() for sha256, name in lines}

    def _lines_of_sums(self) -> bytes:
        return self._sums.read_bytes() if self._sums.is_file() else b""

    def possible_paths(self, package: LockedPackage) -> list[Path]:
        """Return the paths at which the package's file may lie, the usual path first.

        The files of two flavours may have the same name. The one that is downloaded second lies in a
        subfolder named after its hash.
        """
        if package.source == GIT:
            return [self.path / "git" / f"{package.commit}.tar.gz"]
        file = package.files[0]
        return [self.path / file.name, self.path / file.sha256[:12] / file.name]

    def zluda_path(self, locked: LockedZluda) -> Path:
        return self.path / "zluda" / locked.commit / locked.asset

    def recorded_hash(self, path: Path) -> str | None:
        return self._hashes.get(path)

    def record_hash(self, path: Path, sha256: str) -> None:
        """Add a file's hash to SHA256SUMS, and leave its other lines. Several threads may call this at once.

        Only the line for an earlier file of that name in one of our own subfolders is taken out.
        """
        with self._write_lock:
            if (previous := self._hashes.get(path)) != sha256:
                self._hashes[path] = sha256
                name, text = path.relative_to(self.path).as_posix(), self._lines_of_sums()
                if path.parent != self.path:
                    text = text.replace(f"{previous}  {name}\n".encode(), b"")
                line_end = b"\n" if text and not text.endswith(b"\n") else b""
                write_atomically(self._sums, text + line_end + f"{sha256}  {name}\n".encode())

    def is_free(self, path: Path) -> bool:
        """Return whether `download` may write this path: it is unused, or holds a file that is recorded."""
        return not first_link(path, self.path) and (path in self._hashes or not path.exists())

    def is_intact(self, path: Path) -> bool:
        """Return whether the file exists and has the hash that SHA256SUMS records."""
        return sha256_of(path) == self.recorded_hash(path)

    def find(self, package: LockedPackage) -> Path | None:
        """Return the path of the package's file, or None if no file here has the right hash."""
        for path in reversed(self.possible_paths(package)):
            if sha256_of(path) == (package.files[0].sha256 if package.files else self.recorded_hash(path)):
                return path
        return None

    def covers(self, lock: Lock) -> bool:
        """Return whether the folder seems to hold all the lock's files.

        Only names and recorded hashes are compared, which is quick and is enough to choose among locks.
        """
        return all(
            any(
                path.is_file()
                and (not package.files or self.recorded_hash(path) in (None, package.files[0].sha256))
                for path in self.possible_paths(package)
            )
            for package in lock.packages
            if package.source != LOCAL
        )

    def verified_files(self, packages: Sequence[LockedPackage]) -> dict[str, Path]:
        """Map each package's name to its file, or raise one error for all files that are missing or wrong."""
        packages = [package for package in packages if package.source != LOCAL]
        with ThreadPoolExecutor(4) as pool:
            paths = dict(zip(packages, pool.map(self.find, packages), strict=True))
        bad_paths = []
        for package, path in paths.items():
            if path is None:
                possible = self.possible_paths(package)
                bad_paths.append(next(filter(Path.is_file, reversed(possible)), possible[0]))
        self._raise_for(bad_paths)
        return {package.name: path for package, path in paths.items() if path}

    def verify(self, paths: Iterable[Path]) -> None:
        """Raise an error unless these files match SHA256SUMS. This is for files with no hash in the lock."""
        self._raise_for([path for path in paths if not self.is_intact(path)])

    def verify_build_tools(self) -> None:
        self.verify(path for path in self._hashes if path.parent == self.build_tools)

    def _raise_for(self, bad_paths: Sequence[Path]) -> None:
        """Raise an error that names the missing files, or else the damaged files, if there are any."""

        def listed(paths: Sequence[Path]) -> str:
            return first_few([path.relative_to(self.path).as_posix() for path in paths])

        if missing := [path for path in bad_paths if not path.is_file()]:
            message = f"{self.path} lacks {listed(missing)}"
            raise OutsideError(message, _DOWNLOAD_AGAIN, id=finding_ids.FILE_GONE)
        if bad_paths:
            message = (
                f"{self.path} holds a damaged or changed copy of {listed(bad_paths)}: the sha256 differs"
            )
            raise Refusal([Finding(finding_ids.HASH_MISMATCH, "error", (), message, _DOWNLOAD_AGAIN)])

"""A folder that holds what a lock needs, for a machine with no network. docs/sync.md has its layout."""

from __future__ import annotations

import contextlib
import hashlib
import re
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lora_env import finding_ids
from lora_env.errors import OutsideError, Refusal
from lora_env.files import write_atomically
from lora_env.findings import Finding
from lora_env.lockfile.model import GIT, LOCAL, Lock, LockedPackage, LockedZluda

_SUMS = "SHA256SUMS"
_FILL = "Run `lora-env download` for this lock where there is a network, and copy the whole folder."


def sha256_of(path: Path) -> str:
    """Empty if there is no such file."""
    if not path.is_file():
        return ""
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


class WheelFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.tools = self.path / "build-tools"
        self._writing = threading.Lock()
        self._sums: dict[Path, str] = {}
        with contextlib.suppress(FileNotFoundError):
            text = (self.path / _SUMS).read_text("utf-8", "replace")
            self._sums = {self.path / n: s for s, n in re.findall(r"^(\w{64})  (.+)$", text, re.MULTILINE)}

    def places(self, package: LockedPackage) -> list[Path]:
        """Two flavours' files may have one name. The second to come lies in a folder named by its hash."""
        if package.source == GIT:
            return [self.path / "git" / f"{package.commit}.tar.gz"]
        file = package.files[0]
        return [self.path / file.name, self.path / file.sha256[:12] / file.name]

    def zluda(self, locked: LockedZluda) -> Path:
        return self.path / "zluda" / locked.commit / locked.asset

    def recorded(self, path: Path) -> str | None:
        return self._sums.get(path)

    def record(self, path: Path, sha256: str) -> None:
        with self._writing:
            if self._sums.get(path) != sha256:
                self._sums[path] = sha256
                lines = (
                    f"{s}  {p.relative_to(self.path).as_posix()}\n" for p, s in sorted(self._sums.items())
                )
                write_atomically(self.path / _SUMS, "".join(lines).encode())

    def is_intact(self, path: Path) -> bool:
        return sha256_of(path) == self.recorded(path)

    def find(self, package: LockedPackage) -> Path | None:
        """Only a file whose bytes are the right ones."""
        for path in reversed(self.places(package)):
            if sha256_of(path) == (package.files[0].sha256 if package.files else self.recorded(path)):
                return path
        return None

    def covers(self, lock: Lock) -> bool:
        """By names and recorded hashes alone, which is enough to choose among locks."""
        return all(
            any(
                path.is_file()
                and (not package.files or self.recorded(path) in (None, package.files[0].sha256))
                for path in self.places(package)
            )
            for package in lock.packages
            if package.source != LOCAL
        )

    def files_of(self, packages: Sequence[LockedPackage]) -> dict[str, Path]:
        """By name, each checked. Everything that is lacking is named at once."""
        packages = [package for package in packages if package.source != LOCAL]
        with ThreadPoolExecutor(4) as pool:
            found = dict(zip(packages, pool.map(self.find, packages), strict=True))
        self._refuse(
            next(filter(Path.is_file, reversed(self.places(package))), self.places(package)[0])
            for package, path in found.items()
            if path is None
        )
        return {package.name: path for package, path in found.items() if path}

    def check(self, paths: Iterable[Path]) -> None:
        """For what has no hash in the lock."""
        self._refuse(path for path in paths if not self.is_intact(path))

    def check_tools(self) -> None:
        self.check(path for path in self._sums if path.parent == self.tools)

    def _refuse(self, wrong: Iterable[Path]) -> None:
        def listed(paths: list[Path]) -> str:
            names = [path.relative_to(self.path).as_posix() for path in paths]
            return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")

        wrong = list(wrong)
        if missing := [path for path in wrong if not path.is_file()]:
            raise OutsideError(f"{self.path} lacks {listed(missing)}", _FILL, id=finding_ids.FILE_GONE)
        if wrong:
            message = f"the sha256 of {listed(wrong)} in {self.path} is not the one that it should be"
            raise Refusal([Finding(finding_ids.HASH_MISMATCH, "error", (), message, _FILL)])

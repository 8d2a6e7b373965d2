"""Notice files that were edited in uv's cache, and put the originals into a new install.

uv installs by hard links, so a file that is edited in place in one venv is edited in the cache too, and in
every later venv. Copying or hashing whole packages would take many times as long as the install. So each
file's time is looked at, and only a file that was written after its wheel was unpacked is hashed.
uv's cache is never changed, since the edited file is also the user's own.
"""

from __future__ import annotations

import csv
import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from lora_env.environment.ownership import ORIGINALS, SMALL_FILE, UNPACKING_NS, has_hash, original_key
from lora_env.environment.venvs import Installed
from lora_env.files import cache_dir, write_atomically
from lora_env.index.cache import Cache

_UNPACKED_UNTIL = "unpacked-1"


def _rows(package: Installed) -> Iterator[list[str]]:
    """Yield the name, hash and size of each file that RECORD has a hash of, other than byte code."""
    with suppress(OSError, csv.Error):
        rows = csv.reader((package.info / "RECORD").read_text("utf-8", "replace").splitlines())
        yield from (row for row in rows if len(row) == 3 and row[1] and not row[0].endswith(".pyc"))


def _checksum(data: bytes) -> bytes:
    return f"sha256={hashlib.sha256(data).hexdigest()}".encode()


class Originals:
    """This class checks the packages that uv has just installed, and keeps the originals of edited files."""

    def __init__(self, started_ns: int, *, thorough: bool) -> None:
        """`started_ns` is the time before uv ran. With `thorough`, every file is hashed."""
        self._started, self._thorough = started_ns, thorough
        self._cache = Cache(cache_dir())

    def restore(self, package: Installed) -> list[str]:
        """Replace each edited file whose original is at hand, and return the names of the others."""
        return [name for name in self._edited(package) if not self._restore(package, name)]

    def remember(self, package: Installed, names: Iterable[str]) -> None:
        """Keep these files of a package that came straight from its wheel, for the installs to come."""
        for name in names:
            with suppress(OSError, KeyError):
                data = (package.info.parent / name).read_bytes()
                checksum = _checksum(data)
                self._cache.put_bytes(ORIGINALS, original_key(package, name), checksum, [data])

    def _restore(self, package: Installed, name: str) -> bool:
        if not (entry := self._cache.get_bytes(ORIGINALS, original_key(package, name))):
            return False
        checksum, read = entry
        if _checksum(data := read(0, -1)) != checksum:
            return False
        path = package.info.parent / name
        mode = stat.S_IMODE(path.stat().st_mode)
        write_atomically(path, data)
        path.chmod(mode)
        return True

    def _edited(self, package: Installed) -> list[str]:
        """Return the package's files that differ from its RECORD because somebody has changed them."""
        wheel = (package.info / "WHEEL").stat()
        unpacked, site = wheel.st_mtime_ns, f"{package.info.parent}{os.sep}"
        # Where uv has made copies and not links, the times are those of the copying and say nothing.
        has_times = wheel.st_nlink > 1 or unpacked < self._started
        is_just_unpacked = has_times and unpacked >= self._started
        key = f"{package.info.name} {unpacked}"
        earliest = unpacked - UNPACKING_NS
        latest = known = self._cache.get(_UNPACKED_UNTIL, key) or unpacked
        differing = []
        for name, recorded, size in _rows(package):
            try:
                status = os.stat(site + name)  # noqa: PTH116
            except OSError:
                continue
            if is_just_unpacked or not has_times:
                is_suspect = size != str(status.st_size) or status.st_size <= SMALL_FILE
            else:
                is_suspect = not earliest < status.st_mtime_ns <= known
            if status.st_mtime_ns > latest and status.st_nlink > 1:
                latest = status.st_mtime_ns
            if (
                (is_suspect or self._thorough)
                and _is_inside(site + name, package)
                and not has_hash(site + name, recorded)
            ):
                differing.append(name)
        if is_just_unpacked:
            self.remember(package, differing)  # Nobody has edited these, so the wheel's own RECORD is wrong.
            differing = []
        if has_times and latest > known and not differing:
            self._cache.put(_UNPACKED_UNTIL, key, latest)
        return differing


def _is_inside(path: str, package: Installed) -> bool:
    """Return whether a path from RECORD lies in the environment, which a stranger's wheel need not heed."""
    site = package.info.parent
    return Path(os.path.normpath(path)).is_relative_to(site.parents[1 if site.parent.name == "Lib" else 2])

"""This module manages a folder of lockfiles, in which no target's lock overwrites another's."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from lora_env.errors import UsageError
from lora_env.files import write_atomically
from lora_env.lockfile.format import dumps, read_lock
from lora_env.lockfile.model import Lock
from lora_env.target import BACKENDS, OSES, Target
from lora_env.values import replace
from lora_env.windows_files import delete_file

DEFAULT_FOLDER = "lockfiles"
_LOCK_NAME = rf"({'|'.join(OSES)})-\w+-({'|'.join(BACKENDS)})-.*\.toml"


def _identity(target: Target) -> object:
    """Return the parts of a target that decide whether two locks are for the same one."""
    gpus = frozenset(gpu.name for gpu in target.gpus)
    return target.platform, target.backend, target.python, gpus, target.driver


class LockFolder:
    """The locks in a folder, which are all read when the object is made.

    `unreadable` holds the error for each file that is named like a lock and cannot be read. Other TOML files
    in the folder are ignored.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.locks: dict[Path, Lock] = {}
        self._drivers_apart: Collection[str | None] | None = None
        self.unreadable: dict[Path, UsageError] = {}
        if path.exists() and not path.is_dir():
            raise UsageError(f"{path} is a file, not a folder for lockfiles", "Name a folder.")
        self._taken = set(path.glob("*.toml"))
        for file in sorted(self._taken):
            try:
                self.locks[file] = read_lock(file)
            except UsageError as error:
                if re.fullmatch(_LOCK_NAME, file.name):
                    self.unreadable[file] = error

    def find(self, target: Target) -> Path | None:
        """Return the path of the lock that was made for this target, or that it takes over, or None."""
        exact = (path for path, lock in self.locks.items() if _identity(lock.target) == _identity(target))
        if (path := next(exact, None)) or self._drivers_apart is None:
            return path
        others = [
            path
            for path, lock in self.locks.items()
            if _identity(replace(lock.target, driver=target.driver)) == _identity(target)
            and lock.target.driver not in self._drivers_apart
        ]
        return others[0] if len(others) == 1 else None

    def ignore_driver(self, apart: Collection[str | None]) -> None:
        """From now on, let a target with no lock take over the only one that differs just in its driver.

        The locks for the drivers in `apart` are not taken over.
        """
        self._drivers_apart = apart

    def nearest(self, target: Target, *, any_python: bool) -> Path | None:
        """Return the path of this target's lock, or with `any_python` of one that differs only in Python."""
        pythons = [target.python, *(lock.target.python for lock in self.locks.values() if any_python)]
        return next(filter(None, (self.find(replace(target, python=python)) for python in pythons)), None)

    def refuse_damaged(self, target: Target) -> None:
        """Raise the error of an unreadable lock whose name fits this target.

        That lock may be this target's, and a new lock beside it would silently lose its pins.
        """
        for path, error in self.unreadable.items():
            if (
                path.name.startswith(f"{target.platform}-{target.backend}-")
                and f"-py{target.python}" in path.name
            ):
                raise error

    def path_for(self, lock: Lock) -> Path:
        """Return the path of the target's previous lock if its flavour is the same, or else a free path."""
        target, previous = lock.target, self.find(lock.target)
        if previous and self.locks[previous].flavour == lock.flavour:
            return previous
        stem = f"{target.platform}-{target.backend}-{lock.flavour}-py{target.python}"
        paths = (self.path / f"{name}.toml" for name in _candidate_names(stem, target))
        return next(path for path in paths if path not in self._taken)

    def save(self, lock: Lock) -> Path:
        """Write a lock in place of its target's previous lock, and return its path.

        A file's name includes the flavour, so if the flavour has changed the old file is deleted.
        """
        previous, path = self.find(lock.target), self.path_for(lock)
        if self.locks.get(path) != lock:
            try:
                write_atomically(path, dumps(lock).encode(), is_new=path != previous)
            except FileExistsError:
                if not path.exists():
                    raise
                self.locks = LockFolder(self.path).locks  # Another process has taken the name.
                self._taken |= {path, *self.locks}
                return self.save(lock)
        if previous and previous != path:
            delete_file(previous)
            del self.locks[previous]
            self._taken.discard(previous)
        self._taken.add(path)
        self.locks[path] = lock
        return path


def _candidate_names(stem: str, target: Target) -> Iterator[str]:
    """Yield ever more specific names for a lock: plain, with the GPUs, with the driver, then numbered."""
    yield stem
    cards = "-".join(re.sub(r"[^a-z0-9]", "", gpu.name.lower()) for gpu in target.gpus)[:60] or "any"
    yield f"{stem}-{cards}"
    if target.driver:
        yield f"{stem}-{cards}-driver{target.driver}"
    yield from (f"{stem}-{cards}-{number}" for number in itertools.count(2))

"""Finding the project that a lock was made in, and whether its list is still the one that was locked."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from lora_env import finding_ids
from lora_env.errors import UsageError
from lora_env.files import display_path, shipped
from lora_env.findings import Finding, Severity
from lora_env.lockfile.folder import DEFAULT_FOLDER
from lora_env.lockfile.model import Lock
from lora_env.matrix.load import Matrix
from lora_env.project.inputs import Inputs
from lora_env.project.python_version import PYTHON_VERSION_FILE
from lora_env.project.settings import load_settings
from lora_env.resolve.staleness import inputs_of, staleness
from lora_env.values import Struct, replace

_SETTINGS_FILES = ("lora-env.toml", "pyproject.toml")


class LockOrigin(Struct, frozen=True):
    """A lock, the project's folder that its paths start from, and the state of its list there."""

    path: Path
    lock: Lock
    root: Path
    list_state: Literal["same", "changed", "absent"]
    inputs: Inputs | None = None
    """The lock's list as it is now, if it is there and can be read."""
    read_error: UsageError | None = None
    paths_read: tuple[Path, ...] | None = None
    """The files and folders on which this answer rests, or None if a read failed and they are not known."""

    @property
    def is_fresh(self) -> bool:
        return self.list_state == "same" and not self.lock.edited

    @property
    def index_url(self) -> str | None:
        """The index to install from: the one that the list names now, or else the one in the lock."""
        inputs = self.trusted_inputs
        return inputs.wanted.index_url if inputs else self.lock.inputs.index_url

    @property
    def logins(self) -> tuple[str, ...]:
        """The list's URLs, which may hold the credentials that a lock leaves out."""
        return tuple(self.trusted_inputs.wanted.urls) if self.trusted_inputs else ()

    @property
    def trusted_inputs(self) -> Inputs | None:
        """The inputs, unless the lock itself names a `${VARIABLE}`.

        A stranger's lock could use a variable in a URL to send one of the user's secrets to its own host.
        """
        return None if any("${" in text for text in self.lock.inputs.options.packages) else self.inputs

    def findings(self, matrix: Matrix, *, locked: bool = False) -> list[Finding]:
        """Return the reasons why the lock may be out of date. With `locked`, each of them is an error."""
        severity: Severity = "error" if locked else "warning"
        if self.is_fresh:
            return []
        if self.inputs:
            return staleness(self.lock, self.path, self.inputs, matrix, severity)
        if self.read_error:
            message = f"the list that the lock was made from cannot be read now: {self.read_error}"
            return [Finding(finding_ids.STALE_LOCK, severity, (), message, self.read_error.findings[0].fix)]
        findings = [self._list_is_absent(locked)]
        if self.lock.edited:
            message = f"{display_path(self.path)} was edited after it was written"
            findings.append(Finding(finding_ids.STALE_LOCK, severity, (), message, "Lock again."))
        return findings

    def _list_is_absent(self, locked: bool) -> Finding:
        missing = " and ".join(file for file in _list_files(self.lock) if not (self.root / file).exists())
        message = f"the list that the lock was made from{f' ({missing})' if missing else ''} is not here"
        if locked:
            fix = "Run this where `lora-env lock` was run, lock again, or drop --locked."
            return Finding(finding_ids.LIST_ABSENT, "error", (), f"{message}, so it may have changed", fix)
        return Finding(finding_ids.LIST_ABSENT, "note", (), f"{message}, so the lock is taken as it stands")


def is_shipped(path: Path) -> bool:
    """Return whether a lock is one of those that come with lora-env."""
    return path.resolve().parent == shipped(DEFAULT_FOLDER)


def settings_paths(root: Path) -> tuple[Path, ...]:
    """Return a project's folder and the files in it that may hold settings."""
    return (root, *(root / name for name in (*_SETTINGS_FILES, PYTHON_VERSION_FILE)))


def origin_in(root: Path, path: Path, lock: Lock) -> LockOrigin:
    """Compare a lock with the list that its options name in the project at `root`."""
    named = tuple(root / file for file in _list_files(lock))
    if not all(map(Path.exists, named)):
        return LockOrigin(path, lock, root, "absent", paths_read=(*settings_paths(root), *named))
    try:
        inputs = inputs_of(lock, root, load_settings(root))
    except UsageError as error:
        return LockOrigin(path, lock, root, "changed", read_error=error)
    paths_read = (*settings_paths(root), *inputs.paths_read)
    if inputs.digest == lock.inputs.digest or is_shipped(path):
        return LockOrigin(path, lock, root, "same", inputs, paths_read=paths_read)
    if inputs.preset_only and not lock.inputs.options.preset:
        return LockOrigin(path, lock, root, "absent", paths_read=paths_read)
    return LockOrigin(path, lock, root, "changed", inputs, paths_read=paths_read)


def find_origin(path: Path, lock: Lock) -> LockOrigin:
    """Find the project of a lock that the user named.

    A lock's paths start where `lock` was run. That is usually the folder above `lockfiles/`, but with
    `-o` it can be the working folder, or any folder further up.
    """
    here, folder = Path.cwd(), path.resolve().parent
    if is_shipped(path):
        return origin_in(here, path, lock)
    usual = origin_in(folder.parent if folder.name == DEFAULT_FOLDER else here, path, lock)
    tried = [usual]
    if usual.root != here and (folder.is_relative_to(here.resolve()) or usual.list_state == "absent"):
        tried.append(origin_in(here, path, lock))
    best = max(tried, key=_likelihood)
    for above in (folder, *folder.parents) if best.list_state == "absent" else ():
        tried.append(origin_in(above, path, lock))
        if tried[-1].list_state == "same":
            best = tried[-1]
            break
    return replace(best, paths_read=paths_behind(tried))


def paths_behind(origins: list[LockOrigin]) -> tuple[Path, ...] | None:
    """Return every path that was read for these origins, or None if some are not known."""
    if any(origin.paths_read is None for origin in origins):
        return None
    return tuple(path for origin in origins for path in origin.paths_read or ())


def _list_files(lock: Lock) -> tuple[str, ...]:
    options = lock.inputs.options
    return (*options.requirements, *options.constraints, *options.override)


def _likelihood(origin: LockOrigin) -> tuple[bool, ...]:
    has_settings = any((origin.root / name).is_file() for name in _SETTINGS_FILES)
    return origin.list_state == "same", origin.inputs is not None, has_settings

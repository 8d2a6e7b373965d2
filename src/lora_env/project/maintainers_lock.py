"""This module reads the versions that a project's maintainer has locked, in `uv.lock` or `pylock.toml`."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from urllib.parse import parse_qsl

from packaging.markers import Marker
from packaging.utils import canonicalize_name
from packaging.version import Version

from lora_env.errors import UsageError
from lora_env.files import read_text
from lora_env.platforms import applies
from lora_env.project.lines import Line
from lora_env.tables import Table
from lora_env.target import Target
from lora_env.values import Struct, field

LOCK_FILES = ("uv.lock", "pylock.toml")
"""The first of these that exists is read."""
_OWN_EXPORT = "lora-env"
_parse = lru_cache(maxsize=1)(Table.parse)  # The file is large, and is read for each target and extra.


class LockedCommit(Struct, frozen=True):
    """The commit at which the maintainer locked a package from git."""

    name: str
    repository: str
    ref: str
    subdirectory: str
    commit: str

    def answers(self, line: Line) -> bool:
        """Return whether a line names this repository, branch and folder."""
        if not line.git:
            return False
        is_same = line.git.url.removesuffix(".git") == self.repository.removesuffix(".git")
        return is_same and (line.git.ref, line.subdirectory) == (self.ref, self.subdirectory)


class MaintainersLock(Struct, frozen=True):
    """The versions in another tool's lock that apply to one target. They are preferred, and never binding."""

    file: str
    versions: Mapping[str, Version] = field(default_factory=dict)
    commits: tuple[LockedCommit, ...] = ()
    problem: str = ""
    """The reason why the file gives no versions, if it cannot be read."""

    @property
    def digest(self) -> str:
        """Return a digest of the versions, or an empty string if there are none."""
        pins = sorted(f"{name}=={version}" for name, version in self.versions.items())
        pins += sorted(f"{locked.name}@{locked.commit}" for locked in self.commits)
        return hashlib.sha256(json.dumps(pins).encode()).hexdigest() if pins else ""


def read_maintainers_lock(root: Path, target: Target) -> MaintainersLock | None:
    """Return what the folder's lock holds for the target, or None if the folder has none.

    Where the lock has several versions of a package and its markers do not decide, the newest is taken.
    """
    name = next((name for name in LOCK_FILES if (root / name).is_file()), None)
    if name is None:
        return None
    try:
        file = _parse(read_text(root / name), name)
        # A lock that `export` wrote follows ours, so ours must not follow it.
        if file.text("created-by", "").startswith(_OWN_EXPORT):
            return None
        return MaintainersLock(name, dict(sorted(_releases(file, target))), tuple(_commits(file)))
    except UsageError as error:
        return MaintainersLock(name, problem=str(error))


def _releases(file: Table, target: Target) -> Iterator[tuple[str, Version]]:
    """Yield each release from an index that applies to the target. uv and PEP 751 name the keys apart."""
    for row in (*file.tables("package"), *file.tables("packages")):
        is_direct = row.data.keys() & {"vcs", "directory", "archive"} or (
            "source" in row and "registry" not in row.table("source")
        )
        if is_direct or "version" not in row:
            continue
        markers = (*row.each("resolution-markers", Marker), *row.each("marker", Marker))
        if not markers or any(_may_apply(marker, target) for marker in markers):
            yield canonicalize_name(row.text("name")), row.parsed("version", Version)


def _commits(file: Table) -> Iterator[LockedCommit]:
    """Yield each package from git. uv writes one address, with the branch as a query and the commit last."""
    for row in file.tables("package"):
        if address := row.table("source").text("git", ""):
            address, _, commit = address.partition("#")
            repository, _, query = address.partition("?")
            keys = dict(parse_qsl(query))
            ref = next((keys[key] for key in ("rev", "tag", "branch") if key in keys), "")
            yield _commit(row, repository, ref, keys.get("subdirectory", ""), commit)
    for row in file.tables("packages"):
        if (vcs := row.table("vcs")).text("type", "") == "git":
            keys = {
                key: vcs.text(key, "") for key in ("url", "requested-revision", "subdirectory", "commit-id")
            }
            yield _commit(row, *keys.values())


def _commit(row: Table, repository: str, ref: str, subdirectory: str, commit: str) -> LockedCommit:
    if not re.fullmatch(r"[0-9a-f]{40}", commit):  # It ends up in a git command.
        row.fail("name", "is from git, but has no whole commit id")
    return LockedCommit(canonicalize_name(row.text("name")), repository, ref, subdirectory, commit)


def _may_apply(marker: Marker, target: Target) -> bool:
    """Return whether a marker holds on the target, or depends on the extras and groups that are chosen."""
    text = str(marker)
    return "extra" in text or "dependency_groups" in text or applies(marker, target)

"""This module defines what a lock is asked to satisfy, and the digest by which a change is noticed."""

from __future__ import annotations

import hashlib
import json
from functools import cached_property
from pathlib import Path

from lora_env.files import relative_to
from lora_env.findings import Finding
from lora_env.input_options import InputOptions
from lora_env.project.lines import Line
from lora_env.project.local import file_digest, folder_digest, folder_paths, links_digest, links_paths
from lora_env.project.maintainers_lock import MaintainersLock
from lora_env.project.own_project import (
    USUAL,
    Reading,
)
from lora_env.project.requirements import RequirementList
from lora_env.values import Struct


class Inputs(Struct, frozen=True, kw_only=True, dict=True):
    """Everything that a lock is asked to satisfy, read from the options, the settings and the lists."""

    recipe: InputOptions
    """The options from which these inputs were read."""
    wanted: RequirementList
    """The requirements, constraints and sources."""
    description: str
    """Where the requirements came from, in words for the user."""
    adds_torchvision: bool
    """This is true if torchvision may be added beside torch, which trainers' lists often take for granted."""
    allow_source_build: frozenset[str]
    preset_only: bool
    """This is true if the default preset is all that was asked for, as in a folder with no list."""
    python_is_binding: bool = False
    """This is true if the requirements come from the pyproject.toml that gives `requires-python`."""
    no_build: bool = False
    exclude_newer: str = ""
    loosen: bool = False
    findings: tuple[Finding, ...] = ()
    """What the user should know about how these were read, such as a preset's caveat."""
    reading: Reading = USUAL
    offered_extras: tuple[str, ...] | None = ()
    """The project's extras, if one may be chosen for the target. None means that only a build can tell."""
    implied_project: str = ""
    """The name and the stated version of the project, if it is meant although no list names it."""
    leaves_project_out: bool = False
    """This is true if `--no-project` keeps the project, but not its dependencies, out of the lock."""
    maintainers_lock: MaintainersLock | None = None
    chosen_by: frozenset[Path] = frozenset()
    """The paths that decided that these lists are meant: a layout's files, and the other candidate lists."""

    @cached_property
    def paths_read(self) -> tuple[Path, ...]:
        """Return the absolute path of every file and folder on which these inputs and their digest depend.

        These are the files that were read or looked for, so some do not exist, and the folders that were
        listed. While none of them changes, the same options and settings give the same inputs.
        """
        paths = {*self.chosen_by, *self.wanted.paths_read}
        for folder in {line.folder for line in self.wanted.lines if line.folder}:
            paths.update(folder_paths(folder))
        for links in self._local_links():
            paths.update(links_paths(links))
        return tuple(sorted({path.absolute() for path in paths}))

    def _local_links(self) -> list[Path]:
        """Return the `--find-links` folders and pages that are on this machine."""
        wanted = self.wanted
        return [
            wanted.root / source.removeprefix("links:")
            for source in (*wanted.sources, *sorted({line.source for line in wanted.lines}))
            if source.startswith("links:") and "://" not in source
        ]

    @cached_property
    def digest(self) -> str:
        """Return a digest of what is asked for, by which a stale lock is noticed.

        Comments, the order of requirements, line ends and the choice of a mirror do not change it. Locks
        record it, so the way in which it is computed must not change.
        """
        wanted = self.wanted
        facts: list[object] = [
            sorted({self._describe(line) for line in wanted.lines}),
            [str(wanted.flavour), wanted.pre, self.adds_torchvision],
            [sorted(names) for names in (wanted.no_binary, wanted.only_binary, self.allow_source_build)],
        ]
        by_marker = sorted(
            {f"{named.flavour};{named.line.marker}" for named in wanted.flavours if named.line.marker}
        )
        python = wanted.python if self.python_is_binding else ""
        # These count only if one of them is set, so that the digests in existing locks stay valid.
        optional = [wanted.sources, wanted.no_index, by_marker, python]
        optional += [wanted.own_index, self.no_build, self.exclude_newer, self.loosen]
        optional += map(links_digest, self._local_links())
        implied = [self.implied_project, self.leaves_project_out, self.maintainers_digest]
        facts += [*(optional if any(optional) else []), *(implied if any(implied) else [])]
        facts += [{"trust": sorted(wanted.trust)}] if wanted.trust else []
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()

    @property
    def maintainers_digest(self) -> str:
        """Return a digest of the versions in the maintainer's lock, or an empty string if there are none."""
        return self.maintainers_lock.digest if self.maintainers_lock else ""

    def _describe(self, line: Line) -> str:
        """Return the part of the digest's text that stands for one requirement."""
        parts = [line.name, str(line.specifier), sorted(line.extras), str(line.marker), line.constraint]
        if line.layer:
            parts.append(line.layer)
        # An implied project brings no dependencies, so the rest of its build files does not count.
        if line.folder and not (self.implied_project and line.folder == self.wanted.root):
            parts += [relative_to(line.folder, self.wanted.root), line.editable, folder_digest(line.folder)]
        if line.file and "://" not in line.file:
            parts.append(file_digest(self.wanted.root / line.file))
        git = [line.git.url, line.git.ref] if line.git else []
        optional = [line.file, git, line.subdirectory, line.source, line.override, line.no_deps]
        return json.dumps([*parts, sorted(line.hashes), *(optional if any(optional) else [])])

"""A project's files grouped by version, and the choice among a version's wheels."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from functools import cache

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from lora_env.index.pages import File
from lora_env.platforms import Ranks
from lora_env.values import Struct

_SDIST_ENDINGS = (".tar.gz", ".zip", ".tgz", ".tar.bz2")
_canonical_name = cache(canonicalize_name)


def _build_number(wheel_name: str) -> tuple[int, str]:
    """Return a wheel's build tag as a key for sorting. A wheel without one sorts first."""
    parts = wheel_name.split("-")
    build = parts[2] if len(parts) == 6 else ""
    letters = build.lstrip("0123456789")
    return int(build.removesuffix(letters) or -1), letters


ReadFiles = Callable[[str, Callable[[str], object]], list[File]]
"""A function that returns those files of a version whose names pass a test."""


class Release(Struct, eq=False, gc=False):
    """One version of a project on one index. A page lists thousands, so its files are parsed on demand."""

    project: str
    text: str
    """The version as the page spells it."""
    read: ReadFiles
    source: str
    """The lock's name for the index that lists the release."""
    _version: Version | None = None
    _files: tuple[list[File], list[File]] | None = None
    _wheels_by_ranks: tuple[tuple[object, list[File]], ...] = ()

    @property
    def version(self) -> Version:
        if self._version is None:
            self._version = Version(self.text)
        return self._version

    def _wheels_and_sdists(self) -> tuple[list[File], list[File]]:
        if self._files is None:
            matching = self.read(self.text, lambda name: version_in(name, self.project))
            files = sorted(matching, key=lambda file: file.name)
            wheels = [file for file in files if file.name.endswith(".whl")]
            self._files = wheels, [file for file in files if not file.name.endswith(".whl")]
        return self._files

    @property
    def wheels(self) -> list[File]:
        return self._wheels_and_sdists()[0]

    @property
    def sdists(self) -> list[File]:
        return self._wheels_and_sdists()[1]

    @property
    def uploaded(self) -> str:
        """The upload time of the release's first file, or empty if the index does not give it."""
        return min((file.uploaded for file in (*self.wheels, *self.sdists)), default="")

    def wheels_for(self, ranks: Ranks) -> list[File]:
        """Return the wheels that have one of these tags, best first: by tag, then by the later build."""
        for cached_ranks, wheels in self._wheels_by_ranks:
            if cached_ranks is ranks:
                return wheels

        def is_installable(name: str) -> object:
            return ranks.of(name) is not None and version_in(name, self.project)

        wheels = (
            self.read(self.text, is_installable)
            if self._files is None
            else [w for w in self.wheels if is_installable(w.name)]
        )
        if len(wheels) > 1:
            wheels.sort(key=lambda w: (-(ranks.of(w.name) or 0), _build_number(w.name), w.name), reverse=True)
        self._wheels_by_ranks += ((ranks, wheels),)
        return wheels

    @property
    def is_native(self) -> bool:
        """Whether its wheels hold compiled code, so that building its sdist would need a compiler."""
        return bool(self.wheels) and not any(wheel.name.endswith("-any.whl") for wheel in self.wheels)


def version_in(name: str, project: str) -> str | None:
    """Return the version in a file's name, or None if the file is not a wheel or sdist of `project`."""
    if name.endswith(".whl"):
        parts = name.split("-")
        return parts[1] if len(parts) in (5, 6) and _canonical_name(parts[0]) == project else None
    if name.startswith(f"{project}-") and name.endswith(".tar.gz"):
        return name[len(project) + 1 : -7]
    for ending in _SDIST_ENDINGS:
        if name.endswith(ending):
            stem = name[: -len(ending)]
            for position, character in enumerate(stem):
                if character == "-" and _canonical_name(stem[:position]) == project:
                    return stem[position + 1 :]
    return None


def releases_of(project: str, files: Iterable[File], source: str = "") -> list[Release]:
    """Group files into releases, newest first, leaving out all but the project's wheels and sdists."""
    by_version: dict[Version, list[File]] = {}
    for file in files:
        with contextlib.suppress(InvalidVersion):
            by_version.setdefault(Version(version_in(file.name, project) or ""), []).append(file)
    by_text = {str(version): by_version[version] for version in sorted(by_version, reverse=True)}

    def read(text: str, is_wanted: Callable[[str], object]) -> list[File]:
        return [file for file in by_text[text] if is_wanted(file.name)]

    return [Release(project, text, read, source) for text in by_text]

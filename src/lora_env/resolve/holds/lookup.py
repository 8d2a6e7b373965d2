"""Find a release that has a module or a name, when the installed release is not known, as with a log."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env.distributions.metadata import allows_python
from lora_env.imports.search_path import SearchPath
from lora_env.index.pages import File
from lora_env.index.releases import Release
from lora_env.matrix.stacks import PYPI
from lora_env.platforms import tag_ranks
from lora_env.resolve.fetch.fetcher import Fetcher
from lora_env.resolve.fetch.modules import ModuleReader
from lora_env.resolve.fetch.sdists import SourceReader
from lora_env.resolve.holds.nearest import nearest_passing
from lora_env.values import Struct


class ReleaseWithName(Struct, frozen=True):
    """A release that has a name, at the edge of the releases that have it."""

    version: Version
    is_first: bool
    """True if this release added a name that the newest still has, and False if later ones lost it."""
    beyond: tuple[Version, ...]
    """This release and the others on its side of the edge, nearest first."""

    def nearest_within(self, bounds: SpecifierSet) -> Version:
        """Return the nearest of those releases that the bounds allow, or else the one at the edge."""
        return next(iter(bounds.filter(self.beyond)), self.version)


def usable_files(
    releases: list[Release], platforms: Sequence[str], python: str | None
) -> dict[Version, File]:
    """Return a file of each final release that suits one of the platforms, and the Python if it is known."""
    usable = {}
    for release in releases:
        files = release.wheels
        if python:
            files = [
                file for platform in platforms for file in release.wheels_for(tag_ranks(platform, python))
            ]
        files = [file for file in (files if release.wheels else release.sdists) if file.yanked is None]
        files = [file for file in files if not python or allows_python(file.requires_python, python)]
        if files and not release.version.is_prerelease:
            usable[release.version] = files[0]
    return usable


def release_with(
    fetcher: Fetcher, distribution: str, files: dict[Version, File], module: str, name: str
) -> ReleaseWithName | None:
    """Return the release with the name that is nearest to those without it, or None if none can be told.

    `name` is empty if the module itself is wanted. Raise `OutsideError` if a file cannot be fetched.
    """
    versions = list(files)
    with (
        closing(SourceReader(fetcher.sources, lambda _: None)) as sdists,
        closing(ModuleReader(fetcher, sdists)) as reader,
    ):

        @cache
        def has_it(version: Version) -> bool | None:
            path = SearchPath([reader.distribution(distribution, str(version), PYPI, files[version])])
            found = path.find(module)
            return path.has_name(found, name) if found and name else found is not None

        newest = nearest_passing(versions, lambda version: has_it(version) is True)
        if newest is None:
            return None
        is_first = newest == versions[0]
        if is_first:
            lacking = nearest_passing(versions, lambda version: has_it(version) is not True)
        else:
            lacking = versions[versions.index(newest) - 1]
        # Unless the next release certainly lacks the name, the true edge may be far from here, or not exist.
        if lacking is None or has_it(lacking) is None:
            return None
        edge = versions.index(lacking)
        beyond = tuple(reversed(versions[:edge]) if is_first else versions[edge + 1 :])
        return ReleaseWithName(beyond[0], is_first, beyond)

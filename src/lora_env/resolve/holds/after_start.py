"""Choose the releases at which to hold a package that a real start has shown to be at fault."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from packaging.version import Version

from lora_env.distributions.metadata import allows_python
from lora_env.errors import OutsideError
from lora_env.imports.search_path import SearchPath
from lora_env.index.pages import File
from lora_env.index.releases import Release
from lora_env.lockfile.model import Lock, LockedPackage
from lora_env.matrix.catalog import Catalog
from lora_env.matrix.judge import TORCH
from lora_env.matrix.stacks import PYPI
from lora_env.platforms import tag_ranks
from lora_env.project.lines import Line
from lora_env.resolve.fetch.modules import ModuleReader
from lora_env.resolve.holds.nearest import nearest_passing
from lora_env.values import Struct


def free_packages(lock: Lock, lines: Sequence[Line], catalog: Catalog) -> dict[str, LockedPackage]:
    """Return the packages that a repair may move: from an index, not pinned, and not of the stack."""
    pinned = {
        line.name
        for line in lines
        if any(bound.operator in ("==", "===") and "*" not in bound.version for bound in line.specifier)
    }
    return {
        package.name: package
        for package in lock.packages
        if (package.source == PYPI or package.source.startswith(("index:", "links:")))
        and package.name not in (TORCH, *pinned)
        and not catalog.package(package.name).column
    }


def _series(version: Version) -> tuple[int, ...]:
    """Return the part of a version that changes when names go: the first, or before 1.0 the second."""
    return (version.major,) if version.major else (0, version.minor)


class OtherReleases(Struct, frozen=True):
    """The releases that could take the place of those in a lock, within the bounds of the user's lines."""

    modules: ModuleReader
    lock: Lock
    lines: Sequence[Line]

    def bounds(
        self, package: LockedPackage, other: str, missing: tuple[str, str], *, may_be_a_slip: bool = True
    ) -> Iterator[str]:
        """Yield bounds for a package, likeliest first.

        `other` is the package with which it fails, and `missing` the module and name that it lacks, if any.
        A release worked with what existed on its own day, so that day's version is first. Many mirrors give
        no dates, and then the source of other releases and their version numbers have to do. Without
        `may_be_a_slip`, the package is known to have changed its interface on purpose.
        """
        releases = self._installable(package)
        older = [release for release in releases if release.version < package.version]
        if version := self.of_the_day(package, other):
            yield f"<={version}"
        if missing[0]:
            newer = [release for release in reversed(releases) if release.version > package.version]
            for operator, nearest_first in ((">=", newer), ("<=", older)):
                if found := nearest_passing(nearest_first, partial(self._has, package, *missing)):
                    yield f"{operator}{found.version}"
        last_of_series: dict[tuple[int, ...], Release] = {}
        for release in older:
            if _series(release.version) != _series(package.version):
                last_of_series.setdefault(_series(release.version), release)
        earlier = list(last_of_series.values())
        # A release that fails by itself is likely a slip, which the one before it did not have.
        is_alone = may_be_a_slip and not (other or missing[0])
        guesses = [*(older[:1] if is_alone else []), *earlier[:2], *earlier[3:4]]
        yield from (f"<={release.version}" for release in guesses or [*older[:1], *older[-1:]])

    def of_the_day(self, package: LockedPackage, other: str) -> Version | None:
        """Return the package's newest version on the day of the other's release, if that is an older one."""
        locked = next((each for each in self.lock.packages if each.name == other), None)
        if locked is None or not locked.files or locked.source.startswith("url:"):
            return None
        day = next((r.uploaded for r in self._releases(locked) if r.version == locked.version), "")
        existing = (r.version for r in self._installable(package) if day and "" < r.uploaded <= day)
        version = next(existing, None)
        return version if version and version < package.version else None

    def _releases(self, package: LockedPackage) -> list[Release]:
        return self.modules.fetcher.releases(package.source, package.name)

    def _installable(self, package: LockedPackage) -> list[Release]:
        """Return the final releases that the user's lines allow and that have a wheel, newest first."""
        bounds = [line.specifier for line in self.lines if line.name == package.name]
        return [
            release
            for release in self._releases(package)
            if self._wheel(release)
            and not release.version.is_prerelease
            and all(release.version in specifier for specifier in bounds)
        ]

    def _wheel(self, release: Release) -> File | None:
        target = self.lock.target
        for wheel in release.wheels_for(tag_ranks(target.platform, target.python)):
            if wheel.yanked is None and allows_python(wheel.requires_python or "", target.python):
                return wheel
        return None

    def _has(self, package: LockedPackage, module: str, name: str, release: Release) -> bool:
        """Return whether a release's source shows the module and the name. A doubt counts as no."""
        wheel = self._wheel(release)
        assert wheel
        try:
            path = SearchPath([self.modules.distribution(package.name, release.text, package.source, wheel)])
            found = path.find(module)
            return found is not None and (not name or path.has_name(found, name) is True)
        except OutsideError:
            return False

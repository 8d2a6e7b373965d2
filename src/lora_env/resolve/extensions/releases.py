"""List an extension's releases: those on the user's indexes, the recorded wheels, and PyTorch's builds."""

from __future__ import annotations

from collections.abc import Iterable

from packaging.version import Version

from lora_env.findings import errors_in
from lora_env.index.releases import Release
from lora_env.lockfile.model import LockedPackage
from lora_env.matrix.extensions import RecordedWheel
from lora_env.matrix.flavours import public
from lora_env.matrix.judge import TORCH
from lora_env.matrix.stacks import PYPI
from lora_env.platforms import newer_glibc_ranks, tag_ranks
from lora_env.resolve.fetch.fetcher import Fetcher
from lora_env.resolve.root_requirements import RootRequirement
from lora_env.resolve.stacks.extension_fit import ExtensionFit
from lora_env.values import Struct, replace

Listed = tuple[Version, Release]


class ExtensionReleases(Struct, frozen=True):
    """Adds what the matrix knows of one extension to the releases that the user's sources offer."""

    fit: ExtensionFit
    fetcher: Fetcher
    requested: RootRequirement
    kept: LockedPackage | None
    """The existing lock's entry, whose address and hash are used again."""

    def added_to(self, offered: Iterable[Listed]) -> list[Listed]:
        """Return all releases, best first. A release with a wheel and no warning comes before a newer one.

        Another index is asked only if nothing else fits, since most builds on PyPI serve every flavour.
        """
        fit = self.fit
        releases = [entry for entry in offered if not self._is_unrelated(*entry)]
        if wheels := sorted(fit.trusted_wheels(), key=self._rank, reverse=True):
            releases = sorted([*releases, *map(self._release_of, wheels)], key=self._order, reverse=True)
        else:
            releases.sort(key=lambda entry: not fit.findings(entry[0]), reverse=True)
        if not any(map(self._is_usable, releases)) and (index := fit.index(self.requested)):
            builds = self.fetcher.releases(index, fit.extension.name)
            flavour = index.partition("/")[2]
            releases[:0] = [(one.version, one) for one in builds if one.version.local == flavour]
        return releases

    def _is_unrelated(self, version: Version, release: Release) -> bool:
        """Return whether a release is another project's. A pin that only PyPI can meet asks for that one."""
        extension = self.fit.extension
        if not extension.unrelated_on_pypi or version.local or release.source != PYPI:
            return False
        return self.requested.pin != version or any(public(w.build) == version for w in extension.wheels)

    def _has_wheel(self, release: Release) -> bool:
        platform, python = self.fit.judge.target.platform, self.fit.judge.target.python
        both = tag_ranks(platform, python), newer_glibc_ranks(platform, python)
        return any(map(release.wheels_for, both))

    def _is_usable(self, entry: Listed) -> bool:
        version, release = entry
        is_sound = self.requested.admits(version) and not errors_in(self.fit.findings(version))
        return is_sound and self._has_wheel(release)

    def _order(self, entry: Listed) -> tuple[bool, bool, Version]:
        version, release = entry
        return self._has_wheel(release), not self.fit.findings(version), public(version)

    def _is_kept(self, wheel: RecordedWheel) -> bool:
        return self.kept is not None and self.kept.source == wheel.lock_source

    def _rank(self, wheel: RecordedWheel) -> tuple[object, ...]:
        return self._is_kept(wheel), *self.fit.rank(wheel)

    def _release_of(self, wheel: RecordedWheel) -> Listed:
        extension = self.fit.extension
        if self.kept and self._is_kept(wheel) and not wheel.sha256:
            wheel = replace(wheel, sha256=self.kept.files[0].sha256)
        requires = extension.binding(wheel.build, self.fit.judge.target.platform).requires
        if requires is None and self.fit.torch is None:
            requires = (TORCH,)  # A solution with any torch is never locked, so it is not worth a request.
        return wheel.build, self.fetcher.release_of(extension.name, wheel, requires)

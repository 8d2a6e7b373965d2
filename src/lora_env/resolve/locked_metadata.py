"""Read what the packages of a lock require of each other, which the lock itself does not record."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping

from packaging.requirements import InvalidRequirement

from lora_env.distributions.metadata import Metadata
from lora_env.environment.venvs import Installed
from lora_env.errors import LoraEnvError
from lora_env.index.pages import File
from lora_env.index.releases import Release
from lora_env.lockfile.graph import dependents
from lora_env.lockfile.model import Lock, LockedPackage
from lora_env.matrix.flavours import public
from lora_env.resolve.fetch.fetcher import Fetcher
from lora_env.resolve.root_requirements import RootRequirement
from lora_env.resolve.solver.requires_dist import Dependency, dependency_in


class LockedMetadata:
    """Reads each locked package's requirements from the venv, or else from its wheel. Nothing is built."""

    def __init__(
        self,
        lock: Lock,
        asked: Mapping[str, RootRequirement],
        installed: Mapping[str, Installed],
        fetcher: Fetcher,
    ) -> None:
        self._lock = lock
        self._asked = asked
        self._installed = installed
        self._fetcher = fetcher
        self._packages = {package.name: package for package in lock.packages}
        self._extras: dict[str, set[str]] = {}

    def needs(self, parent: str, name: str) -> list[Dependency] | None:
        """Return what `parent` requires of the package `name`, or None if that cannot be read."""
        if (lines := self._requires(self._packages[parent])) is None:
            return None
        lines = [line for line in lines if _is_about(line, name)]
        extras = self._extras_of(parent) if any("extra" in line for line in lines) else ()
        return [needed for needed in self.dependencies(lines, extras) if needed.name == name]

    def dependencies(self, lines: Iterable[str], extras: Iterable[str] = ()) -> Iterator[Dependency]:
        """Yield the requirements among these lines of metadata that apply to the lock's target."""
        target = self._lock.target
        for line in lines:
            for extra in ("", *extras):
                with contextlib.suppress(InvalidRequirement):
                    if needed := dependency_in(line, extra, target.platform, target.python):
                        yield needed

    def _extras_of(self, name: str) -> set[str]:
        if name not in self._extras:
            extras = self._extras[name] = set(self._asked.get(name, RootRequirement()).extras)
            for parent in (*dependents(self._lock, name), name):
                extras.update(extra for needed in self.needs(parent, name) or () for extra in needed.extras)
        return set(self._extras[name])

    def _requires(self, package: LockedPackage) -> Iterable[str] | None:
        installed = self._installed.get(package.name)
        if installed and public(installed.version) == public(package.version):
            return [str(needed) for needed in installed.requires(self._lock.target, any_extra=True)]
        try:
            metadata = self._of_wheel(package)
        except LoraEnvError:
            return None
        return metadata.requires if metadata else None

    def _of_wheel(self, package: LockedPackage) -> Metadata | None:
        if not (package.files and package.files[0].name.endswith(".whl")):
            return None
        fetcher, source, name = self._fetcher, package.source, package.name
        recorded = [] if ":" in source else fetcher.recorded(source, name, self._lock.target.platform)

        def wheel_among(releases: list[Release]) -> File | None:
            wheels = (wheel for release in releases for wheel in release.wheels)
            return next((wheel for wheel in wheels if wheel.name == package.files[0].name), None)

        wheel = wheel_among(recorded) or wheel_among(fetcher.releases(source, name))
        return fetcher.metadata(source, wheel) if wheel else None


def _is_about(line: str, name: str) -> bool:
    return line.lower().replace("_", "-").replace(".", "-").lstrip().startswith(name)

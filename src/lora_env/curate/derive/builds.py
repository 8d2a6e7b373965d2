"""This module reads what published wheels were built for, which is what `builds/` holds.

One wheel is read for each release and platform. Range requests fetch only the few files in it that matter.
"""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from lora_env import finding_ids
from lora_env.curate.derive.parallel import map_in_parallel
from lora_env.curate.derive.plan import Plan
from lora_env.distributions import binaries
from lora_env.distributions.binaries.readers import READERS, Facts, Wheel
from lora_env.distributions.metadata import allows_python
from lora_env.errors import OutsideError
from lora_env.index.client import Index
from lora_env.index.pages import File
from lora_env.index.releases import Release, releases_of
from lora_env.matrix import builds
from lora_env.matrix.builds import Build
from lora_env.matrix.flavours import Flavour, flavour_in
from lora_env.matrix.load import Matrix
from lora_env.matrix.stacks import PYPI
from lora_env.platforms import tag_ranks
from lora_env.resolve.fetch.fetcher import Fetcher
from lora_env.tables import Table
from lora_env.target import PLATFORMS, Target
from lora_env.values import Struct

_UNREADABLE_FIX = "Upgrade lora-env, or write this release's row by hand."


class WheelSet(Struct, frozen=True, eq=False):
    """The wheels that an index has of one release for one platform."""

    index: str
    package: str
    version: Version
    platform: str
    wheels: Mapping[str, File]
    """The best wheel for each Python that has one, with the oldest Python first."""

    def target(self, python: str) -> Target:
        """Return a target of this platform, against which the wheels' markers can be evaluated."""
        os, arch = self.platform.split("-")
        return Target(os=os, arch=arch, python=python, backend="cpu")

    def build_in(self, matrix: Matrix) -> Build | None:
        """Return the entry that the matrix's `builds/` has for this release and platform, if any."""
        return matrix.builds(self.package).get(self.version, {}).get(self.platform)


class WheelReader:
    """A wheel reader lists the wheels on an index and reads what they were built for, each only once."""

    def __init__(
        self, fetcher: Fetcher, plan: Plan, announce: Callable[[str], None], *, kernels: bool = True
    ) -> None:
        """Without `kernels`, the libraries that a wheel bundles are only listed, and not downloaded."""
        self.fetcher = fetcher
        self.plan = plan
        self.kernels = kernels
        self._announce = announce
        self._announce_lock = threading.Lock()
        self._wheel_sets: dict[tuple[str, str], list[WheelSet]] = {}
        self._builds: dict[WheelSet, Build | None] = {}

    def announce(self, text: str) -> None:
        """Pass on a line of progress, from one thread at a time."""
        with self._announce_lock:
            self._announce(text)

    def list_wheels(self, index: str, package: str) -> list[WheelSet]:
        """Return a package's wheels on an index, oldest first, without pre-releases and yanked files."""
        if (index, package) not in self._wheel_sets:
            wheel_sets = [
                WheelSet(index, package, release.version, platform, wheels)
                for release in reversed(self.fetcher.releases(index, package))
                if not release.version.is_prerelease
                for platform in PLATFORMS
                if (wheels := _best_wheels(release, platform, self.plan.pythons))
            ]
            # Wheel sets compare by identity, so two threads that get here must end up with the same list.
            self._wheel_sets.setdefault((index, package), wheel_sets)
        return self._wheel_sets[index, package]

    def list_flavour_wheels(self, index: str, package: str, flavour: Flavour) -> list[WheelSet]:
        """Return a package's wheels on an index, except those that are labelled as another flavour."""
        return [
            wheel_set
            for wheel_set in self.list_wheels(index, package)
            if flavour_in(wheel_set.version.local) in (None, flavour)
        ]

    def list_planned_wheels(self, package: str) -> list[WheelSet]:
        """Return a package's wheels on PyPI, from the oldest release that the plan wants read."""
        oldest = self.plan.since[package]
        return [wheel_set for wheel_set in self.list_wheels(PYPI, package) if wheel_set.version >= oldest]

    def list_missing_wheels(self, package: str, matrix: Matrix) -> list[WheelSet]:
        """Return the planned wheels that the matrix has no build for, or that have since gained a Python."""
        return [
            wheel_set
            for wheel_set in self.list_planned_wheels(package)
            if (build := wheel_set.build_in(matrix)) is None or set(build.pythons) < set(wheel_set.wheels)
        ]

    def read_all(self, wheel_sets: Iterable[WheelSet]) -> list[Build]:
        """Read many wheel sets in parallel. A later `read` of any of them then needs no request."""
        return [build for build in map_in_parallel(self.read, dict.fromkeys(wheel_sets)) if build]

    def read(self, wheel_set: WheelSet) -> Build | None:
        """Return what a release's wheels were built for, or None if they hold nothing compiled."""
        if wheel_set not in self._builds:
            self._builds[wheel_set] = self._read_oldest_wheel(wheel_set)
        return self._builds[wheel_set]

    def _read_oldest_wheel(self, wheel_set: WheelSet) -> Build | None:
        """Read the oldest Python's wheel, since torch omits its triton pin on a Python newer than triton."""
        python, file = next(iter(wheel_set.wheels.items()))
        facts = self._fetch_facts(wheel_set, python, file)
        if facts is None:
            return None
        entry = {
            "version": str(wheel_set.version),
            "platform": wheel_set.platform,
            "pythons": " ".join(wheel_set.wheels),
            "wheel": file.name,
            **{key: value for key, value in facts.items() if value != ""},
        }
        return builds.read_build(wheel_set.package, Table(entry, file.name, _UNREADABLE_FIX))

    def _fetch_facts(self, wheel_set: WheelSet, python: str, file: File) -> Facts | None:
        """Return a wheel's facts from the cache, or else read them and cache them by the wheel's hash."""
        sources, reader = self.fetcher.sources, self.plan.readers[wheel_set.package]
        key_parts = (file.sha256, wheel_set.platform, python, reader, self.kernels, _readers_digest())
        key = " ".join(map(str, key_parts))
        # The facts are cached inside a list, which tells a cached None from a miss.
        cached: list[Facts | None] | None = sources.cache.get("builds-1", key) if file.sha256 else None
        if cached is not None:
            return cached[0]
        self.announce(f"Reading {file.name} ({wheel_set.index}, {wheel_set.platform})")
        facts = read_build(
            sources.index(wheel_set.index),
            wheel_set.package,
            reader,
            wheel_set.version,
            file,
            wheel_set.target(python),
            dependency_index=sources.default,
            kernels=self.kernels,
        )
        if file.sha256:
            sources.cache.put("builds-1", key, [facts])
        return facts


def read_build(
    index: Index,
    package: str,
    reader: str,
    version: Version,
    file: File,
    target: Target,
    *,
    dependency_index: Index | None = None,
    kernels: bool = True,
) -> Facts | None:
    """Return what the named reader finds in a wheel, or None if the wheel holds nothing compiled.

    A wheel may pin its libraries through another package, such as cuda-toolkit. That package is looked up on
    `dependency_index`, or by default on `index`.
    """

    def requirements_of(requirement: Requirement) -> Sequence[str]:
        name, source = canonicalize_name(requirement.name), dependency_index or index
        for release in releases_of(name, source.files(name)):
            if release.wheels and requirement.specifier.contains(release.version):
                return source.metadata(release.wheels[0]).requires
        return ()

    with index.open_wheel(file) as archive:
        try:
            return READERS[reader](
                Wheel(package, version, file.name, archive, target, requirements_of, kernels)
            )
        except (SyntaxError, ValueError, KeyError, AttributeError, TypeError) as error:
            raise OutsideError(
                f"{file.name} does not say what it was built for in the way that earlier ones do: {error}",
                _UNREADABLE_FIX,
                id=finding_ids.UNREADABLE_WHEEL,
            ) from None


def _best_wheels(release: Release, platform: str, pythons: Sequence[str]) -> dict[str, File]:
    """Return the best wheel that is not yanked for each of the Pythons that has one."""
    best = {}
    for python in pythons:
        for wheel in release.wheels_for(tag_ranks(platform, python)):
            if wheel.yanked is None and allows_python(wheel.requires_python, python):
                best[python] = wheel
                break
    return best


@cache
def _readers_digest() -> str:
    """Return a hash of the readers' source code, so that a changed reader is not answered from the cache."""
    paths = sorted(Path(binaries.__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()

"""Reading what published wheels were built for, by range requests: one for each release and platform."""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TypeVar

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from lora_env import finding_ids
from lora_env.curate.derive.plan import Plan
from lora_env.distributions.binaries import fatbin, readers
from lora_env.distributions.binaries.readers import READERS, Facts, Wheel
from lora_env.distributions.metadata import allows_python
from lora_env.errors import OutsideError
from lora_env.index.client import Index
from lora_env.index.pages import File
from lora_env.index.releases import Release, releases_of
from lora_env.matrix import builds
from lora_env.matrix.builds import Build
from lora_env.matrix.stacks import PYPI
from lora_env.platforms import tag_ranks
from lora_env.resolve.fetch.fetcher import Fetcher
from lora_env.tables import Table
from lora_env.target import PLATFORMS, Target
from lora_env.values import Struct

T = TypeVar("T")
R = TypeVar("R")
_THREADS = 6


class Published(Struct, frozen=True, eq=False):
    """One release's wheels for one platform."""

    index: str
    package: str
    version: Version
    platform: str
    wheels: Mapping[str, File]
    """The best for each Python that has one, oldest Python first."""

    def target(self, python: str) -> Target:
        os, arch = self.platform.split("-")
        return Target(os=os, arch=arch, python=python, backend="cpu")


def in_parallel(work: Callable[[T], R], jobs: Iterable[T]) -> list[R]:
    pool = ThreadPoolExecutor(_THREADS)
    try:
        return list(pool.map(work, jobs))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _wheels(release: Release, platform: str, pythons: Sequence[str]) -> dict[str, File]:
    found = {}
    for python in pythons:
        for wheel in release.wheels_for(tag_ranks(platform, python)):
            if wheel.yanked is None and allows_python(wheel.requires_python, python):
                found[python] = wheel
                break
    return found


@cache
def _code_digest() -> str:
    """So that a changed reader is not answered from the cache."""
    paths = [Path(module.__file__ or "") for module in (readers, fatbin)]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def read_build(
    index: Index,
    package: str,
    reader: str,
    version: Version,
    file: File,
    target: Target,
    *,
    others_from: Index | None = None,
    kernels: bool = True,
) -> Facts | None:
    """`others_from` has the packages through which the wheel pins its libraries, if `index` does not."""

    def requirements_of(requirement: Requirement) -> Sequence[str]:
        name, source = canonicalize_name(requirement.name), others_from or index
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
                f"{file.name} does not say what it was built for in the way of earlier releases: {error}",
                "Upgrade lora-env, or write its row by hand.",
                id=finding_ids.UNREADABLE_WHEEL,
            ) from None


class WheelReader:
    def __init__(
        self, fetcher: Fetcher, plan: Plan, announce: Callable[[str], None], *, kernels: bool = True
    ) -> None:
        """Without `kernels`, bundled libraries are only listed, which saves downloading each of them."""
        self.fetcher = fetcher
        self.plan = plan
        self._announce = announce
        self._speaking = threading.Lock()
        self.kernels = kernels
        self._published: dict[tuple[str, str], list[Published]] = {}
        self._read: dict[Published, Build | None] = {}

    def announce(self, text: str) -> None:
        with self._speaking:
            self._announce(text)

    def published(self, index: str, package: str) -> list[Published]:
        """Oldest first, without pre-releases and yanked files."""
        if (index, package) not in self._published:
            found = [
                Published(index, package, release.version, platform, wheels)
                for release in reversed(self.fetcher.releases(index, package))
                if not release.version.is_prerelease
                for platform in PLATFORMS
                if (wheels := _wheels(release, platform, self.plan.pythons))
            ]
            self._published.setdefault((index, package), found)
        return self._published[index, package]

    def on_pypi(self, package: str) -> list[Published]:
        """Those that the plan wants read."""
        return [one for one in self.published(PYPI, package) if one.version >= self.plan.since[package]]

    def read_all(self, wanted: Iterable[Published]) -> list[Build]:
        return [build for build in in_parallel(self.read, dict.fromkeys(wanted)) if build]

    def read(self, one: Published) -> Build | None:
        """None for a wheel that holds nothing compiled."""
        if one not in self._read:
            # The oldest Python's, since torch leaves out its triton pin on a Python newer than triton.
            python, file = next(iter(one.wheels.items()))
            head = {
                "version": str(one.version),
                "platform": one.platform,
                "pythons": " ".join(one.wheels),
                "wheel": file.name,
            }
            facts = self._facts(one, python, file)
            entry = {**head, **{key: value for key, value in (facts or {}).items() if value != ""}}
            table = Table(entry, file.name, "Upgrade lora-env, or write its row by hand.")
            self._read[one] = None if facts is None else builds.read_build(one.package, table)
        return self._read[one]

    def _facts(self, one: Published, python: str, file: File) -> Facts | None:
        sources, reader = self.fetcher.sources, self.plan.readers[one.package]
        key = " ".join(map(str, (file.sha256, one.platform, python, reader, self.kernels, _code_digest())))
        known: list[Facts | None] | None = sources.cache.get("builds-1", key) if file.sha256 else None
        if known is None:
            self.announce(f"Reading {file.name} ({one.index}, {one.platform})")
            arguments = (one.package, reader, one.version, file, one.target(python))
            index = sources.index(one.index)
            known = [read_build(index, *arguments, others_from=sources.default, kernels=self.kernels)]
            if file.sha256:
                sources.cache.put("builds-1", key, known)
        return known[0]

"""Wheel tags and environment markers of a target. Nothing here looks at the host."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import cache

from packaging import tags
from packaging.markers import Marker

from lora_env.target import Target, numbers

BASELINE_GLIBC = 28
"""torch's own wheels need glibc 2.28, so a lock asks for no more unless a package leaves no choice."""
NEWEST_GLIBC = 39
MACOS = (14, 0)
_MOST_TAGS = 1000
_OLD_MANYLINUX = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


@cache
def _tags(pythons: str, abis: str, platforms: str) -> frozenset[str]:
    parts = (part.lower().split(".") for part in (pythons, abis, platforms))
    return frozenset(map("-".join, itertools.islice(itertools.product(*parts), _MOST_TAGS)))


def tags_of(wheel_name: str) -> frozenset[str]:
    """As `cp311-cp311-win_amd64`. Text compares many times faster than packaging's tags."""
    parts = wheel_name[:-4].split("-")
    return _tags(*parts[-3:]) if len(parts) >= 3 else frozenset()


class Ranks(dict[str, int]):
    """The tags that can be installed; lower is better."""

    def __init__(self, ranks: dict[str, int], platforms: list[str]) -> None:
        super().__init__(ranks)
        platforms = [*platforms, "any"]
        self._may_fit = cache(
            lambda end: end.endswith(".whl") and not set(end.lower().split(".")).isdisjoint(platforms)
        )

    def of(self, name: str) -> int | None:
        """The best among a wheel's tags. None if it has none of them, or is no wheel."""
        if not self._may_fit(name.rpartition("-")[2]):
            return None
        return min(map(self.__getitem__, self.keys() & tags_of(name)), default=None)


def _platform_tags(platform: str) -> Iterator[str]:
    os, arch = platform.split("-")
    if os == "windows":
        yield "win_amd64"
    elif os == "macos":
        yield from tags.mac_platforms(MACOS, arch)
    else:
        for minor in range(BASELINE_GLIBC, 4, -1):
            yield f"manylinux_2_{minor}_{arch}"
            if minor in _OLD_MANYLINUX:
                yield f"{_OLD_MANYLINUX[minor]}_{arch}"
        yield f"linux_{arch}"


def _ranked(python: str, platforms: list[str]) -> Ranks:
    version = numbers(python)
    name = "cp" + python.replace(".", "")
    ordered = [
        *tags.cpython_tags(version, [name], platforms),
        *tags.compatible_tags(version, name, platforms),
    ]
    return Ranks({str(tag): rank for rank, tag in reversed(list(enumerate(ordered)))}, platforms)


@cache
def tag_ranks(platform: str, python: str) -> Ranks:
    """The tags that every machine of this kind can install; lower is better."""
    return _ranked(python, list(_platform_tags(platform)))


@cache
def newer_glibc_ranks(platform: str, python: str) -> Ranks:
    """Tags that only newer Linux distributions can install, the least demanding first."""
    os, arch = platform.split("-")
    minors = range(BASELINE_GLIBC + 1, NEWEST_GLIBC + 1)
    return (
        _ranked(python, [f"manylinux_2_{minor}_{arch}" for minor in minors])
        if os == "linux"
        else Ranks({}, [])
    )


@cache
def marker_environment(platform: str, python: str) -> dict[str, str]:
    os, arch = platform.split("-")
    system, sys_platform = {
        "linux": ("Linux", "linux"),
        "windows": ("Windows", "win32"),
        "macos": ("Darwin", "darwin"),
    }[os]
    return {
        "implementation_name": "cpython",
        "implementation_version": f"{python}.0",
        "os_name": "nt" if os == "windows" else "posix",
        "platform_machine": "AMD64" if os == "windows" else arch,
        "platform_python_implementation": "CPython",
        "platform_release": "",
        "platform_system": system,
        "platform_version": "",
        "python_full_version": f"{python}.0",
        "python_version": python,
        "sys_platform": sys_platform,
    }


def applies(marker: Marker | None, target: Target, extra: str = "") -> bool:
    return marker is None or holds_on(marker, target.platform, target.python, extra)


def holds_on(marker: Marker | None, platform: str, python: str, extra: str = "") -> bool:
    """A marker that cannot be evaluated does not."""
    if marker is None:
        return True
    try:
        return marker.evaluate({**marker_environment(platform, python), "extra": extra})
    except (ValueError, KeyError):
        return False

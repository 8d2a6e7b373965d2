"""The wheel tags and environment markers of a target. Nothing here looks at the machine that runs it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import cache

from packaging import tags
from packaging.markers import Marker

from lora_env.target import Target, numbers

BASELINE_GLIBC = 28
"""The minor version of glibc 2 that a lock assumes, because torch's own wheels need 2.28.

A lock asks for a newer glibc only if a package leaves no choice.
"""
NEWEST_GLIBC = 39
MACOS = (14, 0)
"""The version of macOS that a lock assumes."""
_MOST_TAGS = 1000
_OLD_MANYLINUX = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


def tags_of(wheel_name: str) -> frozenset[str]:
    """Return a wheel's tags as text such as `cp311-cp311-win_amd64`, or none if its name is malformed."""
    parts = wheel_name[:-4].split("-")
    return _expand_tags(*parts[-3:]) if len(parts) >= 3 else frozenset()


@cache
def _expand_tags(pythons: str, abis: str, platforms: str) -> frozenset[str]:
    """Expand dotted sets such as `py2.py3` into tags. Unlike packaging's parser, this has a limit."""
    parts = (part.lower().split(".") for part in (pythons, abis, platforms))
    return frozenset(map("-".join, itertools.islice(itertools.product(*parts), _MOST_TAGS)))


class Ranks(dict[str, int]):
    """The rank of each wheel tag that a target can install. A lower rank is a better match."""

    def of(self, name: str) -> int | None:
        """Return the best rank among a wheel's tags, or None if the file is not an installable wheel."""
        if not name.endswith(".whl"):
            return None
        ranks = [self[tag] for tag in tags_of(name) if tag in self]
        return min(ranks) if ranks else None


def _platform_tags(platform: str) -> Iterator[str]:
    """Yield the platform tags that every machine of this platform supports, best first."""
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


def _rank_tags(python: str, platforms: list[str]) -> Ranks:
    version = numbers(python)
    name = "cp" + python.replace(".", "")
    ordered = [
        *tags.cpython_tags(version, [name], platforms),
        *tags.compatible_tags(version, name, platforms),
    ]
    return Ranks({str(tag): rank for rank, tag in reversed(list(enumerate(ordered)))})


@cache
def tag_ranks(platform: str, python: str) -> Ranks:
    """Return the tags that every machine with this platform and Python can install."""
    return _rank_tags(python, list(_platform_tags(platform)))


@cache
def newer_glibc_ranks(platform: str, python: str) -> Ranks:
    """Return the tags of wheels for newer Linux distributions, with the least demanding ranked best."""
    os, arch = platform.split("-")
    minors = range(BASELINE_GLIBC + 1, NEWEST_GLIBC + 1)
    return (
        _rank_tags(python, [f"manylinux_2_{minor}_{arch}" for minor in minors]) if os == "linux" else Ranks()
    )


@cache
def marker_environment(platform: str, python: str) -> dict[str, str]:
    """Return the values of the PEP 508 marker variables for a platform and a minor version of Python."""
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
    """Return whether a requirement with this marker applies to the target, given the requested `extra`."""
    return marker is None or holds_on(marker, target.platform, target.python, extra)


def holds_on(marker: Marker | None, platform: str, python: str, extra: str = "") -> bool:
    """Return whether a marker is true for a platform and Python. One that cannot be evaluated is false."""
    if marker is None:
        return True
    try:
        return marker.evaluate({**marker_environment(platform, python), "extra": extra})
    except (ValueError, KeyError):
        return False

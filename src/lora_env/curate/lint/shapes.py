"""Checks of single values that several kinds of row share."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from lora_env.curate.lint.faults import CONTRADICTION, DUPLICATE, MALFORMED, Fault, Place
from lora_env.matrix.flavours import public
from lora_env.platforms import newer_glibc_ranks, tag_ranks
from lora_env.resolve.root_requirements import disjoint

_ARCHITECTURES = {
    "nvidia": (r"(sm|compute)_[1-9][0-9]{1,2}[af]?", "sm_86 or compute_80"),
    "amd": (r"gfx[1-9][0-9]{1,2}(-[0-9])?([0-9a-f]|-generic)", "gfx1100"),
}


def architectures(place: Place, key: str, names: Sequence[str], vendor: str) -> Iterator[Fault]:
    pattern, example = _ARCHITECTURES.get(vendor, (r".+", ""))
    if bad := [name for name in names if not re.fullmatch(pattern, name)]:
        problem = f"holds {', '.join(bad)}, which no {vendor} GPU runs"
        yield place.fault(MALFORMED, key, problem, f"Write each like {example}.")
    yield from repeats(place, key, names)


def pythons(place: Place, names: Sequence[str]) -> Iterator[Fault]:
    if not names or not all(re.fullmatch(r"3\.[1-9][0-9]?", name) for name in names):
        problem = f"is {' '.join(names) or 'empty'}"
        yield place.fault(MALFORMED, "pythons", problem, "List each Python's major and minor, as in 3.12.")
    yield from repeats(place, "pythons", names)


def repeats(place: Place, key: str, names: Sequence[str]) -> Iterator[Fault]:
    if twice := sorted({name for name in names if names.count(name) > 1}):
        yield place.fault(DUPLICATE, key, f"holds {', '.join(twice)} twice", "Remove one.")


def finding_id(place: Place, key: str, text: str) -> Iterator[Fault]:
    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", text):
        yield place.fault(MALFORMED, key, f"is {text!r}", "Use lower-case words and hyphens: torch-mismatch.")


def admits_nothing(specifier: SpecifierSet) -> bool:
    return disjoint(specifier, SpecifierSet())


@cache
def _platform_tags(platform: str) -> frozenset[str]:
    return frozenset(
        tag.rpartition("-")[2] for ranks in (tag_ranks, newer_glibc_ranks) for tag in ranks(platform, "3.12")
    )


def wheel(place: Place, key: str, file: str, name: str, version: Version, platform: str) -> Iterator[Fault]:
    """The file's name must say what its row says."""
    try:
        its_name, its_version, _, tags = parse_wheel_filename(file)
    except InvalidWheelFilename:
        yield place.fault(MALFORMED, key, f"holds {file!r}", "Give a wheel's file name.")
        return
    fix = "Correct the row, or move the file to the row that it belongs to."
    if its_name != canonicalize_name(name) or version not in (its_version, public(its_version)):
        yield place.fault(CONTRADICTION, key, f"holds {file}, which is not {name} {version}", fix)
    elif not any(tag.platform in _platform_tags(platform) for tag in tags):
        yield place.fault(CONTRADICTION, key, f"holds {file}, which is not for {platform}", fix)

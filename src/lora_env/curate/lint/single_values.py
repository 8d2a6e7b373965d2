"""Checks of single values that several kinds of row share."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from lora_env.curate.lint.faults import Fault, Place
from lora_env.finding_ids import MATRIX_CONTRADICTION, MATRIX_DUPLICATE, MATRIX_MALFORMED
from lora_env.matrix.flavours import public
from lora_env.platforms import newer_glibc_ranks, tag_ranks
from lora_env.resolve.root_requirements import disjoint

_ARCHITECTURES = {
    "nvidia": (r"(sm|compute)_[1-9][0-9]{1,2}[af]?", "sm_86 or compute_80"),
    "amd": (r"gfx[1-9][0-9]{1,2}(-[0-9])?([0-9a-f]|-generic)", "gfx1100"),
}


def check_architectures(place: Place, key: str, names: Sequence[str], vendor: str) -> Iterator[Fault]:
    """Yield a fault for architectures that are not spelt as the vendor's are, or are listed twice."""
    pattern, example = _ARCHITECTURES.get(vendor, (r".+", ""))
    if bad := [name for name in names if not re.fullmatch(pattern, name)]:
        problem = f"holds {', '.join(bad)}, which no {vendor} GPU runs"
        yield place.fault(MATRIX_MALFORMED, key, problem, f"Write each like {example}.")
    yield from check_repeats(place, key, names)


def check_pythons(place: Place, names: Sequence[str]) -> Iterator[Fault]:
    """Yield a fault unless the list holds one or more versions like `3.12`, each once."""
    if not names or not all(re.fullmatch(r"3\.[1-9][0-9]?", name) for name in names):
        problem = f"is {' '.join(names) or 'empty'}"
        yield place.fault(
            MATRIX_MALFORMED, "pythons", problem, "List each Python's major and minor, as in 3.12."
        )
    yield from check_repeats(place, "pythons", names)


def check_repeats(place: Place, key: str, names: Sequence[str]) -> Iterator[Fault]:
    """Yield a fault if the list holds a name twice."""
    if twice := sorted({name for name in names if names.count(name) > 1}):
        yield place.fault(MATRIX_DUPLICATE, key, f"holds {', '.join(twice)} twice", "Remove one.")


def check_finding_id(place: Place, key: str, text: str) -> Iterator[Fault]:
    """Yield a fault unless the text has the form of a finding's id. Users may coin ids of their own."""
    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", text):
        yield place.fault(
            MATRIX_MALFORMED, key, f"is {text!r}", "Use lower-case words and hyphens: torch-mismatch."
        )


def admits_nothing(specifier: SpecifierSet) -> bool:
    """Return whether no version can satisfy the specifier."""
    return disjoint(specifier, SpecifierSet())


@cache
def _platform_tags(platform: str) -> frozenset[str]:
    """Return the platform tags that a wheel for this platform may have."""
    return frozenset(
        tag.rpartition("-")[2] for ranks in (tag_ranks, newer_glibc_ranks) for tag in ranks(platform, "3.12")
    )


def check_wheel(
    place: Place, key: str, file: str, name: str, version: Version, platform: str
) -> Iterator[Fault]:
    """Yield a fault unless a wheel's file name has the package, version and platform of its row."""
    try:
        wheel_name, wheel_version, _, tags = parse_wheel_filename(file)
    except InvalidWheelFilename:
        yield place.fault(MATRIX_MALFORMED, key, f"holds {file!r}", "Give a wheel's file name.")
        return
    fix = "Correct the row, or move the file to the row that it belongs to."
    if wheel_name != canonicalize_name(name) or version not in (wheel_version, public(wheel_version)):
        yield place.fault(MATRIX_CONTRADICTION, key, f"holds {file}, which is not {name} {version}", fix)
    elif not any(tag.platform in _platform_tags(platform) for tag in tags):
        yield place.fault(MATRIX_CONTRADICTION, key, f"holds {file}, which is not for {platform}", fix)

"""Read a line of a package's `Requires-Dist` as it applies to one target.

The same lines and markers recur across releases, stacks and targets, so each is parsed once.
"""

from __future__ import annotations

from functools import cache

from packaging.markers import InvalidMarker, Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from lora_env.distributions.metadata import repair_specifiers
from lora_env.platforms import holds_on
from lora_env.values import Struct

_parse_marker = cache(Marker)


class Dependency(Struct, frozen=True):
    """A requirement that applies to the target, with its name and extras normalised."""

    name: str
    specifier: SpecifierSet
    extras: tuple[str, ...] = ()
    url: str | None = None


@cache
def dependency_in(text: str, extra: str, platform: str, python: str) -> Dependency | None:
    """Return the dependency that a line declares, or None if the line does not apply.

    With `extra`, only the lines which that extra adds apply. The marker is read before the rest, because
    published packages have malformed lines under extras that nobody asks for. A malformed line that does
    apply raises `InvalidRequirement`.
    """
    _, has_marker, condition = text.rpartition(";")
    try:
        marker = _parse_marker(condition) if has_marker else None
    except InvalidMarker:  # Either the marker is malformed, or the semicolon is part of a URL.
        if not extra and "extra" in condition and "@" not in text:
            return None
        marker = Requirement(repair_specifiers(text)).marker
    return _parse_dependency(text) if _applies(marker, extra, platform, python) else None


@cache
def _applies(marker: Marker | None, extra: str, platform: str, python: str) -> bool:
    return holds_on(marker, platform, python, extra) and not (extra and holds_on(marker, platform, python))


@cache
def _parse_dependency(text: str) -> Dependency:
    parsed = Requirement(repair_specifiers(text))
    extras = tuple(map(canonicalize_name, parsed.extras))
    return Dependency(canonicalize_name(parsed.name), parsed.specifier, extras, parsed.url)

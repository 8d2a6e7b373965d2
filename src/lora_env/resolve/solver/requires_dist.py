"""A line of `Requires-Dist`, as it applies to a target. Most lines recur, so each is read once."""

from __future__ import annotations

import re
from functools import cache

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from lora_env.distributions.metadata import repair_specifiers
from lora_env.platforms import holds_on
from lora_env.values import Struct

_PLAIN = re.compile(r"([A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?) *((?:[<>=!~]=? ?[0-9][0-9.]*(?:, ?|$))*)")
_ONE_EXTRA = re.compile(r""" *extra *== *(["'])([\w.-]+)\1 *""")
_specifier = cache(SpecifierSet)


class Dependency(Struct, frozen=True):
    name: str
    specifier: SpecifierSet
    extras: tuple[str, ...] = ()
    url: str | None = None


@cache
def _parsed(text: str) -> Requirement:
    return Requirement(repair_specifiers(text))


@cache
def _dependency(text: str) -> Dependency:
    if (plain := _PLAIN.fullmatch(text)) and not text.rstrip().endswith(","):
        try:
            return Dependency(canonicalize_name(plain[1]), _specifier(plain[2]))
        except InvalidSpecifier as error:
            raise InvalidRequirement(str(error)) from None
    needed = _parsed(text)
    extras = tuple(map(canonicalize_name, needed.extras))
    return Dependency(canonicalize_name(needed.name), needed.specifier, extras, needed.url)


@cache
def dependency_in(text: str, extra: str, platform: str, python: str) -> Dependency | None:
    """None if it does not apply. With `extra`, only what that extra adds. Raises InvalidRequirement."""
    head, has_marker, condition = text.partition(";")
    if not has_marker:
        return None if extra else _dependency(text)
    if only := _ONE_EXTRA.fullmatch(condition):
        is_wanted = extra and canonicalize_name(only[2]) == extra
        return _dependency(text if "@" in head else head) if is_wanted else None
    if not extra and "extra" in condition and " or " not in condition and "!=" not in condition:
        return None  # It is not even parsed, since it may be malformed.
    marker = _parsed(text).marker
    if holds_on(marker, platform, python, extra) and not (extra and holds_on(marker, platform, python)):
        return _dependency(text)
    return None

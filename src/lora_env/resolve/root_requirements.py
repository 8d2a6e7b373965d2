"""The user's lines for one target, merged by package."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from lora_env.matrix.constraints import MatrixConstraint
from lora_env.project.lines import Line
from lora_env.values import Struct, field, replace

ASKED = "(asked for)"
ADDED = "(added with torch)"
"""What stands in a lock's `needed-by` where no package does."""

ANY = SpecifierSet()


class RootRequirement(Struct):
    specifier: SpecifierSet = ANY
    extras: frozenset[str] = frozenset()
    required: bool = False
    """False if the package is only constrained."""
    lines: list[Line] = field(default_factory=list)

    def admits(self, version: Version) -> bool:
        return not self.specifier or self.specifier.contains(version, prereleases=True)

    def unlabelled(self) -> RootRequirement:
        """`==2.5.1+cpu` as `==2.5.1`."""
        pin = self.pin
        return replace(self, specifier=SpecifierSet(f"=={pin.public}")) if pin and pin.local else self

    @property
    def source(self) -> str:
        return next((line.source for line in self.lines if line.source), "")

    @property
    def pin(self) -> Version | None:
        return pin_of(self.specifier)


def merge(lines: Iterable[Line]) -> dict[str, RootRequirement]:
    asked: dict[str, RootRequirement] = {}
    for line in lines:
        if line.name:
            requested = asked.setdefault(line.name, RootRequirement())
            requested.specifier &= line.specifier
            requested.extras |= line.extras
            requested.required |= not line.constraint
            requested.lines.append(line)
    for requested in asked.values():
        if overrides := [line for line in requested.lines if line.override]:
            requested.specifier = SpecifierSet([clause for line in overrides for clause in line.specifier])
    return asked


def binds(constraint: MatrixConstraint, asked: Mapping[str, RootRequirement]) -> bool:
    """Whether a lock of these lines must meet it. A partial one gives way to the user's own line."""
    if constraint.beside and not (constraint.beside in asked and asked[constraint.beside].required):
        return False
    requested = asked.get(constraint.requirement.name)
    return not (
        constraint.partial and requested and disjoint(requested.specifier, constraint.requirement.specifier)
    )


def all_of(specifiers: Iterable[SpecifierSet]) -> SpecifierSet:
    """Where only one bounds anything, that very object, which keeps what it has worked out."""
    bounds = list({id(specifier): specifier for specifier in specifiers if specifier}.values())
    if len(bounds) > 1:
        return SpecifierSet([clause for specifier in bounds for clause in specifier])
    return bounds[0] if bounds else ANY


def pin_of(specifier: SpecifierSet) -> Version | None:
    """The one version that `==` names; the labelled one if it is named both with and without."""
    pins = []
    for clause in specifier:
        if clause.operator in ("==", "===") and not clause.version.endswith("*"):
            try:
                pins.append(Version(clause.version))
            except InvalidVersion:
                continue
    return max(pins, key=lambda pin: (bool(pin.local), pin), default=None)


def disjoint(one: SpecifierSet, other: SpecifierSet) -> bool:
    """Whether no version can meet both."""
    if pin := pin_of(one) or pin_of(other):
        both = one & other
        return not both.contains(pin_of(both) or pin, prereleases=True)
    if not (one and other):
        return (one or other).is_unsatisfiable()
    try:
        return one.is_disjoint(other)
    except ValueError:
        return False


def quoted(lines: Iterable[Line]) -> list[str]:
    """Each line with where it was written, for showing under a refusal."""
    unique = list(dict.fromkeys((line.text, line.origin) for line in lines))
    width = max((len(text) for text, _ in unique), default=0)
    return [f"  {text:<{width}}    {origin}" for text, origin in unique]

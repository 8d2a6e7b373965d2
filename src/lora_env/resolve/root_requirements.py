"""Merge the user's requirement lines for one target into one requirement for each package."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from lora_env.matrix.constraints import MatrixConstraint
from lora_env.project.lines import Line
from lora_env.values import Struct, field, replace

ASKED = "(asked for)"
ADDED = "(added with torch)"
IMPORTED = "(imported)"
"""A lock's `needed-by` holds one of these labels for a package that no other package needs."""

ANY = SpecifierSet()


class RootRequirement(Struct):
    """Everything that the user's lines say about one package."""

    specifier: SpecifierSet = ANY
    extras: frozenset[str] = frozenset()
    required: bool = False
    """This is False if only constraints name the package, so that it need not be installed."""
    lines: list[Line] = field(default_factory=list)

    def admits(self, version: Version) -> bool:
        return not self.specifier or self.specifier.contains(version, prereleases=True)

    def unlabelled(self) -> RootRequirement:
        """Return this requirement without the label of its pin: `==2.5.1+cpu` becomes `==2.5.1`."""
        pin = self.pin
        return replace(self, specifier=SpecifierSet(f"=={pin.public}")) if pin and pin.local else self

    @property
    def source(self) -> str:
        """The index that one of the lines names for this package, or "" if none does."""
        return next((line.source for line in self.lines if line.source), "")

    @property
    def pin(self) -> Version | None:
        return pin_of(self.specifier)


def merge(lines: Iterable[Line]) -> dict[str, RootRequirement]:
    """Combine the lines by package name. An override replaces the bounds of all the other lines."""
    requirements: dict[str, RootRequirement] = {}
    for line in lines:
        if line.name:
            requested = requirements.setdefault(line.name, RootRequirement())
            requested.specifier &= line.specifier
            requested.extras |= line.extras
            requested.required |= not line.constraint
            requested.lines.append(line)
    for requested in requirements.values():
        if overrides := [line for line in requested.lines if line.override]:
            requested.specifier = SpecifierSet([clause for line in overrides for clause in line.specifier])
    return requirements


def binds(constraint: MatrixConstraint, requirements: Mapping[str, RootRequirement]) -> bool:
    """Return whether a constraint of the matrix applies to a lock of these requirements.

    A constraint with `beside` applies only if that package is required too. A `partial` constraint gives way
    to a line of the user's that contradicts it.
    """
    if constraint.beside and not (
        constraint.beside in requirements and requirements[constraint.beside].required
    ):
        return False
    requested = requirements.get(constraint.requirement.name)
    return not (
        constraint.partial and requested and disjoint(requested.specifier, constraint.requirement.specifier)
    )


def all_of(specifiers: Iterable[SpecifierSet]) -> SpecifierSet:
    """Return the intersection of the specifiers.

    If only one of them has any clause, that same object is returned, so that its cached ranges are reused.
    """
    bounds = list({id(specifier): specifier for specifier in specifiers if specifier}.values())
    if len(bounds) > 1:
        return SpecifierSet([clause for specifier in bounds for clause in specifier])
    return bounds[0] if bounds else ANY


def pin_of(specifier: SpecifierSet) -> Version | None:
    """Return the version that `==` pins, or None. Of `==2.5.1,==2.5.1+cpu`, the labelled version wins."""
    pins = []
    for clause in specifier:
        if clause.operator in ("==", "===") and not clause.version.endswith("*"):
            try:
                pins.append(Version(clause.version))
            except InvalidVersion:
                continue
    return max(pins, key=lambda pin: (bool(pin.local), pin), default=None)


def disjoint(one: SpecifierSet, other: SpecifierSet) -> bool:
    """Return whether no version can meet both specifiers."""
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
    """Format each line beside the place where it was written, for display under a refusal."""
    unique = list(dict.fromkeys((line.text, line.origin) for line in lines))
    width = max((len(text) for text, _ in unique), default=0)
    return [f"  {text:<{width}}    {origin}" for text, origin in unique]

"""Define the form in which requirements are given to resolvelib."""

from __future__ import annotations

from collections.abc import Iterable

from packaging.specifiers import SpecifierSet

from lora_env.findings import Finding
from lora_env.matrix.constraints import MatrixConstraint
from lora_env.resolve.root_requirements import ANY
from lora_env.values import Struct


class SolverRequirement(Struct, frozen=True, kw_only=True):
    """A requirement as the resolver sees it: one package, at most one extra, and where it came from."""

    name: str
    extra: str = ""
    specifier: SpecifierSet = ANY
    optional: bool = False
    """If True, this only bounds the package's version, and does not cause it to be installed."""
    implied: bool = False
    """If True, lora-env added this requirement, and the parent's metadata does not have it."""
    any_age: bool = False
    """If True, `--exclude-newer` may be exceeded, because the stack depends on this requirement."""
    constraint: MatrixConstraint | None = None
    """The constraint of the matrix that this requirement stands for, if any."""
    veto: Finding | None = None
    """If set, nothing meets this requirement. That rejects the parent, for the reason given here."""


def requirements_for(name: str, specifier: SpecifierSet, extras: Iterable[str]) -> list[SolverRequirement]:
    """Return a requirement for the package itself, followed by one for each extra."""
    return [SolverRequirement(name=name, extra=extra, specifier=specifier) for extra in ("", *sorted(extras))]

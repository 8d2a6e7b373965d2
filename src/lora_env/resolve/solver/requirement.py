"""A requirement as the resolver sees it: one package, one extra, and the reason for its bound."""

from __future__ import annotations

from collections.abc import Iterable

from packaging.specifiers import SpecifierSet

from lora_env.findings import Finding
from lora_env.matrix.constraints import MatrixConstraint
from lora_env.resolve.root_requirements import ANY
from lora_env.values import Struct


class SolverRequirement(Struct, frozen=True, kw_only=True):
    name: str
    extra: str = ""
    specifier: SpecifierSet = ANY
    optional: bool = False
    """It bounds the package without asking for it."""
    implied: bool = False
    """It is lora-env's addition, not its parent's dependency."""
    any_age: bool = False
    """Its parent is of the stack, or was let past `--exclude-newer` for the stack's sake."""
    constraint: MatrixConstraint | None = None
    veto: Finding | None = None
    """Nothing meets it. This is how a candidate is turned down once its metadata has been read."""


def requirements_for(name: str, specifier: SpecifierSet, extras: Iterable[str]) -> list[SolverRequirement]:
    return [SolverRequirement(name=name, extra=extra, specifier=specifier) for extra in ("", *sorted(extras))]

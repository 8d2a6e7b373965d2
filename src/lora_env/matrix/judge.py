"""The judge says what is wrong with a set of package versions, taken together, on one target.

Every command asks this one judge, so `lock`, `sync` and `check` cannot disagree. Start reading at
`Judge.findings`. `lookup.py` finds the build that a version stands for, and `checks/` holds the checks.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from functools import cache

from packaging.version import Version

from lora_env.findings import Finding, errors_in
from lora_env.matrix.builds import Build
from lora_env.matrix.checks.bindings import check_binding, check_overlaps
from lora_env.matrix.checks.cells import check_against_cell, unavailable_error
from lora_env.matrix.checks.extensions import check_extension
from lora_env.matrix.checks.rules import check_rule, constraints_of_rule
from lora_env.matrix.checks.target import TargetChecks, driver_below
from lora_env.matrix.checks.torch import check_torch
from lora_env.matrix.constraints import MatrixConstraint
from lora_env.matrix.load import Matrix
from lora_env.matrix.lookup import TORCH, BuildLookup
from lora_env.matrix.rules import Rule
from lora_env.matrix.stacks import Stack
from lora_env.matrix.unlisted import Unlisted, unlisted_facts
from lora_env.target import Gpu, Target

__all__ = ["TORCH", "Judge", "driver_below", "once_each"]


class Judge:
    """Judges package versions against a matrix, for one target."""

    def __init__(
        self,
        matrix: Matrix,
        target: Target,
        *,
        installed_builds: Mapping[str, Build] | None = None,
        has_gfx_override: bool | None = None,
        lookup: BuildLookup | None = None,
    ) -> None:
        """Set up a judge.

        `installed_builds` were read from an environment's own files, and take precedence over the matrix.
        `has_gfx_override` says whether `HSA_OVERRIDE_GFX_VERSION` is set. None stands for a lock, for which
        `sync` will set it if torch needs it.
        `lookup` lets judges of the same platform and backend share their cached builds and stacks.
        """
        self.matrix = matrix
        self.target = target
        self._lookup = lookup or BuildLookup(matrix, target.platform, target.backend, installed_builds or {})
        self._checks = TargetChecks(matrix, target, has_gfx_override=has_gfx_override)

        # Callers need the same look-ups as the checks do. `BuildLookup` describes each.
        self.stacks = self._lookup.stacks
        self.stack = self._lookup.stack
        self.flavour = self._lookup.flavour
        self.pypi_build = self._lookup.build
        self.torch_pins = self._lookup.torch_pins

        # The resolver repeats these questions for every candidate and every stack.
        self.about = cache(self._about)
        self.demands = cache(self._demands)
        self._rules = cache(self._applicable_rules)

    def findings(self, versions: Mapping[str, Version], *, whole: bool = False) -> list[Finding]:
        """Return everything that is wrong with these versions together, starting with torch.

        `whole` says that `versions` is a complete environment, so that a missing package is a fault too.
        """
        torch = versions.get(TORCH)
        findings: list[Finding] = []
        for name in sorted(versions, key=lambda name: (name != TORCH, name)):
            findings += self.about(name, versions[name], torch)
            findings += self.unaided(name, versions[name], torch, versions)
            for constraint in self.demands(name, versions[name], torch):
                findings += _check_constraint(constraint, versions, whole=whole)
        findings += check_overlaps(self.matrix, versions)
        if unlisted := self.unlisted(versions):
            findings = unlisted.with_warning(findings)
        return once_each(findings)

    def _about(self, name: str, version: Version, torch: Version | None) -> list[Finding]:
        """Return what is wrong with one package on the target and beside this torch."""
        if name == TORCH:
            findings = list(check_torch(self._lookup, self._checks, version))
        else:
            check = check_extension if name in self.matrix.built_packages else check_binding
            findings = list(check(self._lookup, self._checks, name, version, torch))
        for rule in self._rules(name, version, torch):
            findings += () if rule.unless else check_rule(self.matrix, self.target, rule, version)
        if name != TORCH and not errors_in(findings):
            findings += check_against_cell(self.matrix, self.target.backend, self.stack(torch), name, version)
        return findings

    def _demands(self, name: str, version: Version, torch: Version | None) -> list[MatrixConstraint]:
        """Return what one package needs of other packages, according to the rules and to its build."""
        rules = self._rules(name, version, torch)
        constraints = [constraint for rule in rules for constraint in constraints_of_rule(rule, version)]
        build = self.pypi_build(name, version)
        for needed in build.requirements if build else ():
            fault = self.matrix.catalog.package(needed.name).fault
            message = f"{name} {version} needs {needed}"
            constraints.append(
                MatrixConstraint(name, needed, added=False, fault=fault, message=message, is_pin=True)
            )
        return constraints

    def _applicable_rules(self, name: str, version: Version, torch: Version | None) -> list[Rule]:
        rules = self.matrix.rules_of(name)
        torch_flavour = self.flavour(TORCH, torch) if torch and rules else None
        return [rule for rule in rules if rule.holds(version, self.target, torch, torch_flavour)]

    def binds_well(self, name: str, version: Version, torch: Version | None, extras: frozenset[str]) -> bool:
        """Return whether an extension, with these extras, was built for this torch and this target."""
        return not any(check_binding(self._lookup, self._checks, name, version, torch, extras))

    def unaided(
        self, name: str, version: Version, torch: Version | None, present: Container[str]
    ) -> list[Finding]:
        """Return the errors of a package that imports, but works here only beside one that is not present."""
        rules = [
            rule for rule in self._rules(name, version, torch) if rule.unless and rule.unless not in present
        ]
        return [finding for rule in rules for finding in check_rule(self.matrix, self.target, rule, version)]

    def cautions(self, name: str, version: Version, torch: Version | None) -> list[Finding]:
        """Return the warnings about a package that never keep it out of a lock."""
        rules = [rule for rule in self._rules(name, version, torch) if rule.caution]
        return [finding for rule in rules for finding in check_rule(self.matrix, self.target, rule, version)]

    def lost_features(self, name: str, version: Version, torch: Version | None) -> list[Finding]:
        """Return the warnings that a part of this package cannot work here, though the package imports."""
        rules = [rule for rule in self._rules(name, version, torch) if rule.broken and rule.partial]
        return [finding for rule in rules for finding in check_rule(self.matrix, self.target, rule, version)]

    def unlisted(self, versions: Mapping[str, Version]) -> Unlisted | None:
        """Return the facts about these versions that were read from wheels because the matrix lacks them."""
        return unlisted_facts(self.matrix, versions, self.target.platform, self.stack(versions.get(TORCH)))

    def unavailable(self, stack: Stack, name: str) -> Finding:
        """Return the error for a package that this stack does not offer."""
        return unavailable_error(self.matrix, self.target.backend, stack, name)

    def borrowed_kernels(self, gpu: Gpu, architectures: tuple[str, ...]) -> str | None:
        """Return the `HSA_OVERRIDE_GFX_VERSION` that lets a Radeon run a related card's kernels.

        Return None if `architectures` has kernels for the card itself, or if no override would help.
        """
        return self._checks.gfx_override(gpu, architectures)


def _check_constraint(
    constraint: MatrixConstraint, versions: Mapping[str, Version], *, whole: bool
) -> Iterator[Finding]:
    """Yield a finding if the constrained package has a wrong version, or is required and missing."""
    if constraint.beside and constraint.beside not in versions:
        return
    version = versions.get(constraint.requirement.name)
    if version is None:
        if constraint.added and whole:
            yield constraint.missing()
    elif finding := constraint.judge(version):
        yield finding


def once_each(findings: list[Finding]) -> list[Finding]:
    """Drop repeated findings, keeping only the first for each kind of fault between the same two packages."""
    first: dict[object, Finding] = {}
    for finding in findings:
        fault = (finding.id, finding.severity, frozenset(finding.packages))
        first.setdefault(fault if len(finding.packages) == 2 else finding, finding)
    return list(first.values())

"""Explain a failed resolution in terms of the user's own lines."""

from __future__ import annotations

from collections.abc import Iterable

from packaging.specifiers import SpecifierSet

from lora_env import finding_ids
from lora_env.findings import Finding
from lora_env.matrix.judge import TORCH
from lora_env.matrix.stacks import PYPI
from lora_env.project.lines import Line
from lora_env.resolve.extensions.no_wheel import NoWheel
from lora_env.resolve.root_requirements import RootRequirement, disjoint
from lora_env.resolve.solver.provider import Provider
from lora_env.resolve.solver.release_files import Candidate
from lora_env.resolve.solver.requirement import SolverRequirement
from lora_env.resolve.stacks.refusals import UnknownPackage
from lora_env.values import Struct, replace

Cause = tuple[SolverRequirement, Candidate | None]
"""A requirement that has a part in a conflict, and its parent. The parent of a user's line is None."""
_MOST_SHOWN = 4
_ANOTHER_WHEEL_MENDS = (
    *(finding_ids.SOURCE_BUILD, finding_ids.TORCH_MISMATCH, finding_ids.CUDA_MISMATCH),
    *(finding_ids.YANKED, finding_ids.NO_WHEEL, finding_ids.LIBRARY_MISMATCH),
)


class Conflict(Struct, frozen=True):
    """The reasons why requirements have no solution, and the user's lines that lead to them."""

    findings: list[Finding]
    lines: list[Line]
    torch_bound: SpecifierSet
    """The bounds that the user's pinned packages put on torch. No stack outside them is worth trying."""

    @property
    def packages(self) -> set[str]:
        return {name for finding in self.findings for name in finding.packages}


def explain(provider: Provider, causes: Iterable[Cause]) -> Conflict:
    """Turn the resolver's causes into one finding for each package, and trace them to the user's lines."""
    asked = provider.finder.asked
    by_name: dict[str, list[Cause]] = {}
    for requirement, parent in causes:
        by_name.setdefault(requirement.name, []).append((requirement, parent))
    findings = list(dict.fromkeys(_finding(provider, name, group) for name, group in by_name.items()))[
        :_MOST_SHOWN
    ]

    names: list[str] = []
    for name in (name for finding in findings for name in finding.packages):
        while name and name not in names:
            names.append(name)
            name = "" if asked.get(name, RootRequirement()).required else provider.reached_from.get(name, "")
    torch_bound = SpecifierSet()
    for requirement, parent in by_name.get(TORCH, ()):
        if (
            parent
            and (requested := asked.get(parent.name))
            and requested.required
            and (requested.pin or parent.direct)
        ):
            torch_bound &= requirement.specifier
    return Conflict(
        findings, [line for name in names for line in asked.get(name, RootRequirement()).lines], torch_bound
    )


def _no_wheel(
    provider: Provider, name: str, specifier: SpecifierSet, reasons: list[Finding]
) -> Finding | None:
    """Return the error for an extension whose wheels lie outside PyPI, if another of them would do."""
    finder = provider.finder
    fit = None if provider.is_direct(name) else finder.extension_fit(name)
    if not (fit and fit.extension.wheels) or (reasons and reasons[0].id not in _ANOTHER_WHEEL_MENDS):
        return None
    on_index = (r for v, r in finder.releases(name) if r.source == PYPI and specifier.contains(v, True))
    if disjoint(specifier, specifier) or any(release.is_native for release in on_index):
        return None  # The bounds, or what is wrong with the index's own wheels, say more.
    has_sdist = any(reason.id == finding_ids.SOURCE_BUILD for reason in reasons)
    torch = finder.asked.get(TORCH, RootRequirement())
    return NoWheel(fit, RootRequirement(specifier), torch, has_sdist).finding()


def _finding(provider: Provider, name: str, causes: list[Cause]) -> Finding:
    """Return the finding that says why no version of one package meets these requirements."""
    if vetoes := [requirement.veto for requirement, _ in causes if requirement.veto]:
        return vetoes[0]
    finder = provider.finder
    # Backtracking reports many versions of the same parent. Only the first, which is the newest, is shown.
    newest: dict[str, list[Cause]] = {}
    for requirement, parent in causes:
        group = newest.setdefault(parent.name if parent else "", [])
        if not group or group[0][1] is None or parent is None or group[0][1].version == parent.version:
            group.append((requirement, parent))
    causes = [cause for group in newest.values() for cause in group]
    lines = finder.asked.get(name, RootRequirement()).lines
    demands = [f"{line.origin} asks for {line.text}" for line in lines]
    demands += [
        f"{parent.name} {parent.version} needs {name}{requirement.specifier}"
        for requirement, parent in causes
        if parent
    ]
    who_needs_what = "; ".join(list(dict.fromkeys(demands))[:_MOST_SHOWN])
    packages = (name, *(parent for parent in newest if parent and parent != name))

    any_age = any(requirement.any_age for requirement, _ in causes)
    clauses = [clause for requirement, _ in causes for clause in requirement.specifier]
    specifier = SpecifierSet(clauses) & finder.asked.get(name, RootRequirement()).specifier
    outcomes = [] if provider.is_direct(name) else list(finder.outcomes(name, specifier, any_age=any_age))
    reasons = [outcome for outcome in outcomes if isinstance(outcome, Finding)]
    if len(reasons) == len(outcomes) and (no_wheel := _no_wheel(provider, name, specifier, reasons)):
        needed_by = f" ({who_needs_what})" if any(newest) else ""
        packages = tuple(dict.fromkeys((*no_wheel.packages, *packages)))
        return replace(no_wheel, packages=packages, message=no_wheel.message + needed_by)
    if reasons and len(reasons) == len(outcomes):
        reason = next((reason for reason in reasons if reason.id != finding_ids.UNVERIFIED), reasons[0])
        if name == TORCH and finder.choice:
            reason = next((r for r in reasons if r.id != finding_ids.TORCH_MISMATCH), reason)
        packages = tuple(dict.fromkeys((*reason.packages, *packages)))
        return Finding(reason.id, "error", packages, f"{reason.message} ({who_needs_what})", reason.fix)
    if constraint := next(
        (
            requirement.constraint
            for requirement, _ in causes
            if requirement.constraint and requirement.specifier
        ),
        None,
    ):
        return constraint.finding(
            f"no such {name} meets all requirements"
            + (f" ({who_needs_what})" if len(newest) > 1 or lines else "")
        )
    if outcomes or provider.is_direct(name) or disjoint(specifier, specifier):
        fault = (
            finding_ids.TORCH_MISMATCH if name == TORCH else finder.judge.matrix.catalog.package(name).fault
        )
        fault = (
            fault
            if fault in (finding_ids.TORCH_MISMATCH, finding_ids.TRITON_MISMATCH, finding_ids.CUDA_MISMATCH)
            else finding_ids.LIBRARY_MISMATCH
        )
        return Finding(
            fault,
            "error",
            packages,
            f"no version of {name} meets all of these: {who_needs_what}",
            "Loosen one of these.",
        )
    releases = list(finder.releases(name))
    versions = [str(version) for version, _ in releases]
    where = (
        releases[0][1].source
        if releases
        else finder.asked.get(name, RootRequirement()).source or finder.source(name)
    )
    if not versions:
        message = f"{where} has no package named {name} ({who_needs_what})"
        return UnknownPackage(
            finding_ids.NOT_FOUND,
            "error",
            packages,
            message,
            "Check the spelling, and the index that is set.",
        )
    message = f"{where} has no {name}{specifier} ({who_needs_what})"
    return Finding(
        finding_ids.NOT_FOUND,
        "error",
        packages,
        message,
        f"Its newest versions are {', '.join(versions[:5])}.",
    )

"""Warn when a package that the user named ends up far behind its latest release, and say why."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from datetime import date

from packaging.specifiers import SpecifierSet

from lora_env import finding_ids
from lora_env.errors import OutsideError
from lora_env.findings import Finding
from lora_env.index.releases import Release
from lora_env.resolve.solver.release_files import COMPILED, Candidate, is_kept
from lora_env.resolve.solver.solve import Solution

_FAR_IN_RELEASES = 10
_FAR_IN_DAYS = 365
"""A release is far behind if it is this many releases older and, where dates are known, this many days."""


def far_behind(solution: Solution, held: set[str]) -> Iterator[Finding]:
    """Yield a warning for each named package that is far behind the newest release that its lines allow.

    A version that was kept from an earlier lock, chosen by date, `held`, or set by the stack is no surprise.
    """
    finder = solution.provider.finder
    for name, chosen in sorted(solution.chosen.items()) if not finder.cutoff else ():
        requested = finder.asked.get(name)
        if not (requested and requested.required and chosen.release) or requested.pin or name in held:
            continue
        if is_kept(finder.kept, name, chosen.version) or name in finder.preferred_versions:
            continue
        if finder.judge.matrix.governs(name) or finder.shared.get(name) == chosen.version:
            continue
        newer = itertools.takewhile(lambda entry: entry[1] is not chosen.release, finder.releases(name))  # noqa: B023
        allowed = [
            release for version, release in newer if requested.admits(version) and not version.is_prerelease
        ]
        if len(allowed) >= _FAR_IN_RELEASES and _days_between(chosen.release, allowed[0]) >= _FAR_IN_DAYS:
            latest, reason = allowed[0].version, _obstacle(solution, name, allowed[0])
            message = f"{name} {chosen.version} is {len(allowed)} releases behind {latest}, because {reason}"
            fix = f"For a newer one, give {name} a lower bound. Packages that are not pinned then give way."
            yield Finding(finding_ids.FAR_BEHIND, "warning", (name,), message, fix)


def _days_between(old: Release, new: Release) -> int:
    with contextlib.suppress(ValueError):
        return (date.fromisoformat(new.uploaded[:10]) - date.fromisoformat(old.uploaded[:10])).days
    return _FAR_IN_DAYS


def _obstacle(solution: Solution, name: str, latest: Release) -> str:
    """Return the first thing that rules the latest release out of this solution, as a clause."""
    provider, builds = solution.provider, solution.builds
    for parent in sorted(solution.needed_by[name] & solution.chosen.keys()):
        for needed in provider.get_dependencies(solution.chosen[parent]):
            if needed.name == name and not needed.specifier.contains(latest.version, prereleases=True):
                return f"{parent} {builds[parent]} needs {name}{needed.specifier}"
    outcome = next(provider.finder.outcomes(name, SpecifierSet(f"=={latest.version}")), None)
    if isinstance(outcome, Finding):
        return outcome.message
    if isinstance(outcome, Candidate) and outcome.tier == COMPILED:
        return f"{name} {latest.version} has no wheel for this target"
    with contextlib.suppress(OutsideError):
        for needed in provider.get_dependencies(outcome) if outcome else ():
            if needed.veto:
                return needed.veto.message
            if needed.name in builds and not needed.specifier.contains(builds[needed.name], prereleases=True):
                locked = f"{needed.name} {builds[needed.name]}"
                return f"that release needs {needed.name}{needed.specifier}, and the lock has {locked}"
    return "the dependencies of the newer releases do not fit the other packages"

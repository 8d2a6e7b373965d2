"""One run of resolvelib, and its result as locked packages."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping

import resolvelib
from packaging.version import Version

from lora_env import finding_ids
from lora_env.errors import LoraEnvError, Refusal
from lora_env.findings import Finding
from lora_env.lockfile.model import LockedFile, LockedPackage
from lora_env.resolve.fetch.direct import Direct
from lora_env.resolve.fetch.sdists import SourceReader
from lora_env.resolve.root_requirements import ADDED, ASKED, RootRequirement, quoted
from lora_env.resolve.solver.candidates import COMPILED, NEWER_GLIBC, Candidate, Finder
from lora_env.resolve.solver.conflicts import Conflict, explain
from lora_env.resolve.solver.descent import Descent
from lora_env.resolve.solver.provider import Provider, SolverRequirement, needs_of
from lora_env.resolve.solver.resolvelib_patch import PatchedResolution, most_rounds
from lora_env.resolve.stacks.refusals import Unsatisfied
from lora_env.values import Struct, replace

_FEW_STEPS_BACK, _MANY_STEPS_BACK = 2, 30


class Solution(Struct, frozen=True):
    provider: Provider
    chosen: dict[str, Candidate]
    needed_by: dict[str, set[str]]
    extras: list[Candidate]

    @property
    def builds(self) -> dict[str, Version]:
        return {name: candidate.version for name, candidate in self.chosen.items() if candidate.version}

    def locked(self, announce: Callable[[str], None]) -> tuple[LockedPackage, ...]:
        return tuple(self._locked(self.chosen[name], announce) for name in sorted(self.chosen))

    def _locked(self, candidate: Candidate, announce: Callable[[str], None]) -> LockedPackage:
        finder = self.provider.finder
        assert candidate.version
        parents = self.needed_by[candidate.name]
        if candidate.direct:
            package, file = candidate.direct.package, candidate.direct.file
        else:
            assert candidate.release
            file, package = (
                candidate.file,
                LockedPackage(
                    name=candidate.name,
                    version=candidate.release.version,
                    source=candidate.source,
                    builds_with_torch=candidate in self.provider.with_torch,
                ),
            )
        package = replace(package, needed_by=tuple(sorted(parents - {ADDED} or parents)))
        if file is None:
            return package
        index = finder.fetcher.sources.index(candidate.source)
        file = index.with_hash(file, announce, refresh=finder.renews(package.name))
        assert file.sha256
        lines = finder.asked.get(package.name, RootRequirement()).lines
        if (hashes := {digest for line in lines for digest in line.hashes}) and file.sha256 not in hashes:
            message = f"{file.name} has none of the hashes that the list gives"
            wrong = Finding(
                finding_ids.HASH_MISMATCH, "error", (package.name,), message, "Check the list's hashes."
            )
            raise Refusal([wrong], quoted(lines))
        return replace(package, files=(LockedFile(file.name, file.sha256, file.size),))

    def warnings(self) -> Iterator[Finding]:
        for name, candidate in sorted(self.chosen.items()):
            title, file = f"{name} {candidate.version}", candidate.file
            if file and file.yanked is not None:
                message = f"{title} was yanked{': ' if file.yanked else ''}{file.yanked}"
                yield Finding(finding_ids.YANKED, "warning", (name,), message, "Use another version.")
            if candidate in self.provider.with_torch or (
                candidate.direct and candidate.direct.package.builds_with_torch
            ):
                message = f"`sync` will build {title} against the locked torch"
                fix = "Have a C++ compiler and the GPU's toolkit, or list a ready-made wheel."
                yield Finding(finding_ids.SOURCE_BUILD, "warning", (name,), message, fix)
            elif candidate.tier == COMPILED:
                message = f"{title} has no wheel for this target, so `sync` will compile it"
                yield Finding(
                    finding_ids.SOURCE_BUILD,
                    "warning",
                    (name,),
                    message,
                    "Have a compiler, or use another Python.",
                )
            if file and candidate.tier == NEWER_GLIBC:
                message = f"{file.name} installs only on a recent Linux distribution"
                yield Finding(
                    finding_ids.NEW_GLIBC,
                    "warning",
                    (name,),
                    message,
                    "On an older one, use another version.",
                )
            skipped = (why for other, why in self.provider.passed_over.items() if other.name == name)
            if why := next(skipped, None):
                yield replace(why, severity="warning", message=f"{why.message}; {title} is locked instead")
        for candidate in self.extras:
            if (
                candidate.extra not in self.provider.metadata(candidate).extras
                and candidate.name in self.provider.finder.asked
            ):
                message = f"{candidate.name} {candidate.version} has no extra named {candidate.extra}"
                yield Finding(
                    finding_ids.UNKNOWN_EXTRA, "warning", (candidate.name,), message, "Check its spelling."
                )


def solve(finder: Finder, reader: SourceReader, directs: Mapping[str, Direct]) -> Solution | Conflict:
    provider = Provider(finder, reader, directs)
    roots = [
        need
        for name, ask in finder.asked.items()
        if ask.required
        for need in needs_of(name, ask.specifier, ask.extras)
    ]
    for need in roots:
        provider.look_ahead(need)
    try:
        pins = (rounds := Descent(provider)).pins(roots, _FEW_STEPS_BACK)
    except resolvelib.ResolutionTooDeep:
        raise _given_up(provider, explain(provider, rounds.first_conflict.causes)) from None
    outcome = _solve_with_backtracking(provider, roots, rounds) if pins is None else pins
    return outcome if isinstance(outcome, Conflict) else _reachable(provider, roots, outcome)


def _solve_with_backtracking(
    provider: Provider, roots: list[SolverRequirement], rounds: PatchedResolution
) -> Mapping[str, Candidate] | Conflict:
    """Each search starts afresh, with the metadata that the earlier ones read."""
    from lora_env.resolve.solver.backjumping import missed_solution, prove_unsatisfiable

    failure: Conflict | Unsatisfied
    try:
        if causes := prove_unsatisfiable(provider, roots):
            return explain(provider, causes)
        pins = (rounds := Descent(provider)).pins(roots, _MANY_STEPS_BACK)
        return pins or (rounds := PatchedResolution(provider)).resolve(roots, most_rounds(roots)).mapping
    except resolvelib.ResolutionImpossible as error:
        failure = explain(provider, [(cause.requirement, cause.parent) for cause in error.causes])
    except resolvelib.ResolutionTooDeep:
        failure = _given_up(provider, explain(provider, rounds.first_conflict.causes))
    with contextlib.suppress(resolvelib.ResolutionTooDeep, LoraEnvError):  # Then the first answer stands.
        if pins := missed_solution(provider, roots):
            return pins
    if isinstance(failure, Unsatisfied):
        raise failure
    return failure


def _given_up(provider: Provider, first: Conflict) -> Unsatisfied:
    busiest = provider.tries.most_common(3)
    names, asked = [name for name, _ in busiest], provider.finder.asked
    for name in names:
        if (parent := provider.reached_from.get(name)) and name not in asked and parent not in names:
            names.append(parent)
    tried = ", ".join(f"{count} of {name}" for name, count in busiest)
    message = f"no solution was found after trying many versions ({tried})"
    fix = "Give those packages lower bounds, or pass --exclude-newer auto, so that there is less to search."
    lines = [line for name in names for line in asked.get(name, RootRequirement()).lines]
    return Unsatisfied(
        [Finding(finding_ids.NO_SOLUTION, "error", tuple(names), message, fix), *first.findings],
        [*first.lines, *lines],
    )


def _reachable(provider: Provider, roots: list[SolverRequirement], pins: Mapping[str, Candidate]) -> Solution:
    """Only what the roots really lead to: a bound alone brings no package."""
    solution = Solution(provider, {}, {}, [])
    queue = [(need, ASKED) for need in roots]
    seen = set()
    for need, parent in queue:
        if need.optional:
            continue
        if parent != need.name:
            solution.needed_by.setdefault(need.name, set()).add(ADDED if need.implied else parent)
        if (identifier := provider.identify(need)) not in seen:
            seen.add(identifier)
            candidate = pins[identifier]
            if need.extra:
                solution.extras.append(candidate)
            else:
                solution.chosen[need.name] = candidate
            queue += [(further, need.name) for further in provider.get_dependencies(candidate)]
    return solution

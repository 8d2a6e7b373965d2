"""Run resolvelib once, and turn its result into locked packages or a conflict."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping

from packaging.version import Version
from resolvelib import BaseReporter, ResolutionImpossible, ResolutionTooDeep
from resolvelib.resolvers import Criterion

from lora_env import finding_ids
from lora_env.distributions.source_trees import CPP_ONLY, NOTHING
from lora_env.errors import LoraEnvError, OutsideError, Refusal
from lora_env.findings import Finding
from lora_env.lockfile.model import LockedFile, LockedPackage
from lora_env.matrix.checks.bindings import overlapping
from lora_env.matrix.judge import TORCH
from lora_env.resolve.fetch.direct import DirectPackage
from lora_env.resolve.fetch.sdists import SourceReader
from lora_env.resolve.root_requirements import ADDED, ASKED, RootRequirement, quoted
from lora_env.resolve.solver.backjumping import find_missed_solution, prove_unsatisfiable
from lora_env.resolve.solver.candidates import Finder
from lora_env.resolve.solver.conflicts import Cause, Conflict, explain
from lora_env.resolve.solver.ordering import Ordering, Reordered
from lora_env.resolve.solver.provider import Provider
from lora_env.resolve.solver.release_files import COMPILED, NEWER_GLIBC, Candidate
from lora_env.resolve.solver.requirement import SolverRequirement, requirements_for
from lora_env.resolve.solver.resolvelib_patch import HistoryLost, PatchedResolution
from lora_env.resolve.stacks.refusals import Unsatisfied
from lora_env.values import Struct, replace

_STEPS_BACK_BEFORE_PROOF = 2
"""Most searches that succeed step back no more often than this, and so never pay for a proof."""
_MOST_ROUNDS = 10_000
"""resolvelib gives up after this many rounds, plus two for each requirement of the user's."""


class Solution(Struct, frozen=True):
    """A set of packages that meets the requirements, with the file that was chosen for each."""

    provider: Provider
    chosen: dict[str, Candidate]
    needed_by: dict[str, set[str]]
    """For each package, the packages that depend on it, or the label `ASKED` or `ADDED`."""
    extras: list[Candidate]
    """One candidate for each extra that is in use."""
    stand_ins: Mapping[str, str]
    """For each package that was left out because another owns the same files, the one that was kept."""

    @property
    def builds(self) -> dict[str, Version]:
        """The version of each package, with the label of its build."""
        return {name: candidate.version for name, candidate in self.chosen.items() if candidate.version}

    def locked(self, announce: Callable[[str], None]) -> tuple[LockedPackage, ...]:
        """Return the lock's entries, sorted by name. A file whose index gives no hash is downloaded."""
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
                    compiles=self.provider.with_torch.get(candidate, ""),
                ),
            )
        package = replace(package, needed_by=tuple(sorted(parents - {ADDED} or parents)))
        if file is None:
            return package
        index = finder.fetcher.sources.index(candidate.source)
        try:
            file = index.with_hash(file, announce, refresh=finder.renews(package.name))
        except OutsideError as error:
            if candidate.is_recorded and (extension := finder.judge.matrix.extension(package.name)):
                origin = extension.origin_of(extension.wheel_of(candidate.source))
                error.details += (f"{origin}. No hash of it is on record, so it has to be downloaded.",)
            raise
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
        """Yield warnings about yanked files, source builds, skipped versions and unknown extras."""
        for name, candidate in sorted(self.chosen.items()):
            title, file = f"{name} {candidate.version}", candidate.file
            if file and file.yanked is not None:
                message = f"{title} was yanked{': ' if file.yanked else ''}{file.yanked}"
                yield Finding(finding_ids.YANKED, "warning", (name,), message, "Use another version.")
            if candidate in self.provider.with_torch or (
                candidate.direct and candidate.direct.package.builds_with_torch
            ):
                message = f"`sync` will build {title} against the locked torch"
                direct = candidate.direct
                compiles = direct.package.compiles if direct else self.provider.with_torch[candidate]
                if compiles == NOTHING:
                    yield Finding(
                        finding_ids.SOURCE_BUILD, "note", (name,), f"{message}, which takes no compiler"
                    )
                else:
                    toolkit = "" if compiles == CPP_ONLY else " and the GPU's toolkit"
                    fix = f"Have a C++ compiler{toolkit}, or list a ready-made wheel."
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


def solve(finder: Finder, reader: SourceReader, directs: Mapping[str, DirectPackage]) -> Solution | Conflict:
    """Resolve the finder's requirements, and return the solution or the conflict that prevents one."""
    provider = Provider(finder, reader, directs)
    roots = [
        requirement
        for name, requested in finder.asked.items()
        if requested.required
        for requirement in requirements_for(name, requested.specifier, requested.extras)
    ]
    for requirement in roots:
        provider.prefetcher.prefetch_best(requirement)
    # An extension with no build for this torch settles the matter, before torch's own index is needed.
    for root in roots:
        is_extension = root.name not in directs and finder.extension_fit(root.name)
        if is_extension and not any(finder.find(root.name, root.specifier)):
            return explain(provider, [(root, None)])
    pins = _find_pins(provider, roots, reader.announce)
    if isinstance(pins, Conflict):
        return pins
    solution = _reachable(provider, roots, pins, {})
    stand_ins = _stand_ins(solution)
    return _reachable(provider, roots, pins, stand_ins) if stand_ins else solution


def _stand_ins(solution: Solution) -> dict[str, str]:
    """Choose one of each pair of packages that own the same files, and map the other to it.

    The one that torch needs is kept, or else the one without a fault. If that decides nothing, an NVIDIA
    target keeps the one whose file names the other, which is the build for the GPU or for the newer CUDA.
    """
    judge, builds = solution.provider.finder.judge, solution.builds
    stand_ins: dict[str, str] = {}

    def merit(name: str) -> tuple[bool, bool]:
        return TORCH in solution.needed_by[name], not judge.about(name, builds[name], builds.get(TORCH))

    for pair in overlapping(judge.matrix, builds):
        if stand_ins.keys().isdisjoint(pair):
            kept, other = sorted(
                pair if judge.target.backend == "cuda" else pair[::-1], key=merit, reverse=True
            )
            stand_ins = {name: kept if old == other else old for name, old in stand_ins.items()} | {
                other: kept
            }
    return stand_ins


class _Disproved(Exception):
    """Raised to stop resolvelib's search once the requirements are proven to have no solution."""

    def __init__(self, causes: list[Cause]) -> None:
        self.causes = causes


class _ConflictWatcher(BaseReporter[SolverRequirement, Candidate, str]):
    """A reporter that stops a hopeless search early, and remembers the first conflict that it saw.

    Left alone, resolvelib would try every version of unrelated packages before it refused.
    """

    def __init__(
        self, provider: Provider, roots: list[SolverRequirement], announce: Callable[[str], None]
    ) -> None:
        self._ordering = Ordering(provider, announce)
        self._provider = provider
        self._roots = roots
        self._steps_back = 0
        self._has_tried_proof = False
        self.first_conflict: list[Cause] = []
        """The first conflict that involves a line of the user's. It is shown if the search gives up."""

    def rejecting_candidate(
        self, criterion: Criterion[SolverRequirement, Candidate], candidate: Candidate
    ) -> None:
        if not self.first_conflict and any(entry.parent is None for entry in criterion.information):
            self.first_conflict = [(entry.requirement, entry.parent) for entry in criterion.information]
        self._ordering.rejected(candidate, list(criterion.information))

    def resolving_conflicts(self, causes: object) -> None:
        self._ordering.dead_end()
        self._steps_back += 1
        if self._steps_back > _STEPS_BACK_BEFORE_PROOF:
            self.try_proof()

    def try_proof(self) -> None:
        """Raise `_Disproved` if there provably is no solution. Only the first call does any work."""
        if not self._has_tried_proof:
            self._has_tried_proof = True
            if causes := prove_unsatisfiable(self._provider, self._roots):
                raise _Disproved(causes)


def _find_pins(
    provider: Provider, roots: list[SolverRequirement], announce: Callable[[str], None] = lambda text: None
) -> Mapping[str, Candidate] | Conflict:
    """Return a candidate for each identifier, or the conflict that prevents a solution.

    resolvelib sometimes refuses requirements that do have a solution. So a refusal that is not proven is
    checked by a second search, which reuses the metadata that has been read.
    """
    watcher = _ConflictWatcher(provider, roots, announce)
    failure: Conflict | Unsatisfied
    try:
        return _run_resolvelib(provider, roots, watcher)
    except ResolutionImpossible as error:
        failure = explain(provider, [(cause.requirement, cause.parent) for cause in error.causes])
    except _Disproved as proof:
        return explain(provider, proof.causes)
    except ResolutionTooDeep:
        failure = _given_up(provider, explain(provider, watcher.first_conflict))
    with contextlib.suppress(ResolutionTooDeep, LoraEnvError):  # Then resolvelib's refusal stands.
        if pins := find_missed_solution(provider, roots):
            return pins
    if isinstance(failure, Unsatisfied):
        raise failure
    return failure


def _run_resolvelib(
    provider: Provider, roots: list[SolverRequirement], watcher: _ConflictWatcher
) -> Mapping[str, Candidate]:
    """Return resolvelib's pins. If it finds none, try a proof, whose causes make the clearer refusal."""
    most_rounds = _MOST_ROUNDS + 2 * len(roots)
    bounds_history = True
    while True:
        try:
            resolution = PatchedResolution(provider, watcher, bounds_history=bounds_history)
            return resolution.resolve(roots, most_rounds).mapping
        except Reordered:
            continue
        except HistoryLost:
            bounds_history = False
            watcher.try_proof()
        except ResolutionImpossible:
            watcher.try_proof()
            raise


def _given_up(provider: Provider, first: Conflict) -> Unsatisfied:
    """Return the refusal for a search that took too long, naming the packages with the most tries."""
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


def _reachable(
    provider: Provider,
    roots: list[SolverRequirement],
    pins: Mapping[str, Candidate],
    stand_ins: Mapping[str, str],
) -> Solution:
    """Return the solution that holds only the pins which the user's requirements depend on.

    resolvelib also pins packages that were only bounded, or whose parent it later dropped.
    """
    solution = Solution(provider, {}, {}, [], stand_ins)
    queue = [(requirement, ASKED) for requirement in roots]
    seen = set()
    for requirement, parent in queue:
        if requirement.optional:
            continue
        if requirement.name in stand_ins:
            requirement = SolverRequirement(name=stand_ins[requirement.name])
        if parent != requirement.name:
            solution.needed_by.setdefault(requirement.name, set()).add(
                ADDED if requirement.implied else parent
            )
        if (identifier := provider.identify(requirement)) not in seen:
            seen.add(identifier)
            candidate = pins[identifier]
            if requirement.extra:
                solution.extras.append(candidate)
            else:
                solution.chosen[requirement.name] = candidate
            queue += [(further, requirement.name) for further in provider.get_dependencies(candidate)]
    return solution

"""Try the stacks in order of preference until the requirements resolve with one of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env import finding_ids
from lora_env.errors import OutsideError
from lora_env.findings import errors_in
from lora_env.index.sources import mirror_variable
from lora_env.matrix.flavours import public
from lora_env.matrix.judge import TORCH
from lora_env.matrix.stacks import PYPI
from lora_env.resolve.root_requirements import RootRequirement
from lora_env.resolve.solver.conflicts import Conflict
from lora_env.resolve.solver.solve import Solution
from lora_env.resolve.stacks.ranking import Ranking, needs_torch
from lora_env.resolve.stacks.refusals import (
    StackIndexError,
    UnknownPackage,
    Unsatisfied,
    no_fitting_torch,
    refusal,
)
from lora_env.resolve.stacks.torch_candidate import TorchCandidate
from lora_env.values import Struct

Solve = Callable[[TorchCandidate | None, Mapping[str, RootRequirement]], Solution | Conflict]
"""A function that resolves requirements around one build of torch, or around any torch if given None."""


class StackSolution(Struct, frozen=True):
    """A solution, and the reason for its choice of torch in words for the user."""

    solution: Solution
    why: str


class Search:
    """The search for the best build of torch with which the user's requirements can be resolved."""

    def __init__(
        self,
        ranking: Ranking,
        requirements: Mapping[str, RootRequirement],
        solve: Solve,
        most_stacks: int | None = None,
    ) -> None:
        self._most_stacks = most_stacks
        self._ranking = ranking
        self._judge = ranking.judge
        self._requirements = requirements
        self._solve = solve
        self._stackless: Solution | Conflict | None = None
        self._ruled_out: dict[Version, bool] = {}

    def run(self) -> StackSolution:
        """Return the solution for the best stack that has one, or raise a refusal that names the cause."""
        try:
            return self._run()
        except Unsatisfied:
            # If every stack has errors, report those. Builds outside the matrix were only a fallback.
            stacks = [candidate for candidate in self._ranking.candidates if candidate.stack]
            if stacks and all(one.errors for one in stacks) and needs_torch(self._judge, self._requirements):
                raise no_fitting_torch(self._ranking, stacks_only=True) from None
            raise

    def _run(self) -> StackSolution:
        """Try each fitting torch in turn, and stop early once a failure shows that no stack can help."""
        failures: dict[TorchCandidate, Conflict] = {}
        bound = SpecifierSet()
        for candidate in self._ranking.fitting():
            if len(failures) == self._most_stacks:
                break
            if not bound.contains(candidate.torch, prereleases=True):
                continue
            if (
                failures
                and not self._ranking.wheels_known(candidate)
                and self._is_ruled_out(public(candidate.torch))
            ):
                continue
            try:
                outcome = self._solve(candidate, self._requirements)
            except OutsideError as error:
                error.details += tuple(self._why_index_is_needed(candidate, failures))
                raise
            if isinstance(outcome, Solution):
                return self._found(outcome, candidate)
            failures[candidate] = outcome
            bound &= outcome.torch_bound
            stackless = self._without_stack()
            if isinstance(stackless, Conflict) and not any(map(self._in_stack, stackless.packages)):
                raise Unsatisfied(stackless.findings, stackless.lines)
            if (
                isinstance(stackless, Solution)
                and TORCH not in stackless.builds
                and self._is_clean(stackless)
            ):
                return StackSolution(stackless, "")
            if isinstance(stackless, Conflict) and stackless.findings == outcome.findings:
                raise refusal(self._ranking, stackless.findings, stackless.lines)
        return self._last_resort(failures)

    def _is_ruled_out(self, torch: Version) -> bool:
        """Return whether other packages reject this torch release in every flavour, asking only PyPI."""
        if torch not in self._ruled_out:
            pinned = RootRequirement(SpecifierSet(f"=={torch}"), required=True)
            outcome = self._solve(None, {**self._unlabelled(), TORCH: pinned})
            self._ruled_out[torch] = isinstance(outcome, Conflict) and any(
                finding.id == finding_ids.TORCH_MISMATCH for finding in outcome.findings
            )
        return self._ruled_out[torch]

    def _unlabelled(self) -> dict[str, RootRequirement]:
        """Return the requirements without labels such as `+cu121`, so that PyPI can meet them."""
        return {
            name: requested.unlabelled() if self._in_stack(name) else requested
            for name, requested in self._requirements.items()
        }

    def _why_index_is_needed(
        self, candidate: TorchCandidate, failures: dict[TorchCandidate, Conflict]
    ) -> Iterator[str]:
        """Yield the lines that explain why an index was needed, for the error when it does not answer.

        The search does not move on to another stack, since a lock must not depend on which hosts answer.
        """
        ranking = self._ranking
        if ranking.wheels_known(candidate):
            return
        for tried, conflict in list(failures.items())[:1]:
            yield f"torch {tried.torch} was tried first: {conflict.findings[0].message}"
        known = [
            other
            for other in ranking.fitting()
            if other.stack and other not in failures and ranking.wheels_known(other)
        ]
        if known and known[0].stack and not ranking.serves_assumed_driver(known[0]):
            driver = known[0].stack.driver
            yield (
                f"torch {known[0].torch} can be locked without that index: "
                f"pass --driver if your driver is {driver} or later."
            )

    def _in_stack(self, name: str) -> bool:
        """Return whether a package is torch or has a column in the matrix's stacks."""
        return name == TORCH or bool(self._judge.matrix.catalog.package(name).column)

    def _is_clean(self, solution: Solution) -> bool:
        """Return whether the judge finds no error in a solution."""
        return not errors_in(self._judge.findings(solution.builds, whole=True))

    def _found(self, solution: Solution, candidate: TorchCandidate) -> StackSolution:
        """Return a successful solution with its reason, or a stack-free solution if it needs no stack."""
        if any(map(self._in_stack, solution.builds)):
            return StackSolution(solution, self._ranking.why(candidate))
        # Nothing brought torch, so its bounds should have had no say.
        stackless = self._without_stack()
        usable = (
            isinstance(stackless, Solution) and TORCH not in stackless.builds and self._is_clean(stackless)
        )
        return StackSolution(stackless if usable and isinstance(stackless, Solution) else solution, "")

    def _without_stack(self) -> Solution | Conflict:
        """Resolve once with any torch from PyPI, and remember the outcome.

        The outcome shows whether the stack is the obstacle, and which torch the other packages want.
        """
        if self._stackless is None:
            self._stackless = self._solve(None, self._unlabelled())
        return self._stackless

    def _last_resort(self, failures: dict[TorchCandidate, Conflict]) -> StackSolution:
        """Try the torch that the other packages want, after every ranked build has failed.

        Versions outside the stack's cells are allowed here. If the judge finds an error, that is the refusal.
        """
        stackless, ranking = self._without_stack(), self._ranking
        self._refuse_silent_index(failures)
        if isinstance(stackless, Conflict):
            if not failures and ranking.candidates and any(map(self._in_stack, stackless.packages)):
                raise no_fitting_torch(ranking)
            conflict = next(iter(failures.values()), stackless)
            raise refusal(ranking, conflict.findings, conflict.lines)
        torch = stackless.builds.get(TORCH)
        if torch is None:
            return StackSolution(stackless, "")
        same = [candidate for candidate in ranking.candidates if public(candidate.torch) == public(torch)]
        if not same and not (self._judge.matrix.builds(TORCH).get(torch) or ranking.flavour):
            same = [TorchCandidate(self._judge, ranking.for_backend(torch), ranking.requirements)]
        if not same:
            raise no_fitting_torch(ranking)
        candidate = min(same, key=lambda candidate: len(candidate.errors))
        if candidate.errors:
            lines = [
                line
                for name in self._roots_needing_torch(stackless)
                for line in self._requirements[name].lines
            ]
            raise refusal(ranking, candidate.errors, lines)
        outcome = self._solve(
            TorchCandidate(self._judge, candidate.torch, ranking.requirements, relaxed=True),
            self._requirements,
        )
        if isinstance(outcome, Conflict):
            raise refusal(ranking, outcome.findings, outcome.lines)
        return StackSolution(outcome, "no other torch fits the requirements")

    def _refuse_silent_index(self, failures: dict[TorchCandidate, Conflict]) -> None:
        """Raise a network error if every attempt failed because the stack's index listed no torch at all.

        PyTorch's index answers 403 for a package that it lacks, and so does a proxy that blocks the index.
        """
        lacking = [
            candidate.index
            for candidate, conflict in failures.items()
            if candidate.index != PYPI
            and any(isinstance(f, UnknownPackage) and f.packages[0] == TORCH for f in conflict.findings)
        ]
        if lacking and len(lacking) == len(failures):
            raise StackIndexError(
                f"the matrix has no record of the torch wheel that is needed, and {lacking[0]} offers none",
                f"Check any proxy, or name a mirror in {mirror_variable(lacking[0].partition('/')[0])}.",
                id=finding_ids.NETWORK,
            )

    def _roots_needing_torch(self, solution: Solution) -> list[str]:
        """Return the user's packages that depend on torch, directly or through others."""
        names = [TORCH]
        for name in names:
            names += sorted(set(solution.needed_by.get(name, ())) - set(names))
        return [name for name in names if name in self._requirements]

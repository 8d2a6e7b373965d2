"""Try the stacks in order until one of them carries the requirements."""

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


class StackSolution(Struct, frozen=True):
    solution: Solution
    why: str


class Search:
    def __init__(
        self,
        ranking: Ranking,
        asked: Mapping[str, RootRequirement],
        solve: Solve,
        most_stacks: int | None = None,
    ) -> None:
        self._most_stacks = most_stacks
        self._ranking = ranking
        self._judge = ranking.judge
        self._asked = asked
        self._solve = solve
        self._free: Solution | Conflict | None = None
        self._ruled_out: dict[Version, bool] = {}

    def run(self) -> StackSolution:
        try:
            return self._run()
        except Unsatisfied:
            # Builds outside the matrix were only a last hope. What rules the stacks out is the cause.
            stacks = [choice for choice in self._ranking.choices if choice.stack]
            if stacks and all(one.errors for one in stacks) and needs_torch(self._judge, self._asked):
                raise no_fitting_torch(self._ranking, stacks_only=True) from None
            raise

    def _run(self) -> StackSolution:
        failures: dict[TorchCandidate, Conflict] = {}
        bound = SpecifierSet()
        for choice in self._ranking.fitting():
            if len(failures) == self._most_stacks:
                break
            if not bound.contains(choice.torch, prereleases=True):
                continue
            if (
                failures
                and not self._ranking.wheels_known(choice)
                and self._is_ruled_out(public(choice.torch))
            ):
                continue
            try:
                outcome = self._solve(choice, self._asked)
            except OutsideError as error:
                error.details += tuple(self._context(choice, failures))
                raise
            if isinstance(outcome, Solution):
                return self._found(outcome, choice)
            failures[choice] = outcome
            bound &= outcome.torch_bound
            free = self._without_stack()
            if isinstance(free, Conflict) and not any(map(self._in_stack, free.packages)):
                raise Unsatisfied(free.findings, free.lines)
            if isinstance(free, Solution) and TORCH not in free.builds and self._is_clean(free):
                return StackSolution(free, "")
            if isinstance(free, Conflict) and free.findings == outcome.findings:
                raise refusal(self._ranking, free.findings, free.lines)
        return self._last_resort(failures)

    def _is_ruled_out(self, torch: Version) -> bool:
        """Whether PyPI alone shows that other packages reject this release, whatever its flavour."""
        if torch not in self._ruled_out:
            pinned = RootRequirement(SpecifierSet(f"=={torch}"), required=True)
            outcome = self._solve(None, {**self._unlabelled(), TORCH: pinned})
            self._ruled_out[torch] = isinstance(outcome, Conflict) and any(
                finding.id == finding_ids.TORCH_MISMATCH for finding in outcome.findings
            )
        return self._ruled_out[torch]

    def _unlabelled(self) -> dict[str, RootRequirement]:
        return {
            name: requested.unlabelled() if self._in_stack(name) else requested
            for name, requested in self._asked.items()
        }

    def _context(self, choice: TorchCandidate, failures: dict[TorchCandidate, Conflict]) -> Iterator[str]:
        """Why another index was needed. The choice itself never depends on which hosts answer."""
        ranking = self._ranking
        if ranking.wheels_known(choice):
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
            yield f"torch {known[0].torch} needs no such request: pass --driver if yours is {driver}+."

    def _in_stack(self, name: str) -> bool:
        return name == TORCH or bool(self._judge.matrix.catalog.package(name).column)

    def _is_clean(self, solution: Solution) -> bool:
        return not errors_in(self._judge.findings(solution.builds, whole=True))

    def _found(self, solution: Solution, choice: TorchCandidate) -> StackSolution:
        if any(map(self._in_stack, solution.builds)):
            return StackSolution(solution, self._ranking.why(choice))
        # Nothing brought torch, so its bounds should have had no say.
        free = self._without_stack()
        usable = isinstance(free, Solution) and TORCH not in free.builds and self._is_clean(free)
        return StackSolution(free if usable and isinstance(free, Solution) else solution, "")

    def _without_stack(self) -> Solution | Conflict:
        """With any torch from PyPI: it shows whether the stack is the obstacle, and which torch is wanted."""
        if self._free is None:
            self._free = self._solve(None, self._unlabelled())
        return self._free

    def _last_resort(self, failures: dict[TorchCandidate, Conflict]) -> StackSolution:
        """No stack carries the requirements. Accept what the judge does, or say what it finds."""
        free, ranking = self._without_stack(), self._ranking
        self._refuse_silent_index(failures)
        if isinstance(free, Conflict):
            if not failures and ranking.choices and any(map(self._in_stack, free.packages)):
                raise no_fitting_torch(ranking)
            conflict = next(iter(failures.values()), free)
            raise refusal(ranking, conflict.findings, conflict.lines)
        torch = free.builds.get(TORCH)
        if torch is None:
            return StackSolution(free, "")
        same = [choice for choice in ranking.choices if public(choice.torch) == public(torch)]
        if not same and not (self._judge.matrix.builds(TORCH).get(torch) or ranking.flavour):
            same = [TorchCandidate(self._judge, ranking.for_backend(torch), ranking.asked)]
        if not same:
            raise no_fitting_torch(ranking)
        choice = min(same, key=lambda choice: len(choice.errors))
        if choice.errors:
            lines = [line for name in self._bounding_torch(free) for line in self._asked[name].lines]
            raise refusal(ranking, choice.errors, lines)
        outcome = self._solve(
            TorchCandidate(self._judge, choice.torch, ranking.asked, relaxed=True), self._asked
        )
        if isinstance(outcome, Conflict):
            raise refusal(ranking, outcome.findings, outcome.lines)
        return StackSolution(outcome, "no other torch fits the requirements")

    def _refuse_silent_index(self, failures: dict[TorchCandidate, Conflict]) -> None:
        """Such an index says 403 for what it lacks. If it lacks torch itself, something is in the way."""
        lacking = [
            choice.index
            for choice, conflict in failures.items()
            if choice.index != PYPI
            and any(isinstance(f, UnknownPackage) and f.packages[0] == TORCH for f in conflict.findings)
        ]
        if lacking and len(lacking) == len(failures):
            raise StackIndexError(
                f"the matrix has no record of the torch wheel that is needed, and {lacking[0]} offers none",
                f"Check any proxy, or name a mirror in {mirror_variable(lacking[0].partition('/')[0])}.",
                id=finding_ids.NETWORK,
            )

    def _bounding_torch(self, solution: Solution) -> list[str]:
        """The user's packages through which torch arrives."""
        names = [TORCH]
        for name in names:
            names += sorted(set(solution.needed_by.get(name, ())) - set(names))
        return [name for name in names if name in self._asked]

"""Check resolvelib's refusals with a second search, which uses conflict-directed backjumping.

resolvelib can be slow to refuse, because it tries every version of packages that have no part in a conflict.
It can also refuse wrongly, because it may step back too far and keep what it learnt under a pin that it has
dropped. This search undoes the latest pins until it reaches one that has a part in the conflict. It is not
the main resolver, since it would rather take a very old version than change an earlier pin.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from resolvelib.structs import RequirementInformation

from lora_env.resolve.solver.conflicts import Cause
from lora_env.resolve.solver.provider import Provider
from lora_env.resolve.solver.release_files import Candidate
from lora_env.resolve.solver.requirement import SolverRequirement
from lora_env.values import Struct, field

_MOST_UNDONE = 500


def prove_unsatisfiable(provider: Provider, roots: list[SolverRequirement]) -> list[Cause]:
    """Return requirements which prove that there is no solution, or an empty list if no proof was found."""
    search = _Search(provider, heeds_pins=False)
    search.run(roots)
    return search.causes


def find_missed_solution(provider: Provider, roots: list[SolverRequirement]) -> dict[str, Candidate] | None:
    """Return the pins of a solution that resolvelib missed, or None if this search finds none either."""
    search = _Search(provider, heeds_pins=True)
    return search.pins if search.run(roots) else None


class _Decision(Struct):
    """The state of one package in the search: its untried candidates, and why the others failed."""

    name: str
    untried: Iterator[Candidate]
    blamed: set[str]
    """The earlier pins that required this package, or that ruled out one of its candidates."""
    causes: list[Cause] = field(default_factory=list)


class _Search:
    """A depth-first search that pins one package at a time, and jumps back to the cause of a dead end."""

    def __init__(self, provider: Provider, *, heeds_pins: bool) -> None:
        """Without `heeds_pins`, a requirement may contradict a pin as long as some version would meet it.

        That is quicker, and a refusal is still true, but the resulting pins are not a solution.
        """
        self._provider = provider
        self._heeds_pins = heeds_pins
        self._requirements: defaultdict[str, list[RequirementInformation[SolverRequirement, Candidate]]] = (
            defaultdict(list)
        )
        self._preferences: dict[str, tuple[object, ...] | None] = {}
        self.pins: dict[str, Candidate] = {}
        self.causes: list[Cause] = []

    def run(self, roots: list[SolverRequirement]) -> bool:
        """Return whether every package was pinned before the limit on undone pins was reached."""
        self._add(roots, None)
        if not self._may_be_met(roots, _Decision("", iter(()), set(), self.causes)):
            return False
        decisions: list[_Decision] = []
        undone = 0
        while name := self._next():
            decisions.append(self._decision(name))
            while not self._pin(decisions[-1]):
                failed = decisions.pop()
                if not failed.blamed:
                    self.causes = failed.causes
                if not failed.blamed or undone > _MOST_UNDONE:
                    return False
                while decisions[-1].name not in failed.blamed:
                    self._unpin(decisions.pop().name)
                    undone += 1
                back = decisions[-1]
                self._unpin(back.name)
                undone += 1
                back.blamed |= failed.blamed - {back.name}
                back.causes = back.causes or failed.causes
        return True

    def _add(self, requirements: list[SolverRequirement], parent: Candidate | None) -> None:
        for requirement in requirements:
            self._requirements[name := self._provider.identify(requirement)].append(
                RequirementInformation(requirement, parent)
            )
            self._preferences.pop(name, None)

    def _unpin(self, name: str) -> None:
        for requirement in self._provider.get_dependencies(self.pins.pop(name)):
            self._requirements[needed := self._provider.identify(requirement)].pop()
            self._preferences.pop(needed, None)

    def _next(self) -> str | None:
        waiting = ((self._preference(name), name) for name in self._requirements.keys() - self.pins.keys())
        return min((entry for entry in waiting if entry[0]), default=(None, None))[1]

    def _preference(self, name: str) -> tuple[object, ...] | None:
        """Return a package's sort key, or None if it is only bounded and nothing requires it."""
        if name not in self._preferences:
            entries = self._requirements[name]
            self._preferences[name] = (
                None
                if all(entry.requirement.optional for entry in entries)
                else self._provider.get_preference(name, {}, {}, {name: iter(entries)}, [])
            )
        return self._preferences[name]

    def _decision(self, name: str) -> _Decision:
        """Start the decision for an identifier. An extra must also meet the requirements on its package."""
        entries = {one: self._requirements[one] for one in (name, name.partition("[")[0])}
        requirements = {one: iter([entry.requirement for entry in entries[one]]) for one in entries}
        parents = (entry.parent for some in entries.values() for entry in some)
        blamed = {self._provider.identify(parent) for parent in parents if parent}
        return _Decision(name, self._provider.find_matches(name, requirements, {name: iter(())})(), blamed)

    def _may_be_met(self, requirements: list[SolverRequirement], decision: _Decision) -> bool:
        """Return whether newly added requirements can be met. If not, record the causes in `decision`."""
        for requirement in requirements:
            pin = self.pins.get(name := self._provider.identify(requirement))
            if pin and self._provider.is_satisfied_by(requirement, pin) and self._heeds_pins:
                continue
            if next((further := self._decision(name)).untried, None) is None:
                decision.blamed |= further.blamed - {decision.name}
                decision.causes += ((entry.requirement, entry.parent) for entry in self._requirements[name])
                return False
            if pin and self._heeds_pins:
                decision.blamed |= {name} - {decision.name}
                return False
        return True

    def _pin(self, decision: _Decision) -> bool:
        """Pin the next candidate whose dependencies can be met, and return False if none is left."""
        for candidate in decision.untried:
            requirements = self._provider.get_dependencies(candidate)
            self.pins[decision.name] = candidate
            self._add(requirements, candidate)
            if self._may_be_met(requirements, decision):
                return True
            self._unpin(decision.name)
        return False

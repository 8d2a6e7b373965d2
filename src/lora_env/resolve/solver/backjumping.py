"""A search for the two things that resolvelib does badly: saying no quickly, and saying it only when true.

At a dead end that no pin explains, resolvelib walks unrelated packages through all their versions. It may
also step back too far, and keeps what it learnt under a pin that it has dropped. This search undoes pins
latest first, back to one that has a part in the conflict (conflict-directed backjumping). It is only the
second choice for finding a solution, since it would sooner walk a package back than change an earlier pin.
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
    """The needs that show that there is no solution. Empty proves nothing."""
    search = _Search(provider, heeds_pins=False)
    search.run(roots)
    return search.causes


def find_missed_solution(provider: Provider, roots: list[SolverRequirement]) -> dict[str, Candidate] | None:
    search = _Search(provider, heeds_pins=True)
    return search.pins if search.run(roots) else None


class _Decision(Struct):
    name: str
    left: Iterator[Candidate]
    blamed: set[str]
    """The earlier pins that called for it, or ruled out any of its candidates."""
    causes: list[Cause] = field(default_factory=list)


class _Search:
    def __init__(self, provider: Provider, *, heeds_pins: bool) -> None:
        """Without `heeds_pins`, a need may go against a pin if another version would do.

        That saves walking, and a no is still true; but the pins are then no solution.
        """
        self._provider = provider
        self._heeds_pins = heeds_pins
        self._needs: defaultdict[str, list[RequirementInformation[SolverRequirement, Candidate]]] = (
            defaultdict(list)
        )
        self._preferences: dict[str, tuple[object, ...] | None] = {}
        self.pins: dict[str, Candidate] = {}
        self.causes: list[Cause] = []

    def run(self, roots: list[SolverRequirement]) -> bool:
        """Whether it pinned everything, within its effort."""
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

    def _add(self, needs: list[SolverRequirement], parent: Candidate | None) -> None:
        for requirement in needs:
            self._needs[name := self._provider.identify(requirement)].append(
                RequirementInformation(requirement, parent)
            )
            self._preferences.pop(name, None)

    def _unpin(self, name: str) -> None:
        for requirement in self._provider.get_dependencies(self.pins.pop(name)):
            self._needs[needed := self._provider.identify(requirement)].pop()
            self._preferences.pop(needed, None)

    def _next(self) -> str | None:
        waiting = ((self._preference(name), name) for name in self._needs.keys() - self.pins.keys())
        return min((entry for entry in waiting if entry[0]), default=(None, None))[1]

    def _preference(self, name: str) -> tuple[object, ...] | None:
        """None if nothing asks for it."""
        if name not in self._preferences:
            entries = self._needs[name]
            self._preferences[name] = (
                None
                if all(entry.requirement.optional for entry in entries)
                else self._provider.get_preference(name, {}, {}, {name: iter(entries)}, [])
            )
        return self._preferences[name]

    def _decision(self, name: str) -> _Decision:
        """An extra is bound by the needs of its package too."""
        entries = {one: self._needs[one] for one in (name, name.partition("[")[0])}
        needs = {one: iter([entry.requirement for entry in entries[one]]) for one in entries}
        parents = (entry.parent for some in entries.values() for entry in some)
        blamed = {self._provider.identify(parent) for parent in parents if parent}
        return _Decision(name, self._provider.find_matches(name, needs, {name: iter(())})(), blamed)

    def _may_be_met(self, needs: list[SolverRequirement], decision: _Decision) -> bool:
        """They have just been added. If not, the decision that brought them is told why."""
        for requirement in needs:
            pin = self.pins.get(name := self._provider.identify(requirement))
            if pin and self._provider.is_satisfied_by(requirement, pin) and self._heeds_pins:
                continue
            if next((further := self._decision(name)).left, None) is None:
                decision.blamed |= further.blamed - {decision.name}
                decision.causes += ((entry.requirement, entry.parent) for entry in self._needs[name])
                return False
            if pin and self._heeds_pins:
                decision.blamed |= {name} - {decision.name}
                return False
        return True

    def _pin(self, decision: _Decision) -> bool:
        for candidate in decision.left:
            needs = self._provider.get_dependencies(candidate)
            self.pins[decision.name] = candidate
            self._add(needs, candidate)
            if self._may_be_met(needs, decision):
                return True
            self._unpin(decision.name)
        return False

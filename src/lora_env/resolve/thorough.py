"""A second opinion on resolvelib's "no", which is wrong about one time in a thousand on random packages.

resolvelib may step back too far, and keeps what it learnt under a pin that it has dropped. This search undoes
pins latest first, back to one that has a part in the conflict (conflict-directed backjumping), so within its
effort it misses nothing.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from resolvelib.structs import RequirementInformation

from lora_env.resolve.candidates import Candidate
from lora_env.resolve.provider import Need, Provider
from lora_env.values import Struct

_MOST_UNDONE = 500


class _Decision(Struct):
    name: str
    left: Iterator[Candidate]
    blamed: set[str]
    """The earlier pins that called for it, or ruled out any of its candidates."""


class Thorough:
    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._needs: defaultdict[str, list[RequirementInformation[Need, Candidate]]] = defaultdict(list)
        self._pins: dict[str, Candidate] = {}
        self._preferences: dict[str, tuple[object, ...]] = {}

    def pins(self, roots: list[Need]) -> dict[str, Candidate] | None:
        """None if there are none, or none within its effort."""
        self._add(roots, None)
        if self._against(roots) is not None:
            return None
        decisions: list[_Decision] = []
        undone = 0
        while name := self._next():
            decisions.append(self._decision(name))
            while not self._pin(decisions[-1]):
                blamed = decisions.pop().blamed
                if not blamed or undone > _MOST_UNDONE:
                    return None
                while decisions[-1].name not in blamed:
                    self._unpin(decisions.pop().name)
                    undone += 1
                self._unpin(decisions[-1].name)
                undone += 1
                decisions[-1].blamed |= blamed - {decisions[-1].name}
        return self._pins

    def _add(self, needs: list[Need], parent: Candidate | None) -> None:
        for need in needs:
            self._needs[name := self._provider.identify(need)].append(RequirementInformation(need, parent))
            self._preferences.pop(name, None)

    def _unpin(self, name: str) -> None:
        for need in self._provider.get_dependencies(self._pins.pop(name)):
            self._needs[needed := self._provider.identify(need)].pop()
            self._preferences.pop(needed, None)

    def _next(self) -> str | None:
        waiting = (
            name
            for name, entries in self._needs.items()
            if name not in self._pins and not all(entry.requirement.optional for entry in entries)
        )
        return min(waiting, key=self._preference, default=None)

    def _preference(self, name: str) -> tuple[object, ...]:
        if name not in self._preferences:
            information = {name: iter(self._needs[name])}
            self._preferences[name] = self._provider.get_preference(name, {}, {}, information, [])
        return self._preferences[name]

    def _decision(self, name: str) -> _Decision:
        """An extra is bound by the needs of its package too."""
        entries = {one: self._needs[one] for one in (name, name.partition("[")[0])}
        needs = {one: (entry.requirement for entry in entries[one]) for one in entries}
        parents = (entry.parent for some in entries.values() for entry in some)
        blamed = {self._provider.identify(parent) for parent in parents if parent}
        return _Decision(name, self._provider.find_matches(name, needs, {name: iter(())})(), blamed)

    def _against(self, needs: list[Need]) -> set[str] | None:
        """The pins that rule out one of these needs, just added. None if each can still be met."""
        for need in needs:
            name = self._provider.identify(need)
            if pin := self._pins.get(name):
                if not self._provider.is_satisfied_by(need, pin):
                    return {name}
            elif next((decision := self._decision(name)).left, None) is None:
                return decision.blamed
        return None

    def _pin(self, decision: _Decision) -> bool:
        for candidate in decision.left:
            needs = self._provider.get_dependencies(candidate)
            self._pins[decision.name] = candidate
            self._add(needs, candidate)
            if (against := self._against(needs)) is None:
                return True
            self._unpin(decision.name)
            decision.blamed |= against - {decision.name}
        return False

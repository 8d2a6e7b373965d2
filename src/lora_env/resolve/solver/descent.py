"""resolvelib's steps in linear time, for the usual search that seldom steps back.

Its own loop looks at every package in every round, and copies them all. This one looks at what each pin
touched. Whatever is hard or impossible is left to that loop, which starts again with the metadata read.
"""

from __future__ import annotations

import heapq
import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from resolvelib import RequirementsConflicted, ResolutionImpossible
from resolvelib.resolvers import Criterion
from resolvelib.structs import RequirementInformation, State, build_iter_view

from lora_env.resolve.solver.candidates import Candidate
from lora_env.resolve.solver.provider import Provider, SolverRequirement
from lora_env.resolve.solver.resolvelib_patch import PatchedResolution, most_rounds

_HISTORY = 300_000
"""Packages times rounds: how far a step back can go."""
Criteria = dict[str, Criterion[SolverRequirement, Candidate]]
Replaced = dict[str, "Criterion[SolverRequirement, Candidate] | None"]


def _put_back(criteria: Criteria, replaced: Replaced) -> None:
    for name, criterion in replaced.items():
        if criterion:
            criteria[name] = criterion
        else:
            criteria.pop(name, None)


class Descent(PatchedResolution):
    def __init__(self, provider: Provider) -> None:
        super().__init__(provider)
        self._provider = provider
        self._waiting: dict[str, Any] = {}
        """Each package that lacks a fitting pin, with its preference."""
        self._queue: list[tuple[Any, str]] = []
        self._replaced: Replaced = {}
        """By this round's pin."""
        self._unsaved: deque[tuple[str, Replaced]] = deque()
        """The rounds since the last state that was copied, up to one more than is ever saved."""
        self._witnesses: dict[str, tuple[object, Candidate | None]] = {}
        """For each package, its latest criterion and a candidate that meets it."""

    def pins(self, roots: list[SolverRequirement], most_steps_back: int) -> dict[str, Candidate] | None:
        """None if it finds none, which proves nothing."""
        self._states = [State({}, {}, [])]
        try:
            for need in roots:
                self._add_to_criteria(self.state.criteria, need, None)
            self._push_new_state()
            return self._descend(most_rounds(roots), most_steps_back)
        except (RequirementsConflicted, ResolutionImpossible):
            return None

    def _descend(self, rounds: int, most_steps_back: int) -> dict[str, Candidate] | None:
        self._look_at_all()
        steps_back = 0
        for _ in range(rounds):
            if not self._waiting:
                return self.state.mapping
            name = self._next()
            if is_repinned := name in self.state.mapping:
                self._save_rounds()
            if failures := self._attempt_to_pin_criterion(name):
                causes, steps_back = self._extract_causes(failures), steps_back + 1
                self._save_rounds()
                if steps_back > most_steps_back or not self._backjump(causes):
                    return None
                self.state.backtrack_causes[:] = causes
                self._look_at_all()
            else:
                self._after_pinning(name, is_repinned)
        return None

    def _after_pinning(self, name: str, is_repinned: bool) -> None:
        unmet = self._unmet(self._replaced)
        undone = {one for one in unmet if one in self.state.mapping and one not in self._waiting}
        if not is_repinned:
            self._unsaved.append((name, self._replaced))
            while len(self._unsaved) > self._most_saved() + 1:
                self._unsaved.popleft()
        if undone or is_repinned:
            self._save_rounds(but_last=not is_repinned)
            self._remove_information_from_criteria(self.state.criteria, undone)
            self._push_new_state()
            self._look_at_all()
        else:
            del self._waiting[name]
            self._enqueue(unmet)

    def _next(self) -> str:
        while True:
            preference, name = heapq.heappop(self._queue)
            if self._waiting.get(name) == preference:
                return name

    def _unmet(self, names: Iterable[str]) -> list[str]:
        criteria = self.state.criteria
        return [name for name in names if not self._is_current_pin_satisfying(name, criteria[name])]

    def _enqueue(self, names: Iterable[str]) -> None:
        for name in names:
            self._waiting[name] = self._get_preference(name)
            heapq.heappush(self._queue, (self._waiting[name], name))

    def _look_at_all(self) -> None:
        self._waiting, self._queue = {}, []
        self._enqueue(self._unmet(self.state.criteria))

    def _most_saved(self) -> int:
        return max(2, _HISTORY // len(self.state.criteria))

    def _save_rounds(self, *, but_last: bool = False) -> None:
        """Make the copies that resolvelib would have made after each round, by undoing them in turn."""
        pins, criteria, causes = (
            dict(self.state.mapping),
            dict(self.state.criteria),
            self.state.backtrack_causes,
        )
        most, saved = self._most_saved(), []
        for name, replaced in itertools.islice(reversed(self._unsaved), most):
            saved.append(State(dict(pins), dict(criteria), list(causes)))
            del pins[name]
            _put_back(criteria, replaced)
        older = self._states[-most:-1] if len(self._unsaved) <= most else []
        self._states, self._unsaved = [*older, *reversed(saved[but_last:]), self.state], deque()

    def _save_state(self) -> None:
        """It never rolls back."""

    def _get_updated_criteria(self, candidate: Candidate) -> Criteria:
        """In place, so that nothing is left to update."""
        criteria, self._replaced = self.state.criteria, {}
        try:
            for need in self._provider.get_dependencies(candidate):
                name = self._provider.identify(need)
                self._replaced.setdefault(name, criteria.get(name))
                self._add_to_criteria(criteria, need, candidate)
        except RequirementsConflicted:
            _put_back(criteria, self._replaced)
            raise
        return {}

    def _add_to_criteria(
        self, criteria: Criteria, requirement: SolverRequirement, parent: Candidate | None
    ) -> None:
        """Most needs are met by a candidate that is known already, so they need no search for one."""
        provider, name = self._provider, self._provider.identify(requirement)
        known, (proven, witness) = criteria.get(name), self._witnesses.get(name, (None, None))
        if known and known is proven and witness and provider.is_satisfied_by(requirement, witness):
            information = [*known.information, RequirementInformation(requirement, parent)]
            refused = known.incompatibilities

            def matches() -> Iterator[Candidate]:
                needs = (entry.requirement for entry in information)
                return provider.find_matches(name, {name: needs}, {name: iter(refused)})()

            criteria[name] = Criterion(build_iter_view(matches), information, refused)
            met, pin = self._satisfied.get(name, (None, None))
            if met is known and pin and provider.is_satisfied_by(requirement, pin):
                self._satisfied[name] = criteria[name], pin
        else:
            super()._add_to_criteria(criteria, requirement, parent)
            witness = None if requirement.extra else next(iter(criteria[name].candidates))
        self._witnesses[name] = criteria[name], witness

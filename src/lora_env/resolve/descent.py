"""resolvelib's steps with less work, for the usual search that seldom steps back.

Its own loop looks at every package in every round. This one looks at what each pin touched, and leaves
whatever is hard or impossible to that loop, which starts again with the metadata already read.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from resolvelib import RequirementsConflicted, ResolutionImpossible
from resolvelib.resolvers import Criterion
from resolvelib.structs import RequirementInformation, State, build_iter_view

from lora_env.resolve.candidates import Candidate
from lora_env.resolve.provider import Need, Provider
from lora_env.resolve.rounds import Rounds, most_rounds

_MOST_STEPS_BACK = 30
_LONGEST_STEP_BACK = 256
"""In rounds. Each that is remembered holds a copy of all the pins."""
Criteria = dict[str, Criterion[Need, Candidate]]


class Descent(Rounds):
    def __init__(self, provider: Provider) -> None:
        super().__init__(provider)
        self._witnesses: dict[str, tuple[object, Candidate | None]] = {}
        """For each package, its latest criterion and a candidate that meets it."""

    def pins(self, roots: list[Need]) -> dict[str, Candidate] | None:
        """None if it finds none, which proves nothing."""
        self._states = [State({}, {}, [])]
        try:
            for need in roots:
                self._add_to_criteria(self.state.criteria, need, None)
            self._push_new_state()
            return self._descend(most_rounds(roots))
        except (RequirementsConflicted, ResolutionImpossible):
            return None

    def _descend(self, rounds: int) -> dict[str, Candidate] | None:
        waiting, steps_back = self._unmet(self.state.criteria), 0
        for _ in range(rounds):
            if not waiting:
                return self.state.mapping
            name = min(waiting, key=waiting.__getitem__)
            if failures := self._attempt_to_pin_criterion(name):
                causes, steps_back = self._extract_causes(failures), steps_back + 1
                if steps_back > _MOST_STEPS_BACK or not self._backjump(causes):
                    return None
                self.state.backtrack_causes[:] = causes
                waiting = self._unmet(self.state.criteria)
                continue
            pins, criteria, _ = self.state
            touched = set(map(self._p.identify, self._p.get_dependencies(pins[name])))
            unmet = self._unmet(touched)
            if undone := (unmet.keys() & pins.keys()) - waiting.keys():
                self._remove_information_from_criteria(criteria, undone)
                waiting = self._unmet(criteria)
            else:
                del waiting[name]
                waiting.update(unmet)
            self._push_new_state()
            del self._states[:-_LONGEST_STEP_BACK]
        return None

    def _unmet(self, names: Iterable[str]) -> dict[str, Any]:
        """Each with its place in the queue."""
        criteria = self.state.criteria
        unmet = (name for name in names if not self._is_current_pin_satisfying(name, criteria[name]))
        return {name: self._get_preference(name) for name in unmet}

    def _add_to_criteria(self, criteria: Criteria, requirement: Need, parent: Candidate | None) -> None:
        """Most needs are met by a candidate that is known already, so they need no search for one."""
        name = self._p.identify(requirement)
        known, (proven, witness) = criteria.get(name), self._witnesses.get(name, (None, None))
        if known and known is proven and witness and self._p.is_satisfied_by(requirement, witness):
            information = [*known.information, RequirementInformation(requirement, parent)]
            needs = (entry.requirement for entry in information)
            matches = self._p.find_matches(name, {name: needs}, {name: iter(known.incompatibilities)})
            criteria[name] = Criterion(build_iter_view(matches), information, known.incompatibilities)
        else:
            super()._add_to_criteria(criteria, requirement, parent)
            witness = None if requirement.extra else next(iter(criteria[name].candidates))
        self._witnesses[name] = criteria[name], witness

    def _save_state(self) -> None:
        """It never rolls back."""

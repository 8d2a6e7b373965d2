"""resolvelib's search, without the work that it repeats."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from resolvelib import BaseReporter
from resolvelib.resolvers import Criterion, Resolution

from lora_env.resolve.solver.candidates import Candidate
from lora_env.resolve.solver.provider import Provider, SolverRequirement


def most_rounds(roots: list[SolverRequirement]) -> int:
    return 10_000 + 2 * len(roots)


class _FirstConflict(BaseReporter[SolverRequirement, Candidate, str]):
    def __init__(self) -> None:
        self.causes: list[tuple[SolverRequirement, Candidate | None]] = []

    def rejecting_candidate(
        self, criterion: Criterion[SolverRequirement, Candidate], candidate: Candidate
    ) -> None:
        if not self.causes and any(entry.parent is None for entry in criterion.information):
            self.causes = [(entry.requirement, entry.parent) for entry in criterion.information]


class PatchedResolution(Resolution[SolverRequirement, Candidate, str]):
    """Each round asks again about every package. A criterion is replaced when it changes, so while it is
    the same object, the answer is the same.
    """

    def __init__(self, provider: Provider) -> None:
        self.first_conflict = _FirstConflict()
        """The first with a line of the user's, which says more than giving up does."""
        super().__init__(provider, self.first_conflict)
        self._satisfied: dict[str, tuple[object, Candidate]] = {}
        self._preferences: dict[str, tuple[object, object, Any]] = {}

    def _push_new_state(self) -> None:
        """Every round keeps a copy of the pins, and an OrderedDict's is three times a dict's in size."""
        if type(self.state.mapping) is not dict:
            self._states[-1] = self.state._replace(mapping=dict(self.state.mapping))
        super()._push_new_state()

    def _remove_information_from_criteria(
        self, criteria: dict[str, Criterion[SolverRequirement, Candidate]], parents: Collection[str]
    ) -> None:
        """Their pins go too. One that stayed might come to fit again, with its own needs forgotten."""
        super()._remove_information_from_criteria(criteria, parents)
        for name in parents:
            del self.state.mapping[name]

    def _is_current_pin_satisfying(
        self, name: str, criterion: Criterion[SolverRequirement, Candidate]
    ) -> bool:
        if (pin := self._states[-1].mapping.get(name)) is None:
            return False
        known = self._satisfied.get(name)
        if known and known[0] is criterion and known[1] is pin:
            return True
        if is_satisfying := super()._is_current_pin_satisfying(name, criterion):
            self._satisfied[name] = criterion, pin
        return is_satisfying

    def _get_preference(self, name: str) -> Any:
        state, known = self._states[-1], self._preferences.get(name)
        criterion, causes = state.criteria[name], state.backtrack_causes
        if not (known and known[0] is criterion and known[1] == causes):
            known = self._preferences[name] = criterion, list(causes), super()._get_preference(name)
        return known[2]

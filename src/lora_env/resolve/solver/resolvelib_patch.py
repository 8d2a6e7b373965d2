"""resolvelib's search, with a fix for wrong answers and less repeated work.

This module overrides private methods of resolvelib, which is why `pyproject.toml` caps its version.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from resolvelib import BaseReporter
from resolvelib.resolvers import Criterion, Resolution
from resolvelib.structs import RequirementInformation

from lora_env.resolve.solver.provider import Provider
from lora_env.resolve.solver.release_files import Candidate
from lora_env.resolve.solver.requirement import SolverRequirement

PackageCriterion = Criterion[SolverRequirement, Candidate]
_LARGEST_HISTORY = 1_000_000
"""A bounded history holds this many packages times rounds, which is all the rounds of 1,000 packages."""


class HistoryLost(Exception):
    """The search has to step back but has dropped old rounds, so it must be run again with all of them."""


class PatchedResolution(Resolution[SolverRequirement, Candidate, str]):
    """resolvelib's resolution loop, which pins one package in each round.

    `_remove_information_from_criteria` corrects its answers. The other overrides change no answer. They
    are here because every round asks about every package and keeps a copy of the whole state, so time
    and memory grow with the square of the number of packages. resolvelib replaces a criterion whenever
    it changes, so an answer that was cached for the same criterion object still holds.
    """

    def __init__(
        self,
        provider: Provider,
        reporter: BaseReporter[SolverRequirement, Candidate, str],
        *,
        bounds_history: bool = False,
    ) -> None:
        """With `bounds_history`, `resolve` may raise `HistoryLost`."""
        super().__init__(provider, reporter)
        self._bounds_history = bounds_history
        self._has_lost_history = False
        self._satisfied: dict[str, tuple[object, Candidate]] = {}
        self._preferences: dict[str, tuple[object, object, Any]] = {}

    def _push_new_state(self) -> None:
        """Keep only the latest state once a bounded history is full, since only a step back needs more."""
        super()._push_new_state()
        if self._bounds_history and len(self._states) * len(self.state.criteria) > _LARGEST_HISTORY:
            self._has_lost_history = True
        if self._has_lost_history:
            del self._states[:-1]

    def _backjump(self, causes: list[RequirementInformation[SolverRequirement, Candidate]]) -> bool:
        if self._has_lost_history:
            raise HistoryLost
        return super()._backjump(causes)

    def _remove_information_from_criteria(
        self, criteria: dict[str, PackageCriterion], parents: Collection[str]
    ) -> None:
        """Also unpin `parents`.

        resolvelib drops their dependencies but keeps their pins, so it could later accept such a pin again
        and leave its dependencies out.
        """
        super()._remove_information_from_criteria(criteria, parents)
        for name in parents:
            del self.state.mapping[name]

    def _is_current_pin_satisfying(self, name: str, criterion: PackageCriterion) -> bool:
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

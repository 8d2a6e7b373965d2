"""Learn, during a search, which packages have to be decided before the others.

resolvelib takes the newest release of whichever package comes first, and then makes the later ones fit. If
that drives a later package through all its releases, stepping back blindly can take for ever. Starting again
with that package first is quick, because the metadata that was read is kept.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

from resolvelib.structs import RequirementInformation

from lora_env.matrix.judge import TORCH
from lora_env.resolve.root_requirements import disjoint
from lora_env.resolve.solver.provider import Provider
from lora_env.resolve.solver.release_files import Candidate
from lora_env.resolve.solver.requirement import SolverRequirement

_FIRST_PATIENCE = 10
"""A package goes first once other packages' choices have cost it this many releases."""
_MOST_RESTARTS = 12
_REJECTIONS_BEFORE_PROGRESS = 5


class Reordered(Exception):
    """The provider's order has changed, so the search must start again."""


class Ordering:
    """Moves a package to the front when it meets a dead end, or keeps giving way to other packages.

    Its patience doubles each time. So of two packages that push each other back, the one that has to lose
    fewer releases ends up giving way.
    """

    def __init__(self, provider: Provider, announce: Callable[[str], None]) -> None:
        self._provider = provider
        self._announce = announce
        self._promotions: Counter[str] = Counter()
        self._rejections: Counter[str] = Counter()
        self._given_way: set[Candidate] = set()
        self._last_rejected = ""

    def rejected(
        self, candidate: Candidate, conflict: Sequence[RequirementInformation[SolverRequirement, Candidate]]
    ) -> None:
        """Learn that a candidate's requirement, the last in `conflict`, cannot be met beside the others."""
        name = self._last_rejected = candidate.name
        self._rejections[name] += 1
        if self._rejections[name] == _REJECTIONS_BEFORE_PROGRESS:
            self._announce(f"Trying older releases of {name}, because of {conflict[-1].requirement.name}")
        own = conflict[-1].requirement.specifier
        rivals = [entry.parent for entry in conflict[:-1] if disjoint(entry.requirement.specifier, own)]
        if rivals and all(map(self._could_give_way, rivals)):
            self._given_way.add(candidate)
            if (
                sum(other.name == name for other in self._given_way)
                >= _FIRST_PATIENCE << self._promotions[name]
            ):
                self._promote(name)

    def dead_end(self) -> None:
        """Learn that no candidate of the package that was last rejected fits."""
        if self._last_rejected and self._promotions[self._last_rejected] < 2:
            self._promote(self._last_rejected)

    def _could_give_way(self, parent: Candidate | None) -> bool:
        """Return whether a requirement comes from a package whose version was merely chosen."""
        if parent is None or parent.direct or parent.name == TORCH:
            return False
        requested = self._provider.finder.asked.get(parent.name)
        return not (requested and requested.pin)

    def _promote(self, name: str) -> None:
        """Put a package first, behind those through which it is reached, and raise `Reordered`."""
        provider, chain = self._provider, [name]
        while (
            chain[0] not in provider.finder.asked and provider.reached_from.get(chain[0], name) not in chain
        ):
            chain.insert(0, provider.reached_from[chain[0]])
        if provider.first[: len(chain)] != chain and self._promotions.total() < _MOST_RESTARTS:
            provider.first = list(dict.fromkeys([*chain, *provider.first]))
            self._promotions[name] += 1
            self._given_way.clear()
            raise Reordered

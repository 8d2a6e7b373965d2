"""Fetch in the background the metadata that the resolver will probably ask for next."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection
from functools import partial

from packaging.requirements import InvalidRequirement
from packaging.specifiers import SpecifierSet

from lora_env.distributions.metadata import Metadata
from lora_env.matrix.stacks import PYPI
from lora_env.resolve.root_requirements import pin_of
from lora_env.resolve.solver.candidates import Finder
from lora_env.resolve.solver.release_files import Candidate
from lora_env.resolve.solver.requirement import SolverRequirement


class Prefetcher:
    """Guesses the resolver's next requests and starts them early. A wrong guess changes no result."""

    def __init__(
        self,
        finder: Finder,
        direct_names: Collection[str],
        read_metadata: Callable[[Candidate], Metadata],
        read_requirements: Callable[[Metadata, str], list[SolverRequirement]],
    ) -> None:
        self._finder = finder
        self._direct_names = direct_names
        self._read_metadata = read_metadata
        self._read_requirements = read_requirements
        self._seen: set[tuple[str, ...]] = set()

    def prefetch_best(self, requirement: SolverRequirement) -> None:
        """Start fetching a requirement's best candidate and its dependencies, for wheels on PyPI only."""
        # A lower bound seldom changes which release is the best, and any other often does.
        bounds = tuple(
            clause.version for clause in requirement.specifier if not clause.operator.startswith(">")
        )
        key = (requirement.name, requirement.extra, *bounds)
        if (
            requirement.optional
            or requirement.veto
            or key in self._seen
            or requirement.name in self._direct_names
        ):
            return
        self._seen.add(key)
        self._finder.fetcher.prefetch(partial(self._guess, requirement))

    def prefetch_older(self, tried: Candidate, tries: int) -> None:
        """Start fetching older versions, in growing batches, of a package that keeps being rejected."""
        if tries in (2, 4, 8) or tries % 16 == 0:
            self._finder.fetcher.prefetch(partial(self._read_older, tried, min(2 * tries, 32)))

    def _read_older(self, tried: Candidate, count: int) -> None:
        if tried.source == PYPI and tried.version and tried.file:
            older = self._finder.find(tried.name, SpecifierSet(f"<{tried.version.public}"))
            for candidate in itertools.islice(older, count):
                if candidate.file and candidate.file.name.endswith(".whl"):
                    self._finder.fetcher.prefetch(partial(self._read_metadata, candidate))

    def _is_new_guess(self, requirement: SolverRequirement) -> bool:
        """Claim a guess, and return False if another stack or target has already made the same one."""
        name, finder = requirement.name, self._finder
        torch = finder.choice.torch if finder.choice and finder.judge.matrix.governs(name) else None
        hints = (
            finder.kept.get(name),
            finder.shared.get(name),
            name in finder.asked and str(finder.asked[name].specifier),
        )
        key = (
            name,
            requirement.extra,
            str(requirement.specifier),
            finder.judge.target.platform,
            finder.judge.target.python,
            torch,
            hints,
        )
        return finder.fetcher.guesses.setdefault(key, mine := object()) is mine

    def _guess(self, requirement: SolverRequirement) -> None:
        if self._finder.source(requirement.name) != PYPI or not self._is_new_guess(requirement):
            return
        best = next(
            self._finder.find(requirement.name, requirement.specifier, any_age=requirement.any_age), None
        )
        if best and best.file and best.file.name.endswith(".whl"):
            try:
                dependencies = self._read_requirements(self._read_metadata(best), requirement.extra)
            except InvalidRequirement:
                return
            for further in sorted(dependencies, key=lambda further: pin_of(further.specifier) is None):
                self.prefetch_best(further)

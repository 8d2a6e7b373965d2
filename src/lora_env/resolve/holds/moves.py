"""The ways to mend one missing import: add its package, move its provider, or move its caller."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from packaging.version import Version

from lora_env.errors import OutsideError
from lora_env.imports.distributions import Distribution
from lora_env.imports.links import BrokenLink
from lora_env.imports.search_path import SearchPath
from lora_env.imports.walk import MissingImport
from lora_env.lockfile.model import Hold
from lora_env.matrix.flavours import public
from lora_env.matrix.judge import TORCH
from lora_env.resolve.holds.nearest import nearest_passing
from lora_env.resolve.holds.reading import ImportReader, LockImports
from lora_env.resolve.root_requirements import ANY
from lora_env.resolve.solver.release_files import COMPILED, Candidate
from lora_env.resolve.solver.solve import Solution
from lora_env.values import Struct, replace


class Moves(Struct, frozen=True):
    """Finds the holds that might mend a missing import of one solution."""

    reader: ImportReader
    solution: Solution
    imports: LockImports
    fault: MissingImport

    def holds(self, *, of_stack: bool = False, despite_pins: bool = False) -> Iterator[Hold]:
        """Yield the holds to try, in order of preference.

        They move either the stack's packages or the others. `despite_pins` ignores the user's own bounds,
        to find what the user could change.
        """
        fault, matrix = self.fault, self.reader.modules.fetcher.matrix
        if isinstance(fault, BrokenLink) and not fault.stops_import:
            return
        if fault.provider is None:
            provider = matrix.catalog.provider_of(fault.module)
            if provider and provider not in self.solution.chosen:
                if not (of_stack or despite_pins):
                    yield Hold(package=provider, caller=fault.caller.name, reason=fault.reason)
                return
        else:
            provider = fault.provider.name
        movable: list[tuple[str, Callable[[Distribution], bool]]] = (
            [(provider, self._has_it)] if provider else []
        )
        # Going back to before a package had an undeclared dependency could lose years of releases.
        if not fault.caller.is_trainers and (provider or matrix.catalog.standard_library.knows(fault.module)):
            movable.append((fault.caller.name, self._does_without))
        for name, passes in movable:
            is_of_stack = name == TORCH or bool(matrix.catalog.package(name).column)
            if is_of_stack == of_stack and (hold := self._nearest(name, passes, despite_pins)):
                yield hold

    def _nearest(self, name: str, test: Callable[[Distribution], bool], despite_pins: bool) -> Hold | None:
        """Return the hold at the nearest release of a package that passes, trying newer ones first."""
        current, finder = self.solution.chosen.get(name), self.solution.provider.finder
        if current is None or current.direct or current.version is None:
            return None
        if despite_pins:
            finder = replace(finder, asked={key: value for key, value in finder.asked.items() if key != name})
        if finder.judge.matrix.governs(name):
            finder = replace(finder, choice=None, _stack_release_cache={})
        releases = {
            public(outcome.version): outcome
            for outcome in finder.outcomes(name, ANY)
            if isinstance(outcome, Candidate) and outcome.version and outcome.tier != COMPILED
        }
        now = public(current.version)
        newer = sorted(version for version in releases if version > now)
        older = sorted((version for version in releases if version < now), reverse=True)
        for operator, versions in ((">=", newer), ("<=", older)):
            likely = self._of_callers_day([releases[version] for version in versions])
            # Each torch costs a large download, and one that came after an extension hardly suits it better.
            if name == TORCH and isinstance(self.fault, BrokenLink) and operator == ">=" and likely is None:
                continue
            if found := nearest_passing(versions, partial(self._passes, test, releases), likely):
                fault, reason = self.fault, self.fault.reason
                if name == fault.caller.name:
                    reason += f", which {fault.provider} lacks" if fault.provider else ", which is not there"
                return Hold(package=name, bound=f"{operator}{found}", caller=fault.caller.name, reason=reason)
        return None

    def _of_callers_day(self, candidates: list[Candidate]) -> int | None:
        """Return the place of the newest candidate that existed when the caller was released, if known."""
        caller = self.solution.chosen.get(self.fault.caller.name)
        day = caller.release.uploaded if caller and caller.release else ""
        dates = [(c.release.uploaded, place) for place, c in enumerate(candidates) if day and c.release]
        return max((entry for entry in dates if entry[0] <= day), default=("", None))[1]

    def _passes(
        self, test: Callable[[Distribution], bool], releases: dict[Version, Candidate], version: Version
    ) -> bool:
        try:
            return any(map(test, self.reader.distributions_of(releases[version])))
        except OutsideError:
            return False

    def _with(self, release: Distribution) -> list[Distribution]:
        return [
            release,
            *(other for other in self.imports.packages.distributions if other.name != release.name),
        ]

    def _has_it(self, provider: Distribution) -> bool:
        """Return whether a release of the provider has the module, and does not certainly lack the name."""
        if isinstance(self.fault, BrokenLink):
            walk = self.reader.walk(replace(self.imports.packages, distributions=self._with(provider))).walk
            return all(fault.key != self.fault.key for fault in walk.missing)
        path = SearchPath(self._with(provider))
        module = path.find(self.fault.module)
        if module is None or not self.fault.name:
            return module is not None
        return path.has_name(module, self.fault.name) is not False

    def _does_without(self, caller: Distribution) -> bool:
        """Return whether a release of the caller does not import it, and still has all that others import."""
        known = {fault.key for fault in self.imports.walk.missing} - {self.fault.key}
        walk = self.reader.walk(replace(self.imports.packages, distributions=self._with(caller))).walk
        return caller.name in walk.packages_read and not any(
            fault.key == self.fault.key or (fault.provider is caller and fault.key not in known)
            for fault in walk.missing
        )

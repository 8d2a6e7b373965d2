"""Find the holds under which a repair mends the missing imports of an installed environment."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence

from lora_env.errors import OutsideError
from lora_env.findings import Finding
from lora_env.imports.distributions import Distribution
from lora_env.imports.links import BrokenLink
from lora_env.imports.walk import MissingImport, Need
from lora_env.lockfile.model import Hold
from lora_env.matrix.judge import TORCH
from lora_env.resolve.holds.linking import LinkingReader
from lora_env.resolve.holds.moves import Moves
from lora_env.resolve.holds.reading import LockImports
from lora_env.resolve.solver.solve import Solution
from lora_env.values import replace

_MOST_SOLUTIONS = 20


class ImportHolds:
    """Holds packages as `lock` does, reading installed packages from disk and new ones from their wheels."""

    def __init__(self, reader: LinkingReader, installed: LockImports, findings: Sequence[Finding]) -> None:
        self.findings = findings
        self._reader = reader
        self._installed = installed
        self._solutions_left = _MOST_SOLUTIONS
        self._faults = list(filter(self._can_be_mended, installed.walk.missing))

    @property
    def packages(self) -> list[str]:
        """The installed packages that a hold may move: the two sides of each fault."""
        sides = (side for fault in self._faults for side in (fault.caller, fault.provider))
        return list(dict.fromkeys(side.name for side in sides if side and not side.is_trainers))

    def mended(
        self, solve: Callable[[Sequence[Hold]], Solution | None], holds: tuple[Hold, ...] = ()
    ) -> Solution | None:
        """Return a solution in which no needed import is missing, or None if none was found."""
        self._solutions_left = self._solutions_left - 1 if holds else _MOST_SOLUTIONS
        if self._solutions_left < 0 or (solution := solve(holds)) is None:
            return None
        imports = self._imports_after(solution)
        fault = next(filter(self._can_be_mended, imports.walk.missing), None)
        if fault is None:
            return solution
        for hold in Moves(self._reader, solution, imports, fault).holds():
            if hold not in holds and (found := self.mended(solve, (*holds, hold))):
                return found
        return None

    def _can_be_mended(self, fault: MissingImport) -> bool:
        """Return whether an import is needed, and it is known which package should provide it."""
        catalog = self._reader.modules.fetcher.matrix.catalog
        return fault.need == Need.NEEDED and bool(fault.provider or catalog.provider_of(fault.module))

    def _imports_after(self, solution: Solution) -> LockImports:
        new: dict[str, list[Distribution]] = {}
        for name, candidate in solution.chosen.items():
            with contextlib.suppress(OutsideError):
                if candidate.file:
                    new[name] = self._reader.distributions_of(candidate)
                elif name == TORCH and candidate.version and self._has_broken_link:
                    wheel = self._reader.pypi_wheel(name, candidate.version)
                    new[name] = self._reader.installed_build(name, candidate.version, wheel) if wheel else []
        packages = self._installed.packages
        kept = [other for other in packages.distributions if not new.get(other.name)]
        distributions = [*kept, *(found for group in new.values() for found in group)]
        imports = self._reader.walk(replace(packages, distributions=distributions))
        # The walk checks the links of wheels only, so an installed package keeps the verdict on its files.
        if not (TORCH in solution.chosen and solution.chosen[TORCH].file):
            imports.walk.missing += [
                f for f in self._faults if isinstance(f, BrokenLink) and f.caller in kept
            ]
        return imports

    @property
    def _has_broken_link(self) -> bool:
        return any(isinstance(fault, BrokenLink) for fault in self._faults)

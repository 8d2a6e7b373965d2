"""Solve, read the imports, hold a package where one is missing, and solve again until none is."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env.imports.findings import finding_for
from lora_env.imports.links import BrokenLink
from lora_env.imports.walk import MissingImport, Need
from lora_env.lockfile.model import Hold
from lora_env.matrix.judge import TORCH
from lora_env.project.lines import Line
from lora_env.resolve.holds.moves import Moves
from lora_env.resolve.holds.reading import ImportReader, LockImports
from lora_env.resolve.problem import TargetProblem
from lora_env.resolve.resolution import Resolution
from lora_env.resolve.stacks.refusals import StackIndexError, Unsatisfied
from lora_env.values import Struct, replace

_MOST_SOLUTIONS = 40


class Held(Struct, frozen=True):
    """A resolution, the holds under which it was found, and its imports if they were read."""

    resolution: Resolution
    holds: tuple[Hold, ...]
    imports: LockImports | None = None

    @property
    def missing(self) -> list[MissingImport]:
        return self.imports.walk.missing if self.imports else []

    @property
    def torch(self) -> Version | None:
        return self.resolution.solution.builds.get(TORCH)


def with_holds(problem: TargetProblem, holds: Sequence[Hold]) -> TargetProblem:
    """Return the problem with a further line for each hold."""
    overridden = {line.name for line in problem.lines if line.override}
    lines = [
        Line(
            text=f"{hold.package}{hold.bound}",
            origin=f"since {hold.reason}",
            name=hold.package,
            specifier=SpecifierSet(hold.bound),
            constraint=bool(hold.bound),
            override=hold.package in overridden,
        )
        for hold in holds
    ]
    return replace(problem, lines=[*problem.lines, *lines])


class ImportRepair:
    """Mends the missing imports of one target, by moving as little as it can."""

    def __init__(
        self,
        problem: TargetProblem,
        solve: Callable[[TargetProblem], Resolution],
        reader: ImportReader,
        announce: Callable[[str], None],
    ) -> None:
        self._problem = problem
        self._solve = solve
        self._reader = reader
        self._announce = announce
        self._solutions_left = _MOST_SOLUTIONS

    def run(self, first: Held) -> Held:
        """Return a resolution in which no needed import is missing, or raise `Unsatisfied`.

        The other imports are mended too, where that neither moves the stack nor breaks a needed one.
        """
        held = self._mend_needed(replace(first, imports=self._reader.read(first.resolution.solution)))
        tried = set()
        while fault := next((fault for fault in held.missing if fault.key not in tried), None):
            tried.add(fault.key)
            with contextlib.suppress(Unsatisfied, StackIndexError):
                for moved in self._ways_out(held, fault, of_stack=False):
                    with contextlib.suppress(Unsatisfied):
                        if moved.torch == held.torch or not held.torch:
                            held = self._mend_needed(moved)
                            break
        return held

    def _mend_needed(self, held: Held) -> Held:
        fault = next((fault for fault in held.missing if fault.need == Need.NEEDED), None)
        if fault is None:
            return held
        later: Unsatisfied | None = None
        for moved in self._stack_last(held, fault):
            try:
                return self._mend_needed(moved)
            except Unsatisfied as refused:
                later = later or refused
        raise later or self._refusal(held, fault)

    def _stack_last(self, held: Held, fault: MissingImport) -> Iterator[Held]:
        """Yield the ways out that keep torch, then those that move it as a side effect, then the rest."""
        moving_torch = []
        for moved in self._ways_out(held, fault, of_stack=False):
            if moved.torch == held.torch:
                yield moved
            else:
                moving_torch.append(moved)
        yield from moving_torch
        yield from self._ways_out(held, fault, of_stack=True)

    def _ways_out(self, held: Held, fault: MissingImport, *, of_stack: bool) -> Iterator[Held]:
        """Yield the resolution under each hold that can be met and that mends the fault."""
        assert held.imports
        if fault.provider and not (isinstance(fault, BrokenLink) and not fault.stops_import):
            self._announce(f"{fault.reason}, which {fault.provider} lacks. Looking at other releases")
        for hold in Moves(self._reader, held.resolution.solution, held.imports, fault).holds(
            of_stack=of_stack
        ):
            if hold in held.holds or not self._solutions_left:
                continue
            self._solutions_left -= 1
            holds = (*held.holds, hold)
            stack = self._problem.judge.stack(held.torch)
            problem = replace(self._problem, keep=stack.id) if stack and not of_stack else self._problem
            try:
                resolution = self._solve(with_holds(problem, holds))
            except Unsatisfied:
                continue
            if resolution.solution.builds.get(TORCH) == held.torch:
                resolution = replace(resolution, why=held.resolution.why)
            yield Held(resolution, holds, self._reader.read(resolution.solution))

    def _refusal(self, held: Held, fault: MissingImport) -> Unsatisfied:
        """Return the refusal for a fault that no hold mends, with the lines at fault and what to change."""
        assert held.imports
        solution, catalog = held.resolution.solution, self._problem.judge.matrix.catalog
        finding = finding_for(fault, self._reader.target, catalog)
        names = list(finding.packages)
        for name in names:  # A package that is not listed is bounded by those that need it.
            if not any(line.name == name for line in self._problem.lines):
                names += sorted(solution.needed_by.get(name, set()) - set(names))
        lines = [line for line in with_holds(self._problem, held.holds).lines if line.name in names]
        moves = Moves(self._reader, solution, held.imports, fault)
        holds = (
            hold for of_stack in (False, True) for hold in moves.holds(of_stack=of_stack, despite_pins=True)
        )
        if hold := next(holds, None):
            finding = replace(finding, fix=self._advice(hold, lines))
        details = []
        if fault.caller.is_trainers and not self._reader.code.is_declared:
            details.append(
                "If you do not run that script, name the ones that you do under `start` in lora-env.toml."
            )
        return Unsatisfied(
            [finding], lines, [*details, "--no-import-check locks without reading the imports."]
        )

    def _advice(self, hold: Hold, lines: list[Line]) -> str:
        """Return the smallest edit that lets a hold be met."""
        version = hold.bound[2:]
        own = [line for line in lines if line.name == hold.package and line in self._problem.lines]
        if blocking := [line for line in own if not line.specifier.contains(version, prereleases=True)]:
            return f"Change {blocking[0].text} ({blocking[0].origin}) to {hold.package}=={version}."
        return f"{hold.package} {version} would do, but another package rules it out. Loosen the lines below."

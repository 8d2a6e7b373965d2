"""The stacks that a question selects, and what each offers there."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from packaging.requirements import InvalidRequirement
from packaging.specifiers import SpecifierSet

from lora_env.curate.query.answers import BASICS, GAPS, Answer, System, asking, in_short, runs, versions_for
from lora_env.curate.query.scope import Scope
from lora_env.errors import UsageError
from lora_env.matrix.judge import TORCH, Judge
from lora_env.matrix.load import Matrix
from lora_env.matrix.rules import requirement
from lora_env.matrix.stacks import Stack
from lora_env.resolve.root_requirements import RootRequirement
from lora_env.resolve.stacks.torch_candidate import TorchCandidate
from lora_env.values import Struct


def column_of(matrix: Matrix, name: str) -> str:
    package = matrix.catalog.package(name)
    return package.column or package.plugin_column


def asked_in(texts: Sequence[str], matrix: Matrix) -> dict[str, RootRequirement]:
    """Only what the matrix has something to say about, so that a misspelt name does not pass for any."""
    known = sorted({TORCH, *(name for name in matrix.catalog.packages if column_of(matrix, name))})
    asked: dict[str, RootRequirement] = {}
    for text in texts:
        try:
            parsed = requirement(text)
        except InvalidRequirement:
            raise UsageError(f"{text!r} is not a requirement", "Write it like torch==2.5.1.") from None
        bounded = (need.name for rules in matrix.rules.values() for rule in rules for need in rule.needs)
        if parsed.name not in (*known, *matrix.rules, *bounded):
            raise UsageError(
                f"the matrix says nothing of {parsed.name}", f"Its stacks hold {', '.join(known)}."
            )
        ask = asked.setdefault(parsed.name, RootRequirement(required=True))
        ask.specifier &= parsed.specifier
        ask.extras |= parsed.extras
    return asked


class Listed(Struct, frozen=True):
    system: System
    stack: Stack
    judges: tuple[Judge, ...]
    """One for each Python on which it fits."""
    asked: Mapping[str, RootRequirement]
    narrowed: bool
    """The question names enough for the judge to rule out part of a cell."""
    first_choice: bool = False

    @property
    def pythons(self) -> list[str]:
        return [judge.target.python for judge in self.judges]

    def cell(self, column: str) -> str:
        """In a few characters; empty where nothing of it works."""
        matrix, cell = self.system.matrix, self.stack.cells[column]
        asks = [ask for name, ask in self.asked.items() if column_of(matrix, name) == column]
        if cell.unavailable or not (self.narrowed or asks):
            return "" if cell.unavailable else in_short(cell.versions)
        within = asks[0].unlabelled().specifier if asks else SpecifierSet()
        working = {v for judge in self.judges for v in versions_for(judge, self.stack, column, within)}
        releases = [str(version) for version in matrix.builds(cell.package)]
        if not working.issubset(releases) or len(working) < 2:
            return max(working, default="")
        span = [number for number, version in enumerate(releases) if version in working]
        has_gaps = len(span) <= span[-1] - span[0]
        return f"{releases[span[-1]]}..{releases[span[0]]}{GAPS if has_gaps else ''}"


def listed(matrix: Matrix, scope: Scope, asked: Mapping[str, RootRequirement]) -> Iterator[Listed]:
    """By system, newest first."""
    for platform, backend in scope.systems(matrix):
        system = System(matrix, platform, backend)
        judges = [system.judge(scope.gpus, python, scope.driver) for python in scope.pythons(matrix)]
        is_whole = scope.python and (scope.gpus or not system.vendor)
        best = Answer(judges[0], asked or asking(*BASICS)).best if is_whole else None
        for stack in system.stacks:
            fitting = tuple(judge for judge in judges if fits(judge, stack, asked))
            if fitting:
                yield Listed(system, stack, fitting, asked, bool(scope.gpus or scope.python), stack is best)


def fits(judge: Judge, stack: Stack, asked: Mapping[str, RootRequirement]) -> bool:
    if not (asked.get(TORCH, RootRequirement()).admits(stack.build) and runs(judge, stack)):
        return False
    # A host such as jax runs on the CPU beside any stack, but here its GPU plugin is meant.
    for host in set(asked) & set(judge.matrix.catalog.plugin_hosts):
        column = column_of(judge.matrix, host)
        if not any(versions_for(judge, stack, column, asked[host].specifier)):
            return False
    return not (asked and TorchCandidate(judge, stack.build, asked).errors)

"""The stacks that fit the filters of `matrix list`, and what each of them offers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from packaging.requirements import InvalidRequirement
from packaging.specifiers import SpecifierSet

from lora_env.curate.query.answers import (
    BASICS,
    GAPS,
    Answer,
    System,
    prerequisites_of,
    requirements_for,
    runs,
    short_range,
    working_versions,
)
from lora_env.curate.query.scope import Scope
from lora_env.errors import UsageError
from lora_env.matrix.judge import TORCH, Judge
from lora_env.matrix.load import Matrix
from lora_env.matrix.prerequisites import Prerequisites
from lora_env.matrix.rules import requirement
from lora_env.matrix.stacks import Stack
from lora_env.resolve.root_requirements import RootRequirement
from lora_env.resolve.stacks.torch_candidate import TorchCandidate
from lora_env.values import Struct, field


def column_of(matrix: Matrix, name: str) -> str:
    """Return the column that governs a package or its plugin, or an empty string if none does."""
    package = matrix.catalog.package(name)
    return package.column or package.plugin_column


def parse_requirements(texts: Sequence[str], matrix: Matrix) -> dict[str, RootRequirement]:
    """Parse requirements and merge them by package.

    A package that the matrix says nothing about is refused. Otherwise a misspelt name would fit every stack.
    """
    known = sorted({TORCH, *(name for name in matrix.catalog.packages if column_of(matrix, name))})
    requirements: dict[str, RootRequirement] = {}
    for text in texts:
        try:
            parsed = requirement(text)
        except InvalidRequirement:
            raise UsageError(f"{text!r} is not a requirement", "Write it like torch==2.5.1.") from None
        bounded = (needed.name for rules in matrix.rules.values() for rule in rules for needed in rule.needs)
        if parsed.name not in (*known, *matrix.rules, *bounded):
            raise UsageError(
                f"the matrix says nothing about {parsed.name}", f"Its stacks hold {', '.join(known)}."
            )
        merged = requirements.setdefault(parsed.name, RootRequirement(required=True))
        merged.specifier &= parsed.specifier
        merged.extras |= parsed.extras
    return requirements


class Listed(Struct, frozen=True):
    """One stack in the listing, with the targets and the requirements that it fits."""

    system: System
    stack: Stack
    judges: tuple[Judge, ...]
    """A judge for each Python version on which the stack fits."""
    requirements: Mapping[str, RootRequirement]
    narrowed: bool
    """Whether a GPU or a Python was given, so that the judge may rule out part of a cell."""
    first_choice: bool = False
    """Whether `lock` would try this stack first. That is known only for a complete target."""
    extensions: Mapping[str, str] = field(default_factory=dict)
    """What the stack has of each extension that was asked for, on the newest Python that has them all."""

    @property
    def pythons(self) -> list[str]:
        return [judge.target.python for judge in self.judges]

    @property
    def prerequisites(self) -> Prerequisites:
        return prerequisites_of(self.judges[0], self.stack)

    def cell(self, column: str) -> str:
        """Return the working versions of a cell in a few characters, or an empty string if none works."""
        matrix, cell = self.system.matrix, self.stack.cells[column]
        requested = [root for name, root in self.requirements.items() if column_of(matrix, name) == column]
        if cell.unavailable or not (self.narrowed or requested):
            return "" if cell.unavailable else short_range(cell.versions)
        within = requested[0].unlabelled().specifier if requested else SpecifierSet()
        working = {
            version
            for judge in self.judges
            for version in working_versions(judge, self.stack, column, within)
        }
        releases = [str(version) for version in matrix.builds(cell.package)]
        if not working.issubset(releases) or len(working) < 2:
            return max(working, default="")
        positions = [number for number, version in enumerate(releases) if version in working]
        has_gaps = len(positions) <= positions[-1] - positions[0]
        return f"{releases[positions[-1]]}..{releases[positions[0]]}{GAPS if has_gaps else ''}"


def listed(matrix: Matrix, scope: Scope, requirements: Mapping[str, RootRequirement]) -> Iterator[Listed]:
    """Yield the stacks that fit, system by system, with the newest torch first."""
    for platform, backend in scope.systems(matrix):
        system = System(matrix, platform, backend)
        judges = [system.judge(scope.gpus, python, scope.driver) for python in scope.pythons(matrix)]
        is_complete_target = scope.python and (scope.gpus or not system.vendor)
        best = (
            Answer(judges[0], requirements or requirements_for(*BASICS)).best if is_complete_target else None
        )
        for stack in system.stacks:
            fitting = tuple(judge for judge in judges if fits(judge, stack, requirements))
            if fitting:
                yield Listed(
                    system, stack, fitting, requirements, bool(scope.gpus or scope.python), stack is best
                )


def fits(judge: Judge, stack: Stack, requirements: Mapping[str, RootRequirement]) -> bool:
    """Return whether a stack works on the judge's target and can meet the requirements."""
    if not (requirements.get(TORCH, RootRequirement()).admits(stack.build) and runs(judge, stack)):
        return False
    # A host such as jax runs on the CPU beside any stack, but here its GPU plugin is meant.
    for host in set(requirements) & set(judge.matrix.catalog.plugin_hosts):
        column = column_of(judge.matrix, host)
        if not any(working_versions(judge, stack, column, requirements[host].specifier)):
            return False
    return not (requirements and TorchCandidate(judge, stack.build, requirements).errors)

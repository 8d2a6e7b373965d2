"""What `lock` would choose, for many targets at once and with no request.

The verdicts are the judge's and the order is `Ranking`'s. This module only spares them repeated work.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env.errors import Refusal
from lora_env.findings import errors_in
from lora_env.matrix.flavours import public
from lora_env.matrix.judge import TORCH, Judge, driver_below
from lora_env.matrix.load import Matrix
from lora_env.matrix.lookup import BuildLookup
from lora_env.matrix.stacks import PYPI, Stack
from lora_env.resolve.root_requirements import RootRequirement
from lora_env.resolve.stacks.ranking import Ranking
from lora_env.resolve.stacks.torch_candidate import TorchCandidate
from lora_env.resolve.zluda import locked_zluda
from lora_env.target import Gpu, Target, numbers
from lora_env.values import replace

BASICS = (TORCH, "torchvision")
"""What every trainer asks for."""
EXTRAS = ("xformers", "bitsandbytes")
"""Asking for one of these often changes the stack, so each is a request of its own."""
GAPS = " (gaps)"
ZLUDA = "zluda"


def asking(*names: str) -> dict[str, RootRequirement]:
    return {name: RootRequirement(required=True) for name in names}


class System:
    """One backend on one platform."""

    def __init__(self, matrix: Matrix, platform: str, backend: str) -> None:
        self.matrix = matrix
        self.platform = platform
        self.backend = backend
        self.vendor = matrix.catalog.backends[backend].vendor
        os, arch = platform.split("-")
        self._target = Target(os=os, arch=arch, python="3.0", backend=backend)
        self._lookup = BuildLookup(matrix, platform, backend, {})
        self.stacks = sorted(self._lookup.stacks, key=lambda stack: (stack.torch, stack.build), reverse=True)

    def judge(self, gpus: Sequence[Gpu], python: str, driver: str | None = None) -> Judge:
        driver = driver if self.backend == "cuda" else None
        target = replace(self._target, gpus=tuple(gpus), python=python, driver=driver)
        return Judge(self.matrix, target, lookup=self._lookup)

    def drivers(self, gpu: Gpu) -> list[str]:
        """The versions at which the answer for this GPU can change, oldest first."""
        needed = {stack.driver for stack in self.stacks if stack.driver}
        first = self.matrix.gpus.min_driver(gpu) if needed else None
        return sorted({first if first and driver_below(one, first) else one for one in needed}, key=numbers)


def runs(judge: Judge, stack: Stack) -> bool:
    """Whether the stack's own torch works on the target."""
    if errors_in(judge.about(TORCH, stack.build, stack.build)):
        return False
    return judge.target.backend != ZLUDA or zluda_release(judge, stack) is not None


def zluda_release(judge: Judge, stack: Stack) -> str | None:
    try:
        return locked_zluda(judge.matrix, judge.target, stack).version
    except Refusal:
        return None


class _Among(Ranking):
    """Ranks only the stacks that are given, which changes nothing in their order."""

    def __init__(self, judge: Judge, asked: Mapping[str, RootRequirement], stacks: Sequence[Stack]) -> None:
        self._among = {stack.build for stack in stacks}
        super().__init__(judge, asked)

    def _torches(self) -> list[Version]:
        ask = self.asked.get(TORCH, RootRequirement())
        return [s.build for s in self.judge.stacks if s.build in self._among and ask.admits(s.build)]


class Answer:
    """The stacks that fit a target, in the order in which `lock` tries them."""

    def __init__(
        self, judge: Judge, asked: Mapping[str, RootRequirement], among: Sequence[Stack] | None = None
    ) -> None:
        self.judge = judge
        self.running = [stack for stack in (judge.stacks if among is None else among) if runs(judge, stack)]
        self._ranking = _Among(judge, asked, self.running)

    @cached_property
    def best(self) -> Stack | None:
        return next((choice.stack for choice in self._ranking.fitting()), None)

    @cached_property
    def stacks(self) -> list[Stack]:
        return [choice.stack for choice in self._ranking.fitting() if choice.stack]

    def with_driver(self, judge: Judge) -> list[Stack]:
        """For the same target with its driver known, which bears on torch alone and on the order."""
        among = [stack for stack in self.stacks if runs(judge, stack)]
        return [choice.stack for choice in _Among(judge, self._ranking.asked, among).choices if choice.stack]


def versions_for(
    judge: Judge, stack: Stack, column: str, within: SpecifierSet | None = None
) -> Iterator[str]:
    """What of a cell works on the judge's target, newest first.

    Where the matrix does not list a package's releases, that is the whole cell or nothing.
    """
    cell = stack.cells[column]
    if cell.unavailable:
        return
    if column == ZLUDA:
        yield from filter(None, [zluda_release(judge, stack)])
    elif cell.package in judge.matrix.built_packages:
        for version, builds in judge.matrix.builds(cell.package).items():
            if cell.versions.contains(version, True) and (within is None or within.contains(version, True)):
                pinned = {cell.package: RootRequirement(SpecifierSet(f"=={public(version)}"), required=True)}
                published = cell.index != PYPI or stack.platform in builds
                if published and not TorchCandidate(judge, stack.build, pinned).errors:
                    yield str(version)
    elif not TorchCandidate(judge, stack.build, asking(cell.package)).errors:
        yield in_short(cell.versions)


def in_short(versions: SpecifierSet) -> str:
    """`0.25.0`, or `0.0.34..0.0.35` for a closed range."""
    bounds = {clause.operator: clause.version for clause in versions}
    if set(bounds) == {"=="}:
        return bounds["=="]
    if set(bounds) - {"!="} == {">=", "<="}:
        return f"{bounds['>=']}..{bounds['<=']}{GAPS if '!=' in bounds else ''}"
    return str(versions) or "torch's own"

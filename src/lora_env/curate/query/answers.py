"""Which stack `lock` would choose, worked out for many targets at once and without the network.

The verdicts come from the judge and the order from `Ranking`. This module only saves repeated work.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from packaging.specifiers import SpecifierSet

from lora_env.errors import Refusal
from lora_env.findings import errors_in
from lora_env.matrix.flavours import public
from lora_env.matrix.judge import TORCH, Judge, driver_below
from lora_env.matrix.load import Matrix
from lora_env.matrix.lookup import BuildLookup
from lora_env.matrix.prerequisites import Prerequisites, prerequisites
from lora_env.matrix.stacks import PYPI, Stack
from lora_env.resolve.root_requirements import RootRequirement
from lora_env.resolve.stacks.ranking import Ranking
from lora_env.resolve.stacks.torch_candidate import TorchCandidate
from lora_env.resolve.zluda import locked_zluda
from lora_env.target import Gpu, Target, numbers
from lora_env.values import replace

BASICS = (TORCH, "torchvision")
"""The packages that every trainer asks for."""
EXTRAS = ("xformers", "bitsandbytes")
"""The packages that often change the choice of stack, and are therefore asked about separately."""
GAPS = " (gaps)"
"""The mark after a range of versions of which some do not work."""
ZLUDA = "zluda"


def requirements_for(*names: str) -> dict[str, RootRequirement]:
    """Return root requirements that ask for these packages in any version."""
    return {name: RootRequirement(required=True) for name in names}


class System:
    """One backend on one platform. Its judges share their look-ups, which makes many targets cheap."""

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
        """Return a judge for one target on this system."""
        driver = driver if self.backend == "cuda" else None
        target = replace(self._target, gpus=tuple(gpus), python=python, driver=driver)
        return Judge(self.matrix, target, lookup=self._lookup)

    def drivers(self, gpu: Gpu) -> list[str]:
        """Return the driver versions at which the answer for this GPU can change, oldest first."""
        needed = {stack.driver for stack in self.stacks if stack.driver}
        for_gpu = self.matrix.gpus.min_driver(gpu) if needed else None
        drivers = {for_gpu if for_gpu and driver_below(driver, for_gpu) else driver for driver in needed}
        return sorted(drivers, key=numbers)


def runs(judge: Judge, stack: Stack) -> bool:
    """Return whether the stack's own torch works on the judge's target."""
    if errors_in(judge.about(TORCH, stack.build, stack.build)):
        return False
    return judge.target.backend != ZLUDA or zluda_release(judge, stack) is not None


def zluda_release(judge: Judge, stack: Stack) -> str | None:
    """Return the ZLUDA version that `lock` would choose for this stack, or None if none works."""
    try:
        return locked_zluda(judge.matrix, judge.target, stack).version
    except Refusal:
        return None


def prerequisites_of(judge: Judge, stack: Stack) -> Prerequisites:
    """Return what `lock` would say that the target needs for this stack. The stack must run there."""
    is_zluda = judge.target.backend == ZLUDA
    hip_sdks = locked_zluda(judge.matrix, judge.target, stack).hip_sdks if is_zluda else ()
    return prerequisites(judge.matrix, judge.target, stack.flavour, stack, hip_sdks)


class Answer:
    """The stacks that fit a target and a set of requirements, in the order in which `lock` tries them."""

    def __init__(
        self, judge: Judge, asked: Mapping[str, RootRequirement], among: Sequence[Stack] | None = None
    ) -> None:
        """`among` limits the answer to some stacks, which saves time when the others are known to fail."""
        self.running = [stack for stack in (judge.stacks if among is None else among) if runs(judge, stack)]
        """The stacks whose torch works on the target, whatever else is asked for."""
        self._asked = asked
        self._ranking = Ranking(judge, asked)
        self._candidates = _candidates_among(self._ranking, self.running)

    @cached_property
    def best(self) -> Stack | None:
        """The stack that `lock` tries first."""
        return next((candidate.stack for candidate in self._ranking.fitting(self._candidates)), None)

    @cached_property
    def stacks(self) -> list[Stack]:
        return [candidate.stack for candidate in self._ranking.fitting(self._candidates) if candidate.stack]

    @property
    def why(self) -> str:
        """The reason for `best` as `lock` words it, or an empty string if no newer torch fits."""
        if all(stack.torch <= self.stacks[0].torch for stack in self.stacks):
            return ""
        return self._ranking.why(next(one for one in self._candidates if one.stack is self.stacks[0]))

    def with_driver(self, judge: Judge) -> Answer:
        """Return the answer for a judge whose target is the same, except that its driver is known.

        A driver affects only torch itself and the order, so the other packages are not judged again.
        """
        answer = Answer(judge, self._asked, self.stacks)
        answer.stacks = [one.stack for one in answer._ranking.in_order(answer._candidates) if one.stack]
        return answer


def _candidates_among(ranking: Ranking, stacks: Sequence[Stack]) -> list[TorchCandidate]:
    builds = {stack.build for stack in stacks}
    return [candidate for candidate in ranking.unranked if candidate.torch in builds]


def working_versions(
    judge: Judge, stack: Stack, column: str, within: SpecifierSet | None = None
) -> Iterator[str]:
    """Yield the versions in a cell that work on the judge's target, newest first.

    If the matrix does not list the package's releases, yield the cell's whole range or nothing.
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
    elif not TorchCandidate(judge, stack.build, requirements_for(cell.package)).errors:
        yield short_range(cell.versions)


def short_range(versions: SpecifierSet) -> str:
    """Return a range in few characters: `0.25.0` for a pin, and `0.0.34..0.0.35` for a closed range."""
    bounds = {clause.operator: clause.version for clause in versions}
    if set(bounds) == {"=="}:
        return bounds["=="]
    if set(bounds) - {"!="} == {">=", "<="}:
        return f"{bounds['>=']}..{bounds['<=']}{GAPS if '!=' in bounds else ''}"
    return str(versions) or "torch's own"

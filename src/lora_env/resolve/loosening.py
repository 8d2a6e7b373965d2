"""`--loosen`: the fewest changes to the user's lines that reach a known-good stack."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Iterator, Mapping
from enum import IntEnum
from typing import TypeVar

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env import finding_ids
from lora_env.findings import Finding
from lora_env.lockfile.model import Lock
from lora_env.matrix.flavours import labelled, public
from lora_env.matrix.judge import TORCH, Judge
from lora_env.matrix.stacks import Stack
from lora_env.project.lines import Line
from lora_env.resolve.problem import TargetProblem
from lora_env.resolve.root_requirements import RootRequirement, merge, pin_of
from lora_env.resolve.stacks.ranking import Ranking
from lora_env.resolve.stacks.refusals import Unsatisfied
from lora_env.resolve.stacks.torch_candidate import TorchCandidate
from lora_env.values import replace

T = TypeVar("T")
_MOST_ATTEMPTS = 60
_STACKS_PER_ATTEMPT = 3


class Step(IntEnum):
    RELABEL = 1
    """The same release, in another build."""
    MOVE = 2
    DROP = 3


Steps = Mapping[str, Step]


def loosened(problem: TargetProblem, attempt: Callable[[TargetProblem], T]) -> T:
    """The stack is found without the network. Each conflict outside it then frees one of its own pins.

    Whatever lifts a conflict must change one of the lines in it, so trying those, the fewest first,
    finds a smallest change.
    """
    try:
        return attempt(problem)
    except Unsatisfied as refused:
        first = refused
    numbers, ranking = itertools.count(), Ranking(problem.judge, {})
    queue: list[tuple[object, int, Steps, Stack | None]] = []
    seen = set()

    def offer(given: Steps) -> None:
        steps, stack = _for_a_stack(problem, ranking, given)
        if (steps or stack) and (key := frozenset(steps.items())) not in seen:
            seen.add(key)
            # Of equals, a library moves before the stack does.
            size = (len(steps), sum(steps.values()), sum(map(problem.judge.matrix.governs, given)))
            heapq.heappush(queue, (size, next(numbers), steps, stack))

    offer({})
    for _ in range(_MOST_ATTEMPTS):
        if not queue:
            break
        _, _, steps, stack = heapq.heappop(queue)
        try:
            return attempt(_changed(problem, steps, stack))
        except Unsatisfied as refused:
            for name, step in _remedies(problem.judge, refused):
                offer({**steps, name: step})
    first.details += ("--loosen found no change to the pins that helps.",)
    raise first


def _remedies(judge: Judge, refused: Unsatisfied) -> Iterator[tuple[str, Step]]:
    if any(finding.id == finding_ids.HASH_MISMATCH for finding in refused.findings):
        return  # A file that is not the one that was vouched for is no matter of versions.
    for line in refused.lines:
        if line.specifier and not (line.folder or line.git):
            yield line.name, Step.MOVE
        elif _may_drop(judge, line.name) and judge.target.backend != "cuda":
            yield line.name, Step.DROP


def _may_drop(judge: Judge, name: str) -> bool:
    """Only what exists for one kind of GPU, and which trainers therefore do without."""
    package = judge.matrix.catalog.package(name)
    return package.is_gpu_library or package.column in (
        "xformers",
        "triton",
        "bitsandbytes",
    )


def _applied(line: Line, step: Step | None) -> Line:
    if step is None:
        return line
    pin = pin_of(line.specifier)
    specifier = SpecifierSet(f"=={pin.public}") if pin else line.specifier
    specifier = specifier if step == Step.RELABEL else SpecifierSet()
    return replace(line, specifier=specifier, hashes=frozenset(), file="", source="")


def _lines(lines: list[Line], steps: Steps) -> list[Line]:
    return [_applied(line, steps.get(line.name)) for line in lines if steps.get(line.name) != Step.DROP]


def _centre(ask: RootRequirement) -> Version | None:
    bounds = [Version(c.version.removesuffix(".*")) for c in ask.specifier if c.operator != "==="]
    return ask.pin or max(bounds, default=None)


def _changed(problem: TargetProblem, steps: Steps, stack: Stack | None) -> TargetProblem:
    asked = merge(problem.lines)
    return replace(
        problem,
        lines=_lines(problem.lines, steps),
        flavour=problem.flavour if stack is None or stack.flavour == problem.flavour else None,
        keep=stack.id if stack else problem.keep,
        why="the known-good stack nearest to the list's pins",
        most_stacks=_STACKS_PER_ATTEMPT,
        preferred_versions={name: centre for name in steps if (centre := _centre(asked[name]))},
    )


def _for_a_stack(problem: TargetProblem, ranking: Ranking, given: Steps) -> tuple[Steps, Stack | None]:
    """`given`, and what else the nearest stack asks for."""
    judge, pinned = problem.judge, _centre(merge(problem.lines).get(TORCH, RootRequirement()))
    asked = merge(_lines(problem.lines, given))
    releases = sorted({stack.torch for stack in judge.stacks} | ({public(pinned)} if pinned else set()))
    plans = []
    for choice in ranking.fitting():
        if not choice.stack or (steps := _steps_to(judge, choice.torch, asked)) is None:
            continue
        staying = [name for name, ask in asked.items() if ask.required and steps.get(name) != Step.DROP]
        drops = sum(step == Step.DROP for step in steps.values())
        size = (
            drops if judge.target.backend == "cuda" else 0,
            len(steps) + (problem.flavour not in (None, choice.flavour)),
            choice.stack.id != problem.keep,
            not ranking.wheels_known(choice, {TORCH, "torchvision", *staying}),
            not ranking.serves_assumed_driver(choice),
            drops,
            abs(releases.index(choice.stack.torch) - releases.index(public(pinned))) if pinned else 0,
            sum(steps.values()),
        )
        plans.append((size, {**given, **steps}, choice.stack))
    return min(plans, key=lambda plan: plan[0])[1:] if plans else (given, None)


def _steps_to(judge: Judge, torch: Version, asked: Mapping[str, RootRequirement]) -> dict[str, Step] | None:
    """None if no change to the lines makes them fit this torch."""
    bounded = {demand.requirement.name for demand in judge.demands(TORCH, torch, torch)}
    steps = {}
    for name, ask in asked.items():
        if not (judge.matrix.governs(name) or name in judge.matrix.rules or name in bounded):
            continue
        for step in (None, Step.RELABEL, Step.MOVE):
            changed = merge(_applied(line, step) for line in ask.lines)
            if (
                changed[name].admits(torch)
                if name == TORCH
                else not TorchCandidate(judge, torch, changed).errors
            ):
                break
        else:
            if not _may_drop(judge, name):
                return None
            step = Step.DROP
        if step:
            steps[name] = step
    return steps


def moves(problem: TargetProblem, lock: Lock) -> Iterator[Finding]:
    """Each line that the lock does not keep."""
    builds = {name: labelled(v, problem.judge.flavour(name, v)) for name, v in lock.builds.items()}
    for line in problem.lines:
        if not line.name or line.override or (line.constraint and line.name not in builds):
            continue
        if line.name not in builds:
            change = f"is left out: no stack for the {lock.target.gpu_names or 'CPU'} that fits has it"
        elif not line.specifier.contains(builds[line.name], prereleases=True):
            change = f"is locked as {builds[line.name]}"
        else:
            continue
        yield Finding(finding_ids.LOOSENED, "warning", (line.name,), f"{line.text} ({line.origin}) {change}")
    if problem.flavour and TORCH in builds and str(problem.flavour) != lock.flavour:
        message = f"the list's index for {problem.flavour} is not used: torch is a {lock.flavour} build"
        yield Finding(finding_ids.LOOSENED, "warning", (TORCH,), message)

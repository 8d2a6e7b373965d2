"""Implement `--loosen`: find the fewest changes to the user's lines that reach a known-good stack."""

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
from lora_env.resolve.problem import KeepReason, TargetProblem
from lora_env.resolve.root_requirements import RootRequirement, merge, pin_of
from lora_env.resolve.stacks.ranking import Ranking, needs_torch
from lora_env.resolve.stacks.refusals import StackIndexError, Unsatisfied
from lora_env.resolve.stacks.torch_candidate import TorchCandidate
from lora_env.values import Struct, replace

T = TypeVar("T")
_MOST_ATTEMPTS = 60
_STACKS_PER_ATTEMPT = 3


class Step(IntEnum):
    """A change that `--loosen` can make to one package's lines. A larger number is a larger change."""

    RELABEL = 1
    """Keep the pinned release, but allow another build of it."""
    MOVE = 2
    """Allow any version."""
    DROP = 3
    """Leave the package out."""


Steps = Mapping[str, Step]


class _Plan(Struct, frozen=True):
    """Changes to the user's lines, and the stack that the changed lines fit."""

    steps: Steps
    stack: Stack | None


def loosened(problem: TargetProblem, attempt: Callable[[TargetProblem], T], *, adds_torchvision: bool) -> T:
    """Return what `attempt` gives for the problem, changing as few of the user's lines as that takes.

    The stack is chosen without the network. Any other conflict can only be lifted by changing one of the
    lines in that conflict, so trying those lines, the fewest first, finds a smallest change.
    """
    try:
        return attempt(problem)
    except Unsatisfied as refused:
        first_refusal = refused
    tie_breakers, ranking = itertools.count(), Ranking(problem.judge, {})
    queue: list[tuple[object, int, _Plan]] = []
    seen = set()

    def enqueue(given: Steps) -> None:
        plan = next(iter(_plans(problem, ranking, given)), _Plan(given, None))
        if (plan.steps or plan.stack) and (key := frozenset(plan.steps.items())) not in seen:
            seen.add(key)
            # Among changes of one size, a library moves before the stack does.
            size = (len(plan.steps), sum(plan.steps.values()), sum(map(problem.judge.matrix.governs, given)))
            heapq.heappush(queue, (size, next(tie_breakers), plan))

    enqueue({})
    for _ in range(_MOST_ATTEMPTS):
        if not queue:
            break
        _, _, plan = heapq.heappop(queue)
        try:
            return attempt(_changed(problem, plan))
        except Unsatisfied as refused:
            for name, step in _remedies(problem.judge, refused):
                enqueue({**plan.steps, name: step})
        except StackIndexError as error:
            if plan.stack and _needs_index(problem, plan, adds_torchvision):
                error.details += (
                    f"--loosen chose torch {plan.stack.build}, which needs the index {plan.stack.index}.",
                    *_edits_to_avoid_index(problem, _plans(problem, ranking, {}), adds_torchvision),
                )
            raise
    first_refusal.details += ("--loosen found no change to the pins that helps.",)
    raise first_refusal


def loosening_advice(problem: TargetProblem, *, adds_torchvision: bool) -> Iterator[str]:
    """Yield the lines that suggest `--loosen` under a refusal, and say if it would need another index.

    No request is made, since a lock must not depend on which hosts answer.
    """
    yield "Run again with --loosen to move as few pins as will do."
    if needs_torch(problem.judge, merge(problem.lines)):
        for plan in _plans(problem, Ranking(problem.judge, {}), {})[:1]:
            if plan.stack and _needs_index(problem, plan, adds_torchvision):
                yield (
                    f"It would take torch {plan.stack.build}, whose wheels the matrix does not record, "
                    f"so the index {plan.stack.index} must be reachable."
                )


def _needs_index(problem: TargetProblem, plan: _Plan, adds_torchvision: bool) -> bool:
    """Return whether the plan's stack has wheels that only a request to its own index can find."""
    changed = _changed(problem, plan)
    ranking = changed.ranking(merge(changed.lines), adds_torchvision=adds_torchvision)
    return any(one.stack is plan.stack and not ranking.wheels_known(one) for one in ranking.unranked)


def _edits_to_avoid_index(problem: TargetProblem, plans: list[_Plan], adds_torchvision: bool) -> list[str]:
    """Return instructions for editing the list so that it fits the nearest stack whose wheels are known."""
    plan = next((plan for plan in plans if not _needs_index(problem, plan, adds_torchvision)), None)
    if not (plan and plan.stack):
        return []
    torch, edits = f"torch=={plan.stack.build}", []
    for line in problem.lines:
        if step := plan.steps.get(line.name):
            extras = f"[{','.join(sorted(line.extras))}]" if line.extras else ""
            freed = torch if line.name == TORCH else f"{line.name}{extras}{_applied(line, step).specifier}"
            old = f"{line.text} ({line.origin})"
            edits.append(f"  remove {old}" if step == Step.DROP else f"  change {old} to {freed}")
    if TORCH not in plan.steps:
        edits.append(f"  add {torch}")
    if problem.flavour not in (None, plan.stack.flavour):
        edits.append(f"  remove the line that names PyTorch's index for {problem.flavour}")
    return ["To lock without that index, edit the requirements and run again:", *edits]


def _remedies(judge: Judge, refused: Unsatisfied) -> Iterator[tuple[str, Step]]:
    """Yield the changes that might lift a refusal, at most one for each line that the refusal blames."""
    if any(finding.id == finding_ids.HASH_MISMATCH for finding in refused.findings):
        return  # A wrong hash may mean a tampered file, which another version must not hide.
    for line in refused.lines:
        if line.specifier and not (line.folder or line.git):
            yield line.name, Step.MOVE
        elif _may_drop(judge, line.name) and judge.target.backend != "cuda":
            yield line.name, Step.DROP


def _may_drop(judge: Judge, name: str) -> bool:
    """Return whether a package may be left out: it serves one kind of GPU, so trainers run without it."""
    package = judge.matrix.catalog.package(name)
    return package.is_gpu_library or package.column in (
        "xformers",
        "triton",
        "bitsandbytes",
    )


def _applied(line: Line, step: Step | None) -> Line:
    """Return the line with its bounds loosened by `step`. Its hashes, file and index no longer apply."""
    if step is None:
        return line
    pin = pin_of(line.specifier)
    specifier = SpecifierSet(f"=={pin.public}") if pin else line.specifier
    specifier = specifier if step == Step.RELABEL else SpecifierSet()
    return replace(line, specifier=specifier, hashes=frozenset(), file="", source="")


def _loosened_lines(lines: list[Line], steps: Steps) -> list[Line]:
    return [_applied(line, steps.get(line.name)) for line in lines if steps.get(line.name) != Step.DROP]


def _anchor_version(requested: RootRequirement) -> Version | None:
    """Return the version to stay close to when a requirement is freed: its pin, or its highest bound."""
    bounds = [Version(c.version.removesuffix(".*")) for c in requested.specifier if c.operator != "==="]
    return requested.pin or max(bounds, default=None)


def _changed(problem: TargetProblem, plan: _Plan) -> TargetProblem:
    """Return the problem with the plan's changes made, and with the plan's stack preferred."""
    requirements, steps, stack = merge(problem.lines), plan.steps, plan.stack
    return replace(
        problem,
        lines=_loosened_lines(problem.lines, steps),
        flavour=problem.flavour if stack is None or stack.flavour == problem.flavour else None,
        keep=stack.id if stack else problem.keep,
        keep_reason=KeepReason.NEAREST,
        most_stacks=_STACKS_PER_ATTEMPT,
        preferred_versions={
            name: anchor for name in steps if (anchor := _anchor_version(requirements[name]))
        },
    )


def _plans(problem: TargetProblem, ranking: Ranking, given: Steps) -> list[_Plan]:
    """Return a plan for each stack that the lines can be made to fit, the smallest change first.

    Each plan holds the steps in `given`, plus those that its stack needs.
    """
    judge, pinned = problem.judge, _anchor_version(merge(problem.lines).get(TORCH, RootRequirement()))
    requirements = merge(_loosened_lines(problem.lines, given))
    releases = sorted({stack.torch for stack in judge.stacks} | ({public(pinned)} if pinned else set()))
    plans = []
    for candidate in ranking.fitting():
        if not candidate.stack or (steps := _steps_to(judge, candidate.torch, requirements)) is None:
            continue
        staying = [
            name
            for name, requested in requirements.items()
            if requested.required and steps.get(name) != Step.DROP
        ]
        drops = sum(step == Step.DROP for step in steps.values())
        size = (
            drops if judge.target.backend == "cuda" else 0,
            len(steps) + (problem.flavour not in (None, candidate.flavour)),
            candidate.stack.id != problem.keep,
            not ranking.wheels_known(candidate, {TORCH, "torchvision", *staying}),
            not ranking.serves_assumed_driver(candidate),
            drops,
            abs(releases.index(candidate.stack.torch) - releases.index(public(pinned))) if pinned else 0,
            sum(steps.values()),
        )
        plans.append((size, _Plan({**given, **steps}, candidate.stack)))
    return [plan for _, plan in sorted(plans, key=lambda entry: entry[0])]


def _steps_to(
    judge: Judge, torch: Version, requirements: Mapping[str, RootRequirement]
) -> dict[str, Step] | None:
    """Return the smallest step for each package that makes it fit this torch, or None if one cannot fit."""
    bounded = {constraint.requirement.name for constraint in judge.demands(TORCH, torch, torch)}
    steps = {}
    for name, requested in requirements.items():
        if not (judge.matrix.governs(name) or name in judge.matrix.rules or name in bounded):
            continue
        for step in (None, Step.RELABEL, Step.MOVE):
            changed = merge(_applied(line, step) for line in requested.lines)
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
    """Yield a warning for each line of the user's that the loosened lock does not meet."""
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

"""A refusal: the findings, the lines at fault and the nearest known-good stacks."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping

from lora_env import finding_ids
from lora_env.errors import OutsideError, Refusal
from lora_env.findings import Finding
from lora_env.matrix.flavours import public
from lora_env.matrix.judge import TORCH, Judge
from lora_env.project.lines import Line
from lora_env.resolve.root_requirements import RootRequirement, quoted
from lora_env.resolve.stacks.ranking import Ranking
from lora_env.resolve.stacks.torch_candidate import TorchCandidate
from lora_env.values import replace


class Unsatisfied(Refusal):
    """A refusal that a change to some of these lines might lift."""

    def __init__(self, findings: list[Finding], lines: list[Line], nearest: Iterable[str] = ()) -> None:
        super().__init__(findings, [*quoted(lines), *nearest])
        self.lines = lines


class UnknownPackage(Finding):
    """A finding that an index has no package of this name at all, so that no other version would help."""


class StackIndexError(OutsideError):
    """A stack's own index, such as PyTorch's, was needed for a wheel that the matrix lacks, and failed."""


def no_fitting_torch(ranking: Ranking, *, stacks_only: bool = False) -> Refusal:
    """Told of the build that comes closest, by preference a stack."""
    target = ranking.judge.target
    if not ranking.unranked:
        wanted = (
            f"torch{ranking.asked.get(TORCH, RootRequirement()).specifier} {ranking.flavour or ''}".strip()
        )
        message = f"the matrix has no {wanted} for {target} ({target.backend})"
        fix = "Loosen the bound on torch, or drop the list's line for PyTorch's index."
        return refusal(ranking, [Finding(finding_ids.NO_STACK, "error", (TORCH,), message, fix)])
    choices = [choice for choice in ranking.unranked if choice.stack or not stacks_only]
    # A torch that is right in itself, and that no extension objects to, shows where the fault lies.
    blameless = [
        choice
        for choice in choices
        if choice.stack
        and not any(e.packages == (TORCH,) or e.id == finding_ids.TORCH_MISMATCH for e in choice.errors)
    ]

    def faults(choice: TorchCandidate) -> tuple[bool, int, bool]:
        return (
            choice.stack is None and any(error.packages == (TORCH,) for error in choice.errors),
            len(choice.errors),
            any(error.id == finding_ids.TORCH_MISMATCH for error in choice.errors),
        )

    least = min(map(faults, blameless or choices))
    closest = next(ranking.in_order(choice for choice in blameless or choices if faults(choice) == least))
    errors = closest.errors
    if len(target.gpus) > 1:
        fix = "No one build that fits serves all of these GPUs: lock each on its own."
        errors = [
            replace(error, fix=fix) if error.id == finding_ids.GPU_UNSUPPORTED else error for error in errors
        ]
    return refusal(ranking, errors)


def refusal(ranking: Ranking, findings: list[Finding], lines: list[Line] | None = None) -> Refusal:
    names = [
        name
        for name, requested in ranking.asked.items()
        if requested.lines and any(name in f.packages for f in findings)
    ]
    lines = lines or [line for name in names for line in ranking.asked[name].lines]
    details: list[str] = []
    if any("zluda" in finding.packages for finding in findings):
        judge = Judge(ranking.judge.matrix, replace(ranking.judge.target, zluda=None))
        nearest = [
            ("drop --zluda", _in_words(choice, [])) for choice in Ranking(judge, ranking.asked).fitting()
        ][:1]
    else:
        nearest = list(_nearest(ranking, names) if names else _best(ranking, findings))
    if nearest:
        width = max(len(label) for label, _ in nearest)
        details += ["Nearest known-good stacks:", *(f"  {label:<{width}}  {row}" for label, row in nearest)]
    return Unsatisfied(findings, lines, details)


def _best(ranking: Ranking, findings: list[Finding]) -> Iterator[tuple[str, str]]:
    """Where another package brought the wrong torch: the stack that it would have to accept."""
    choice = next((choice for choice in ranking.fitting() if choice.stack), None)
    if choice and any(TORCH in finding.packages for finding in findings):
        yield "for this target", _in_words(choice, [])


def _changes(
    asked: Mapping[str, RootRequirement], at_fault: list[str]
) -> Iterator[tuple[str, dict[str, RootRequirement]]]:
    """Ways to change the request, the smallest first."""

    def freeing(names: list[str], dropped: str = "") -> dict[str, RootRequirement]:
        return {
            name: RootRequirement(extras=requested.extras, required=requested.required)
            if name in names
            else requested
            for name, requested in asked.items()
            if name != dropped
        }

    pinned = [name for name in at_fault if asked[name].specifier]
    for name in reversed(pinned) if len(pinned) > 1 else ():
        changed = freeing([other for other in pinned if other != name])
        yield f"keep {name}", changed
        yield f"keep {name}", {**changed, name: asked[name].unlabelled()}
    if pinned:
        yield f"change {' and '.join(pinned)}", freeing(pinned)
    for name in at_fault:
        if name != TORCH and not asked[name].specifier:
            yield f"drop {name}", freeing([], name)
    yield "change every pin", freeing(list(asked))


def _nearest(ranking: Ranking, at_fault: list[str]) -> Iterator[tuple[str, str]]:
    pin = ranking.asked.get(TORCH, RootRequirement()).pin
    releases = sorted({stack.torch for stack in ranking.judge.stacks} | ({public(pin)} if pin else set()))
    place = {release: number for number, release in enumerate(releases)}

    def distance(choice: TorchCandidate) -> int:
        return abs(place[public(choice.torch)] - place[public(pin)]) if pin else 0

    shown: set[str] = set()
    for label, asked in _changes(ranking.asked, at_fault):
        if label in shown or (shown and label.startswith("change")):
            continue
        changed = Ranking(ranking.judge, asked)
        stacks = sorted((choice for choice in changed.unranked if choice.stack), key=distance)
        rings = (changed.fitting(ring) for _, ring in itertools.groupby(stacks, distance))
        if (closest := next(itertools.chain.from_iterable(rings), None)) is None:
            continue
        shown.add(label)
        yield label, _in_words(closest, at_fault)
        if label.startswith("change") and (best := next(changed.fitting(stacks))) is not closest:
            yield "or unpin", _in_words(best, at_fault)


def _in_words(choice: TorchCandidate, at_fault: list[str]) -> str:
    parts = [f"torch {choice.torch}"]
    if (cell := choice.cell("torchvision")) and "torchvision" not in choice.asked and not cell.unavailable:
        known = cell.versions.filter(choice.judge.matrix.builds("torchvision"))
        parts.append(f"torchvision {max(known, default=cell.versions)}")
    for name, requested in sorted(choice.asked.items(), key=lambda item: item[0] != "torchvision"):
        if name != TORCH and requested.required and (name in at_fault or choice.cell(name)):
            bounds = [d.requirement.specifier for d in choice.constraints if d.requirement.name == name]
            if version := choice.best_version(name):
                parts.append(f"{name} {public(version)}")
            elif bounds:
                parts.append(f"{name}{bounds[0]}")
    return ", ".join(parts)

"""Build a refusal from its findings, the lines at fault and the nearest known-good stacks."""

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
    """Return the refusal for when no build of torch fits, with the errors of the closest build.

    A stack is preferred as the closest build. With `stacks_only`, no other build is considered.
    """
    target = ranking.judge.target
    if not ranking.unranked:
        specifier = ranking.requirements.get(TORCH, RootRequirement()).specifier
        wanted = f"torch{specifier} {ranking.flavour or ''}".strip()
        message = f"the matrix has no {wanted} for {target} ({target.backend})"
        fix = "Loosen the bound on torch, or drop the list's line for PyTorch's index."
        return refusal(ranking, [Finding(finding_ids.NO_STACK, "error", (TORCH,), message, fix)])
    candidates = [candidate for candidate in ranking.unranked if candidate.stack or not stacks_only]
    # A torch that is right in itself, and that no extension objects to, shows where the fault lies.
    blameless = [
        candidate
        for candidate in candidates
        if candidate.stack
        and not any(e.packages == (TORCH,) or e.id == finding_ids.TORCH_MISMATCH for e in candidate.errors)
    ]

    def faults(candidate: TorchCandidate) -> tuple[bool, int, bool]:
        return (
            candidate.stack is None and any(error.packages == (TORCH,) for error in candidate.errors),
            len(candidate.errors),
            any(error.id == finding_ids.TORCH_MISMATCH for error in candidate.errors),
        )

    least = min(map(faults, blameless or candidates))
    closest = next(
        ranking.in_order(candidate for candidate in blameless or candidates if faults(candidate) == least)
    )
    errors = closest.errors
    if len(target.gpus) > 1:
        fix = "No single build of torch serves all of these GPUs: lock each on its own."
        errors = [
            replace(error, fix=fix) if error.id == finding_ids.GPU_UNSUPPORTED else error for error in errors
        ]
    return refusal(ranking, errors)


def refusal(ranking: Ranking, findings: list[Finding], lines: list[Line] | None = None) -> Refusal:
    """Return a refusal that quotes the user's lines at fault and suggests the nearest known-good stacks."""
    names = [
        name
        for name, requested in ranking.requirements.items()
        if requested.lines and any(name in f.packages for f in findings)
    ]
    lines = lines or [line for name in names for line in ranking.requirements[name].lines]
    details: list[str] = []
    if any("zluda" in finding.packages for finding in findings):
        judge = Judge(ranking.judge.matrix, replace(ranking.judge.target, zluda=None))
        nearest = [
            ("drop --zluda", _describe_stack(candidate, []))
            for candidate in Ranking(judge, ranking.requirements).fitting()
        ][:1]
    else:
        nearest = list(_nearest_stacks(ranking, names) if names else _best_stack(ranking, findings))
    if nearest:
        width = max(len(label) for label, _ in nearest)
        details += ["Nearest known-good stacks:", *(f"  {label:<{width}}  {row}" for label, row in nearest)]
    return Unsatisfied(findings, lines, details)


def _best_stack(ranking: Ranking, findings: list[Finding]) -> Iterator[tuple[str, str]]:
    """Yield the target's best stack, for when a dependency rather than a line asked for the wrong torch."""
    candidate = next((candidate for candidate in ranking.fitting() if candidate.stack), None)
    if candidate and any(TORCH in finding.packages for finding in findings):
        yield "for this target", _describe_stack(candidate, [])


def _changes(
    requirements: Mapping[str, RootRequirement], at_fault: list[str]
) -> Iterator[tuple[str, dict[str, RootRequirement]]]:
    """Yield ways to change the requirements, the smallest first, as a label and the changed requirements."""

    def freeing(names: list[str], dropped: str = "") -> dict[str, RootRequirement]:
        return {
            name: RootRequirement(extras=requested.extras, required=requested.required)
            if name in names
            else requested
            for name, requested in requirements.items()
            if name != dropped
        }

    pinned = [name for name in at_fault if requirements[name].specifier]
    for name in reversed(pinned) if len(pinned) > 1 else ():
        changed = freeing([other for other in pinned if other != name])
        yield f"keep {name}", changed
        yield f"keep {name}", {**changed, name: requirements[name].unlabelled()}
    if pinned:
        yield f"change {' and '.join(pinned)}", freeing(pinned)
    for name in at_fault:
        if name != TORCH and not requirements[name].specifier:
            yield f"drop {name}", freeing([], name)
    yield "change every pin", freeing(list(requirements))


def _nearest_stacks(ranking: Ranking, at_fault: list[str]) -> Iterator[tuple[str, str]]:
    """Yield a label and the nearest known-good stack for each change to the requirements that helps."""
    pin = ranking.requirements.get(TORCH, RootRequirement()).pin
    releases = sorted({stack.torch for stack in ranking.judge.stacks} | ({public(pin)} if pin else set()))
    place = {release: number for number, release in enumerate(releases)}

    def distance(candidate: TorchCandidate) -> int:
        return abs(place[public(candidate.torch)] - place[public(pin)]) if pin else 0

    shown: set[str] = set()
    for label, requirements in _changes(ranking.requirements, at_fault):
        if label in shown or (shown and label.startswith("change")):
            continue
        changed = Ranking(ranking.judge, requirements, trust=ranking.trust)
        stacks = sorted(
            (one for one in changed.unranked if one.stack and _serves(one, at_fault)), key=distance
        )
        rings = (changed.fitting(ring) for _, ring in itertools.groupby(stacks, distance))
        if (closest := next(itertools.chain.from_iterable(rings), None)) is None:
            continue
        shown.add(label)
        yield label, _describe_stack(closest, at_fault)
        if label.startswith("change") and (best := next(changed.fitting(stacks))) is not closest:
            yield "or unpin", _describe_stack(best, at_fault)


def _serves(candidate: TorchCandidate, names: list[str]) -> bool:
    """Return whether each extension among these packages has a build for the candidate."""
    return set(names).isdisjoint(candidate.unsuited_extensions)


def _describe_stack(candidate: TorchCandidate, at_fault: list[str]) -> str:
    """Describe a stack by its versions of torch, torchvision and the user's packages that matter here."""
    parts = [f"torch {candidate.torch}"]
    if (
        (cell := candidate.cell("torchvision"))
        and "torchvision" not in candidate.requirements
        and not cell.unavailable
    ):
        known = cell.versions.filter(candidate.judge.matrix.builds("torchvision"))
        parts.append(f"torchvision {max(known, default=cell.versions)}")
    for name, requested in sorted(candidate.requirements.items(), key=lambda item: item[0] != "torchvision"):
        if name != TORCH and requested.required and (name in at_fault or candidate.cell(name)):
            bounds = [d.requirement.specifier for d in candidate.constraints if d.requirement.name == name]
            if version := candidate.best_version(name):
                parts.append(f"{name} {public(version)}")
            elif bounds:
                parts.append(f"{name}{bounds[0]}")
    return ", ".join(parts)

"""Checks of the recorded runs in `evidence/`. Each run must agree with the stack that it names."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.version import InvalidVersion, Version

from lora_env.curate.lint.faults import Fault, Place
from lora_env.curate.lint.reading import ReviewedMatrix
from lora_env.finding_ids import MATRIX_CONTRADICTION, MATRIX_MALFORMED, MATRIX_UNREAD
from lora_env.matrix.evidence import Run
from lora_env.matrix.flavours import public
from lora_env.matrix.judge import TORCH
from lora_env.matrix.stacks import Stack


def check_evidence(matrix: ReviewedMatrix) -> Iterator[Fault]:
    """Yield the faults of each recorded run."""
    if "stacks" in matrix.damaged:
        return
    stacks: dict[str, Stack] = {row.value.id: row.value for row in matrix.rows["stacks"]}
    for row in matrix.to_review(matrix.rows["evidence"]):
        run: Run = row.value
        place, stack = row.place, stacks.get(run.stack)
        fix = f"Remove the run, or repeat it with `lora-env matrix verify --install {run.stack}`."
        if stack is None or stack.platform != place.path.stem:
            problem = f"is {run.stack}, which is not a stack of {place.path.stem}"
            yield place.fault(MATRIX_UNREAD, "stack", problem, "Remove the run.", "warning")
        elif stack.digest != run.row:
            yield place.fault(
                MATRIX_UNREAD,
                "row",
                "is the digest of an earlier form of the stack, so the run no longer counts",
                fix,
                "warning",
            )
        else:
            yield from _check_against_stack(place, run, stack, fix)


def _check_against_stack(place: Place, run: Run, stack: Stack, fix: str) -> Iterator[Fault]:
    """Yield a fault wherever a run used a Python or a version that its stack lacks, or claims too much."""
    if run.python not in stack.pythons:
        yield place.fault(MATRIX_CONTRADICTION, "python", f"is {run.python}, which the stack lacks", fix)
    if run.level == "ran" and not any("LoRA" in step and not step.endswith(" on cpu") for step in run.passed):
        yield place.fault(MATRIX_CONTRADICTION, "level", "is ran, and no LoRA step passed on a GPU", fix)
    try:
        pins = (text.partition("==") for text in run.packages)
        installed = {name: public(Version(version)) for name, _, version in pins}
    except InvalidVersion:
        yield place.fault(
            MATRIX_MALFORMED, "packages", "holds an item that is not written as name==version", fix
        )
        return
    if installed.get(TORCH) != stack.torch:
        yield place.fault(MATRIX_CONTRADICTION, "packages", f"lacks torch {stack.torch}", fix)
    for cell in stack.cells.values():
        version = installed.get(cell.package)
        if version and not cell.versions.contains(version, prereleases=True):
            problem = f"holds {cell.package} {version}, and the row has {cell.versions}"
            yield place.fault(MATRIX_CONTRADICTION, "packages", problem, fix)

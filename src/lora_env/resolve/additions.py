"""Hold the user's additions against the project's lists. Neither side gives way in silence."""

from __future__ import annotations

from lora_env import finding_ids
from lora_env.findings import Finding
from lora_env.lockfile.model import Lock
from lora_env.platforms import applies
from lora_env.project.inputs import Inputs
from lora_env.project.lines import Line
from lora_env.resolve.root_requirements import disjoint
from lora_env.resolve.stacks.refusals import Unsatisfied
from lora_env.target import Target


def _lines_for(inputs: Inputs, target: Target) -> list[Line]:
    return [line for line in inputs.wanted.lines if line.specifier and applies(line.marker, target)]


def _refusal(message: str, lines: list[Line]) -> Unsatisfied:
    return Unsatisfied([Finding(finding_ids.NO_SOLUTION, "error", (lines[0].name,), message)], lines)


def refuse_contradiction(inputs: Inputs, target: Target) -> None:
    """Refuse an addition whose versions a line of the project's rules out. Its last list is what counts."""
    lines = _lines_for(inputs, target)
    for addition in (line for line in lines if line.is_addition):
        theirs = [line for line in lines if line.name == addition.name and not line.is_addition]
        for line in () if inputs.loosen else theirs:
            if line.layer == max(one.layer for one in theirs) and disjoint(
                line.specifier, addition.specifier
            ):
                raise _refusal(
                    f"you ask for {addition.text}, and the project for {line.text}", [addition, line]
                )


def refuse_unmet_addition(inputs: Inputs, lock: Lock) -> None:
    """Refuse a lock in which an addition has given way, as any line may to `--override` or `--loosen`."""
    for line in _lines_for(inputs, lock.target):
        version = lock.builds.get(line.name)
        if line.is_addition and version and not line.specifier.contains(version, True):
            is_pin_of_the_build = (
                any("+" in clause.version for clause in line.specifier) and not version.local
            )
            if not is_pin_of_the_build:
                raise _refusal(f"you ask for {line.text}, and the project's lists lead to {version}", [line])

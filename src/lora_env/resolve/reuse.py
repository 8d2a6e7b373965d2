"""Implement `--reuse`: keep the stack that is already installed, if it is known-good for the target."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from packaging.version import Version

from lora_env import finding_ids
from lora_env.findings import Finding, errors_in
from lora_env.lockfile.model import Lock
from lora_env.matrix.flavours import labelled
from lora_env.matrix.judge import TORCH, Judge
from lora_env.resolve.problem import KeepReason, TargetProblem
from lora_env.values import replace


def preferring(problem: TargetProblem, installed: Mapping[str, Version]) -> TargetProblem:
    """Return the problem with the installed torch's stack preferred, if the target has such a stack."""
    stack = problem.judge.stack(installed.get(TORCH))
    return replace(problem, keep=stack.id, keep_reason=KeepReason.INSTALLED) if stack else problem


def is_reused(lock: Lock, installed: Mapping[str, Version], judge: Judge) -> bool:
    """Return whether the lock has the same stack as the installed torch."""
    stack = judge.stack(installed.get(TORCH))
    return stack is not None and stack.id == lock.stack


def outcome_of(lock: Lock, installed: Mapping[str, Version], judge: Judge) -> Iterator[Finding]:
    """Yield a warning with the reason if the lock could not keep the installed torch."""
    if TORCH not in lock.builds or is_reused(lock, installed, judge):
        return
    if torch := installed.get(TORCH):
        found = judge.about(TORCH, torch, torch)
        shown = labelled(torch, judge.flavour(TORCH, torch))
        reason = (
            (errors_in(found) or found)[0].message if found else f"the requirements rule out torch {shown}"
        )
    else:
        reason = "no torch is installed"
    yield Finding(finding_ids.NOT_REUSED, "warning", (TORCH,), f"torch will be downloaded: {reason}")

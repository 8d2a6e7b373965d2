"""Offer `check --fix` only where it would have something to try."""

from __future__ import annotations

import re
from pathlib import Path

from lora_env import finding_ids
from lora_env.environment.environments import Environment
from lora_env.errors import LoraEnvError
from lora_env.findings import Finding, MachineFault, errors_in
from lora_env.logs.explain import Explanation
from lora_env.logs.facts import Facts, judges_of
from lora_env.matrix.judge import TORCH, Judge
from lora_env.matrix.load import Matrix
from lora_env.operations.steps.verdict import Verdict, examine_environment
from lora_env.operations.workspace import Workspace
from lora_env.target import Target, TargetSpec
from lora_env.values import Struct, replace

_REPAIR = r"`[^`]* --fix[^`]*`"
_OUR_COMMAND = r"`[^`]*lora-env [^`]*`"
_BEYOND_REPAIR = (finding_ids.MISSING_MODULE, finding_ids.PYTHON_UNSUPPORTED)
"""No repair guesses the package of a missing module or installs another Python."""
_NO_BUILD = (
    "No build of torch that lora-env knows runs with this GPU and driver. "
    "`lora-env matrix gpus` shows the cards that it knows builds for."
)
_NAME_THE_GPU = "No GPU is found on this machine, so add --gpu and your card's name to that command."
_BUILD_ANEW = (
    "As the environment is now, lora-env sees nothing in it that other releases would mend. "
    "To build it anew, run `lora-env lock`, then `lora-env sync --reinstall`, in the program's folder."
)


class _Correction(Struct, frozen=True):
    """A change to the advice of each finding that offers `check --fix`."""

    added: str
    dropped: str = ""
    """A pattern for the commands that would not work, if there are any."""


def _has_a_stack(matrix: Matrix, target: Target) -> bool:
    """Return whether any stack fits the target. If its Python is not known, any Python will do."""
    from lora_env.resolve.stacks.ranking import Ranking  # A healthy environment does without it.

    excused = set() if target.python else {finding_ids.PYTHON_UNSUPPORTED}
    candidates = Ranking(Judge(matrix, target), {}).unranked
    return any({error.id for error in candidate.errors} <= excused for candidate in candidates)


def may_be_repaired(environment: Environment, verdict: Verdict, matrix: Matrix) -> bool:
    """Return whether other packages could cure an error, as far as can be told without the index."""
    errors = [
        error
        for error in errors_in(verdict.findings)
        if error.packages and error.id not in _BEYOND_REPAIR and not isinstance(error, MachineFault)
    ]
    if not errors:
        return False
    from lora_env.repair.diagnosis import Diagnosis  # A healthy environment does without it.

    diagnosis = Diagnosis(environment, verdict.inventory, verdict.judge(matrix), errors)
    link_faults = (finding_ids.TORCH_MISMATCH, finding_ids.CUDA_MISMATCH, finding_ids.CPU_BUILD)
    if all(error.id in link_faults and diagnosis.has_no_known_cure(error) for error in errors):
        return False
    return TORCH not in verdict.inventory.versions or _has_a_stack(matrix, verdict.target)


def with_workable_advice(explanation: Explanation, workspace: Workspace) -> Explanation:
    """Return the explanation with other advice in place of a `check --fix` that would find no repair.

    That can be told from the card in the log, or from the log's environment if that is on this machine.
    """
    if not any(re.search(_REPAIR, finding.fix) for finding in explanation.findings):
        return explanation
    if not (correction := _correction(explanation, workspace)):
        return explanation

    def reworded(finding: Finding) -> Finding:
        if not re.search(_REPAIR, finding.fix):
            return finding
        rest = _without_ways(finding.fix, correction.dropped) if correction.dropped else finding.fix
        return replace(finding, fix=f"{rest} {explanation.place.fit(correction.added)}".strip())

    return replace(explanation, findings=tuple(map(reworded, explanation.findings)))


def _correction(explanation: Explanation, workspace: Workspace) -> _Correction | None:
    """Return how the advice has to change, or None if `check --fix` may work or that cannot be told."""
    if not _is_served(explanation.facts, workspace.matrix):
        return _Correction(_NO_BUILD, dropped=_OUR_COMMAND)
    if not explanation.place.environment:
        return None
    try:
        environment = Environment.at(Path(explanation.place.environment))
        verdict = examine_environment(workspace, environment, TargetSpec())
        if TORCH not in verdict.inventory.versions or may_be_repaired(environment, verdict, workspace.matrix):
            return None
    except (LoraEnvError, OSError):
        return None
    lacks_gpu = any(finding.id == finding_ids.NO_GPU for finding in verdict.findings)
    if lacks_gpu and explanation.cause in (finding_ids.CPU_BUILD, finding_ids.GPU_UNSUPPORTED):
        return _Correction(_NAME_THE_GPU)
    return _Correction(_BUILD_ANEW, dropped=_REPAIR)


def _is_served(facts: Facts, matrix: Matrix) -> bool:
    """Return whether any backend has a stack for the log's card and driver, or the log names no card."""
    return facts.gpu is None or any(
        _has_a_stack(matrix, replace(judge.target, backend=name, python=""))
        for judge in judges_of(facts, matrix)
        for name, backend in matrix.catalog.backends.items()
        if backend.vendor == facts.gpu.vendor and judge.target.os in backend.os
    )


def _without_ways(advice: str, command: str) -> str:
    """Return the advice without each sentence, or each half of an "X, or Y", that has such a command."""
    sentences = []
    for sentence in re.split(r"(?<=\.) (?=[A-Z`\0])", re.sub(command, "\0", advice)):
        ways = ", or ".join(way for way in sentence.removesuffix(".").split(", or ") if "\0" not in way)
        sentences += [f"{ways[0].upper()}{ways[1:]}."] if ways else []
    return " ".join(sentences)

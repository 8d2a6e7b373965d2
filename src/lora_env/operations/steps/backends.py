"""Settling the backend of a lock when the user names none, from the existing locks and from the list."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from lora_env import finding_ids
from lora_env.findings import Finding
from lora_env.lockfile.folder import LockFolder
from lora_env.machine.targets import NO_GPU, ResolvedTarget
from lora_env.matrix.judge import Judge
from lora_env.matrix.load import Matrix
from lora_env.operations.steps.locking import LockJob
from lora_env.platforms import applies
from lora_env.project.inputs import Inputs
from lora_env.resolve.fit import fit_of
from lora_env.values import replace


def job_for(
    resolved: ResolvedTarget, folder: LockFolder, matrix: Matrix, read: Callable[[ResolvedTarget], Inputs]
) -> LockJob:
    """Return the job for a target, on the backend that serves its list. `read` gives a target's inputs."""
    resolved = with_locked_backend(resolved, folder)
    job = LockJob(resolved, read(resolved))
    if on_cpu := _for_own_backend(job, matrix):
        return LockJob(on_cpu, read(on_cpu))
    if not resolved.second_backend:
        return job

    @cache
    def second() -> LockJob:
        first = resolved.target.backend
        why = f"{first} comes first for this card, but cannot serve this list; --backend {first} says why"
        other = resolved.on(resolved.second_backend, why)
        return LockJob(other, read(other))

    # Asking the matrix first keeps `--loosen` from moving a pin that the second backend serves as it is.
    if not _has_a_stack(job, matrix) and _has_a_stack(second(), matrix):
        return second()
    return replace(job, fallback=second)


def with_locked_backend(resolved: ResolvedTarget, folder: LockFolder) -> ResolvedTarget:
    """Return the target on its second backend if only that one has a lock, which thus stays as it is."""

    def has_lock(target: ResolvedTarget) -> bool:
        return folder.nearest(target.as_written, any_python=target.python_is_open) is not None

    if not resolved.second_backend:
        return resolved
    why = f"the existing lock has it; --backend {resolved.target.backend} is the other way"
    second = resolved.on(resolved.second_backend, why)
    return second if has_lock(second) and not has_lock(resolved) else resolved


def _has_a_stack(job: LockJob, matrix: Matrix) -> bool:
    """Return whether some build of torch fits the job's inputs, on any Python that the job allows."""
    target = job.resolved.target
    stacks = matrix.stacks_for(target.platform, target.backend) if job.resolved.python_is_open else ()
    pythons = dict.fromkeys([target.python, *(python for stack in stacks for python in stack.pythons)])
    return any(fit_of(Judge(matrix, replace(target, python=python)), job.inputs).runs for python in pythons)


def _for_own_backend(job: LockJob, matrix: Matrix) -> ResolvedTarget | None:
    """Return a CPU target if the list has a package that drives the GPU itself, such as torch-directml."""
    resolved = job.resolved
    for line in job.inputs.wanted.lines if resolved.backend_is_default else ():
        if not matrix.catalog.package(line.name).own_backend or line.constraint:
            continue
        if applies(line.marker, resolved.target):
            message = f"{line.name} drives the GPU itself, so torch is a CPU build"
            fix = f"To use {resolved.target.backend} instead, remove {line.name}."
            note = Finding(finding_ids.CPU_BUILD, "note", (line.name,), message, fix)
            return replace(
                resolved.on(NO_GPU, f"{line.name} needs it"),
                target=replace(resolved.target, backend=NO_GPU, gpus=(), driver=None),
                findings=(*resolved.findings, note),
            )
    return None

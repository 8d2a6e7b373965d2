"""Locking targets and saving their locks, which `lock` does, and `sync` too when no lock fits.

Resolving and saving are separate steps, so that a caller can see a lock before anything is written.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from packaging.version import Version

from lora_env.errors import LoraEnvError, OutsideError, Refusal
from lora_env.findings import Finding
from lora_env.lockfile.changes import changes
from lora_env.lockfile.folder import LockFolder
from lora_env.lockfile.format import dumps
from lora_env.lockfile.model import Hold, Lock
from lora_env.machine.targets import ResolvedTarget
from lora_env.matrix.load import Matrix
from lora_env.operations.listener import Listener
from lora_env.operations.steps.advice import advice_for
from lora_env.operations.workspace import Workspace
from lora_env.project.inputs import Inputs
from lora_env.resolve.batch import lock_together
from lora_env.resolve.locker import Locker
from lora_env.resolve.request import LockResult, TargetRequest
from lora_env.resolve.staleness import dropped_options
from lora_env.target import Target
from lora_env.values import Struct


class LockJob(Struct, frozen=True):
    """One target, with the requirements that are to be locked for it."""

    resolved: ResolvedTarget
    inputs: Inputs
    fallback: Callable[[], LockJob] | None = None
    """This function returns the job for the target's second backend, which is tried after a refusal."""


class SavedLock(Struct, frozen=True, kw_only=True):
    """A lock that was made, with all that its summary says."""

    path: Path
    lock: Lock
    previous: Lock | None
    """The lock that the same target had before."""
    is_dry_run: bool
    """The lock was not written, and `path` is where it would go."""
    job: LockJob
    matrix: Matrix
    why_stack: str
    imports_read: str
    findings: tuple[Finding, ...]

    @property
    def changes(self) -> list[str]:
        """One line for each package that differs from the previous lock."""
        return changes(self.previous.packages, self.lock.packages) if self.previous else []


def resolve_jobs(
    workspace: Workspace,
    folder: LockFolder,
    jobs: Sequence[LockJob],
    listener: Listener,
    *,
    upgrade: bool = False,
    upgrade_packages: frozenset[str] = frozenset(),
    allow_unlisted: bool = False,
    installed: Mapping[str, Version] | None = None,
    import_check: bool = True,
    holds: Sequence[Hold] | None = None,
) -> list[LockResult | LoraEnvError]:
    """Return each job's lock or its failure, in the order of the jobs. Nothing is written.

    The locks in `folder` give the versions to keep, and `installed` gives the stack to reuse. If `holds`
    is given, even empty, a fresh lock is resolved and read again, with those holds as well as its own.
    """

    def existing(target: Target) -> Lock | None:
        folder.refuse_damaged(target)
        path = folder.find(target)
        return folder.locks[path] if path else None

    reads_imports = import_check and workspace.settings.import_check
    # Targets that use the same index are locked together, so that they share requests and versions.
    by_index: dict[str | None, dict[int, TargetRequest]] = {}
    for number, job in enumerate(jobs):
        by_index.setdefault(job.inputs.wanted.index_url, {})[number] = TargetRequest(
            inputs=job.inputs,
            target=job.resolved.target,
            python_is_open=job.resolved.python_is_open,
            driver_is_detected=job.resolved.driver_is_detected,
            existing=existing,
            upgrade=upgrade,
            upgrade_packages=upgrade_packages,
            installed=installed,
            trainer_code=(lambda: workspace.trainer_code) if reads_imports else None,
            holds=holds,
        )
    results: dict[int, LockResult | LoraEnvError] = {}
    for index_url, group in by_index.items():
        requests = list(group.values())
        logins = [url for request in requests for url in request.inputs.wanted.urls]
        open_sources, matrix = partial(workspace.open_sources, index_url, logins), workspace.matrix
        if allow_unlisted:
            # This loads httpx and the readers of binaries, which a repeated lock does without.
            from lora_env.operations.steps.unlisted import with_unlisted_releases

            matrix = with_unlisted_releases(matrix, open_sources, requests, listener)
        with Locker(matrix, open_sources, listener.progress) as locker:
            results.update(zip(group, lock_together(locker, requests), strict=True))

    def with_fallback(job: LockJob, result: LockResult | LoraEnvError) -> LockResult | LoraEnvError:
        """Try the second backend after a refusal. Never after a failure, on which no lock may depend."""
        if job.fallback and isinstance(result, OutsideError):
            result.details += (f"--backend {job.resolved.second_backend} is the other way for this card.",)
        if not (job.fallback and isinstance(result, Refusal)):
            return result
        (second,) = resolve_jobs(
            workspace,
            folder,
            [job.fallback()],
            listener,
            upgrade=upgrade,
            upgrade_packages=upgrade_packages,
            allow_unlisted=allow_unlisted,
            installed=installed,
            import_check=import_check,
            holds=holds,
        )
        return result if isinstance(second, Refusal) else second

    return [with_fallback(job, results[number]) for number, job in enumerate(jobs)]


def save_lock(
    workspace: Workspace, folder: LockFolder, job: LockJob, result: LockResult, *, dry_run: bool = False
) -> SavedLock:
    """Write a lock in place of the previous one for its target."""
    lock = result.lock
    if job.fallback and lock.target.backend != job.resolved.target.backend:
        job = job.fallback()
    previous_path = folder.find(lock.target)
    previous = folder.locks[previous_path] if previous_path else None
    if workspace.change and not dry_run and previous != lock:
        workspace.change.will_write(folder.path_for(lock), dumps(lock).encode())
        if previous_path and previous_path != folder.path_for(lock):
            workspace.change.will_write(previous_path, None)
    return SavedLock(
        path=folder.path_for(lock) if dry_run else folder.save(lock),
        lock=lock,
        previous=previous,
        is_dry_run=dry_run,
        job=job,
        matrix=workspace.matrix,
        why_stack=result.why,
        imports_read=result.imports_read,
        findings=(
            *(dropped_options(previous, lock) if previous else ()),
            *job.resolved.findings,
            *result.findings,
            *advice_for(lock, workspace.matrix),
        ),
    )

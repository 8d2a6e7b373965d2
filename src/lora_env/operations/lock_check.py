"""The operation behind `lora-env lock --check`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from lora_env import finding_ids
from lora_env.errors import LoraEnvError, UsageError
from lora_env.files import display_path
from lora_env.findings import Finding
from lora_env.input_options import InputOptions
from lora_env.lockfile.folder import DEFAULT_FOLDER, LockFolder
from lora_env.lockfile.model import Lock
from lora_env.machine.targets import ResolvedTarget
from lora_env.matrix.judge import Judge
from lora_env.operations.steps.backends import with_locked_backend
from lora_env.operations.steps.targets import TargetOptions, requested_targets, targets_in_settings
from lora_env.operations.workspace import Workspace, WorkspaceOptions
from lora_env.resolve.staleness import inputs_of, staleness
from lora_env.target import Target, TargetSpec
from lora_env.values import Struct, field, replace

_RUN_WITHOUT_CHECK = "Run the same command without --check."


class LockCheckRequest(Struct, frozen=True, kw_only=True):
    """Which locks to check, and against which requirements."""

    workspace: WorkspaceOptions
    inputs: InputOptions
    """If these are empty, each lock is checked against the options that it was made with."""
    targets: TargetOptions
    """If these name no target, every lock in the folder is checked."""
    output: Path | None = None


class CheckedLock(Struct, frozen=True):
    """One lock, which is stale if any of its findings is an error."""

    path: Path
    lock: Lock
    findings: list[Finding]


class LockCheckOutcome(Struct, frozen=True, kw_only=True):
    """The locks that were checked, the ones that are missing, and what could not be read."""

    checked: list[CheckedLock] = field(default_factory=list)
    missing: list[Finding] = field(default_factory=list)
    errors: list[LoraEnvError] = field(default_factory=list)


def check_locks(request: LockCheckRequest) -> LockCheckOutcome:
    """Find out whether the locks are up to date, without writing anything or using the network."""
    workspace = Workspace(request.workspace)
    folder = LockFolder(request.output or workspace.root / DEFAULT_FOLDER)
    names_targets = request.targets.all_targets or request.targets.spec != TargetSpec()
    outcome = LockCheckOutcome()
    try:
        if not names_targets and (folder.locks or folder.unreadable):
            outcome.errors.extend(folder.unreadable.values())
            for path, lock in folder.locks.items():
                outcome.checked.append(_check(workspace, request.inputs, path, lock, lock.target))
            outcome.missing.extend(_missing_for_settings(workspace, folder))
            return outcome

        targets = requested_targets(workspace, request.targets)
        outcome.errors.extend(targets.errors)
        for resolved in (with_locked_backend(resolved, folder) for resolved in targets.resolved):
            folder.refuse_damaged(resolved.as_written)
            if nearest := folder.nearest(resolved.as_written, any_python=resolved.python_is_open):
                lock = folder.locks[nearest]
                zluda = resolved.target.zluda or lock.target.zluda
                target = replace(resolved.target, python=lock.target.python, zluda=zluda)
                outcome.checked.append(_check(workspace, request.inputs, nearest, lock, target))
            else:
                outcome.missing.append(_no_lock_for(resolved, folder, _RUN_WITHOUT_CHECK))
    except UsageError as error:
        outcome.errors.append(error)  # The locks that were checked before it are still reported.
    return outcome


def _check(
    workspace: Workspace, options: InputOptions, path: Path, lock: Lock, target: Target
) -> CheckedLock:
    """Compare a lock with its requirements, and put it before the judge for this target."""
    given = None if options == InputOptions() else options
    inputs = inputs_of(lock, workspace.root, workspace.settings, given)
    findings = staleness(lock, path, inputs, workspace.matrix, "error")
    if target.zluda != lock.target.zluda:
        message = f"{display_path(path)} pins ZLUDA {lock.target.zluda}"
        findings.append(Finding(finding_ids.STALE_LOCK, "error", ("zluda",), message, _RUN_WITHOUT_CHECK))
    findings += Judge(lock.with_its_facts(workspace.matrix), target).findings(lock.builds, whole=True)
    return CheckedLock(path, lock, findings)


def _missing_for_settings(workspace: Workspace, folder: LockFolder) -> Iterator[Finding]:
    """Yield an error if the settings name a Python or a target that no lock is for."""
    settings = workspace.settings
    pythons = {spec.python or settings.target.python for spec in (settings.target, *settings.targets)}
    if "" not in pythons and not any(lock.target.python in pythons for lock in folder.locks.values()):
        message = f"{settings.origin} names Python {' or '.join(sorted(pythons))}, and no lock is for that"
        yield Finding(finding_ids.STALE_LOCK, "error", (), message, "Run `lora-env lock`.")
    for spec in targets_in_settings(settings):
        resolved = with_locked_backend(workspace.resolve_target(spec), folder)
        if not folder.nearest(resolved.as_written, any_python=resolved.python_is_open):
            yield _no_lock_for(resolved, folder, "Run `lora-env lock --all`.")


def _no_lock_for(resolved: ResolvedTarget, folder: LockFolder, fix: str) -> Finding:
    message = f"{display_path(folder.path)} has no lock for {resolved.target}"
    return Finding(finding_ids.STALE_LOCK, "error", (), message, fix)

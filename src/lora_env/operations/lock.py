"""The operation behind `lora-env lock`."""

from __future__ import annotations

import contextlib
from functools import partial
from pathlib import Path

from lora_env import finding_ids
from lora_env.errors import LoraEnvError
from lora_env.findings import Finding
from lora_env.input_options import InputOptions
from lora_env.lockfile.folder import DEFAULT_FOLDER, LockFolder
from lora_env.machine.targets import ResolvedTarget, parse_driver
from lora_env.operations.listener import Listener
from lora_env.operations.steps.backends import job_for
from lora_env.operations.steps.disk import disk_error
from lora_env.operations.steps.locking import LockJob, SavedLock, resolve_jobs, save_lock
from lora_env.operations.steps.reading import InputReader
from lora_env.operations.steps.targets import TargetOptions, requested_targets
from lora_env.operations.workspace import Workspace, WorkspaceOptions
from lora_env.project.gathering import NoListError
from lora_env.project.inputs import Inputs
from lora_env.project.own_project import lines_of_project
from lora_env.target import Target
from lora_env.text import as_command
from lora_env.values import Struct, asdict, replace


class LockRequest(Struct, frozen=True, kw_only=True):
    """What to lock, for which targets, and which of the existing pins may move."""

    workspace: WorkspaceOptions
    inputs: InputOptions
    targets: TargetOptions
    output: Path | None = None
    """The folder of lockfiles, if it is not the project's own."""
    upgrade: bool = False
    upgrade_packages: frozenset[str] = frozenset()
    allow_unlisted: bool = False
    import_check: bool = True


class TargetFailure(Struct, frozen=True):
    """The reason why one target was not locked."""

    error: LoraEnvError
    target: Target | None = None
    """The target, unless the failure is that it could not be worked out."""


class LockOutcome(Struct, frozen=True):
    """One lock or one failure for each target, and the findings about the run as a whole."""

    results: list[SavedLock | TargetFailure]
    findings: list[Finding]


def lock(request: LockRequest, listener: Listener) -> LockOutcome:
    """Write a lock for each target. A target that fails does not stop the others."""
    workspace = Workspace(request.workspace)
    folder = LockFolder(request.output or workspace.root / DEFAULT_FOLDER)
    targets = requested_targets(workspace, request.targets)
    results: list[SavedLock | TargetFailure] = [TargetFailure(error) for error in targets.errors]
    if (request.upgrade or request.upgrade_packages) and not request.targets.all_targets:
        # An upgrade is of the lock that is there, unless the settings give that lock a target of its own.
        folder.ignore_driver(apart={parse_driver(spec.driver) for spec in workspace.settings.targets})

    jobs, read = [], partial(_read_inputs, workspace, folder, request, listener)
    for resolved in targets.resolved:
        try:
            jobs.append(job_for(resolved, folder, workspace.matrix, read))
        except LoraEnvError as error:
            results.append(TargetFailure(error, resolved.target))

    installed = None
    if targets.reused and jobs:
        installed = targets.reused.versions(jobs[0].resolved.target, workspace.matrix)
    resolutions = resolve_jobs(
        workspace,
        folder,
        jobs,
        listener,
        upgrade=request.upgrade,
        upgrade_packages=request.upgrade_packages,
        allow_unlisted=request.allow_unlisted,
        installed=installed,
        import_check=request.import_check,
    )

    warnings = _list_replaced(request, folder, jobs)
    with contextlib.ExitStack() as stack:
        made = (result.lock for result in resolutions if not isinstance(result, LoraEnvError))
        if folder.locks and any(lock not in folder.locks.values() for lock in made):
            # This loads what changes a venv, which a first or a repeated lock does without.
            from lora_env.operations.changing import changing

            workspace.change = stack.enter_context(changing(workspace.root, _words(request), listener))
        for job, resolution in zip(jobs, resolutions, strict=True):
            if isinstance(resolution, LoraEnvError):
                results.append(TargetFailure(resolution, job.resolved.target))
                continue
            try:
                results.append(save_lock(workspace, folder, job, resolution))
            except OSError as error:
                results.append(TargetFailure(disk_error(error), job.resolved.target))

    saved = [result for result in results if isinstance(result, SavedLock)]
    return LockOutcome(results, [*_upgrades_not_locked(request, saved), *(warnings if saved else ())])


def _read_inputs(
    workspace: Workspace,
    folder: LockFolder,
    request: LockRequest,
    listener: Listener,
    resolved: ResolvedTarget,
) -> Inputs:
    """Read the requirements for one target.

    If the request names no list, the existing lock's own lists are used for an upgrade, and also in a
    folder that offers no list.
    """
    options, reader = request.inputs, InputReader(workspace, resolved, listener)
    path = folder.nearest(resolved.as_written, any_python=resolved.python_is_open)
    existing = folder.locks[path] if path else None
    read = partial(reader.read, existing=None if request.upgrade else existing)
    if options.names_lists or existing is None:
        return read(options)
    given = {key: value for key, value in asdict(options).items() if value}
    locked_options = replace(existing.inputs.options, **given)
    if request.upgrade or request.upgrade_packages:
        return read(locked_options)
    try:
        inputs = read(options)
    except NoListError:
        return read(locked_options)
    return read(locked_options) if inputs.preset_only else inputs


def _upgrades_not_locked(request: LockRequest, saved: list[SavedLock]) -> list[Finding]:
    """Warn of each package that `-P` names and no lock holds, since its name is probably misspelt."""
    if not saved:
        return []
    locked = {"zluda", *(name for result in saved for name in result.lock.builds)}
    return [
        Finding(finding_ids.NOT_LOCKED, "warning", (name,), f"-P names {name}, which is not in the lock")
        for name in sorted(request.upgrade_packages - locked)
    ]


def _words(request: LockRequest) -> list[str]:
    """Return the command as the history shows it."""
    options = [("--gpu", name) for name in request.targets.spec.gpus]
    options += [("-P", name) for name in sorted(request.upgrade_packages)]
    flags = [*["--all"] * request.targets.all_targets, *["--upgrade"] * request.upgrade]
    return ["lock", *flags, *(word for pair in options for word in pair), *request.inputs.as_arguments()]


def _list_replaced(request: LockRequest, folder: LockFolder, jobs: list[LockJob]) -> list[Finding]:
    """Warn a user who names packages beside a project's locks, and most likely means to add them."""
    options = request.inputs
    if not options.packages or options.requirements or options.preset or request.output:
        return []
    names_project = any(lines_of_project(job.inputs.wanted) for job in jobs)
    if names_project or all(lock.inputs.options.packages for lock in folder.locks.values()):
        return []
    message = f"this lock is of {', '.join(options.packages)} alone, and not of the project's list"
    command = as_command(["lora-env", "add", *options.packages])
    fix = f"To have both, run `lora-env undo` and then `{command}`."
    return [Finding(finding_ids.LIST_REPLACED, "warning", (), message, fix)]

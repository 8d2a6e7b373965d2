"""`lora-env lock --check`"""

from __future__ import annotations

from pathlib import Path

from lora_env import finding_ids
from lora_env.cli import summary
from lora_env.cli.context import Context
from lora_env.files import display_path
from lora_env.findings import Finding, errors_in
from lora_env.lockfile.folder import LockFolder
from lora_env.lockfile.model import Lock
from lora_env.machine.targets import ResolvedTarget
from lora_env.matrix.judge import Judge
from lora_env.project.inputs import InputOptions
from lora_env.resolve.staleness import inputs_of, staleness
from lora_env.target import Target
from lora_env.values import replace


def check_folder(context: Context, folder: LockFolder, recipe: InputOptions) -> None:
    for error in folder.unreadable.values():
        context.report.fail(error)
    for path, lock in folder.locks.items():
        _check(context, path, lock, recipe, lock.target)
    settings = context.settings
    pythons = {spec.python or settings.target.python for spec in (settings.target, *settings.targets)}
    if "" not in pythons and not any(lock.target.python in pythons for lock in folder.locks.values()):
        message = f"{settings.origin} names Python {' or '.join(sorted(pythons))}, and no lock is for that"
        context.report.add([Finding(finding_ids.STALE_LOCK, "error", (), message, "Run `lora-env lock`.")])


def check_target(context: Context, folder: LockFolder, recipe: InputOptions, one: ResolvedTarget) -> None:
    written = one.as_written
    folder.refuse_damaged(written)
    if path := folder.nearest(written, any_python=one.python_is_open):
        made = folder.locks[path].target
        target = replace(one.target, python=made.python, zluda=one.target.zluda or made.zluda)
        _check(context, path, folder.locks[path], recipe, target)
    else:
        context.report.add([_absent(folder, one, "Run the same command without --check.")])


def check_present(context: Context, folder: LockFolder, one: ResolvedTarget) -> None:
    if not folder.nearest(one.as_written, any_python=one.python_is_open):
        context.report.add([_absent(folder, one, "Run `lora-env lock --all`.")])


def _absent(folder: LockFolder, one: ResolvedTarget, fix: str) -> Finding:
    return Finding(
        finding_ids.STALE_LOCK, "error", (), f"{display_path(folder.path)} has no lock for {one.target}", fix
    )


def _check(context: Context, path: Path, lock: Lock, recipe: InputOptions, target: Target) -> None:
    """With nothing named on the command line, a lock answers to the arguments that it was made with."""
    inputs = inputs_of(lock, context.root, context.settings, None if recipe == InputOptions() else recipe)
    findings = staleness(lock, path, inputs, context.matrix, "error")
    if target.zluda != lock.target.zluda:
        message = f"{display_path(path)} pins ZLUDA {lock.target.zluda}"
        findings.append(
            Finding(
                finding_ids.STALE_LOCK, "error", ("zluda",), message, "Run the same command without --check."
            )
        )
    findings += Judge(lock.with_its_facts(context.matrix), target).findings(lock.builds, whole=True)
    context.report.say(f"{display_path(path)} is {'stale' if errors_in(findings) else 'up to date'}")
    context.report.add(findings)
    context.report.data["locks"].append(summary.as_json(path, lock))

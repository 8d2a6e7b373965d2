"""`lora-env check`"""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

from lora_env import finding_ids
from lora_env.cli.context import Context, target_flags
from lora_env.cli.report import Report
from lora_env.environment.environments import Environment
from lora_env.environment.installed import read_environment
from lora_env.environment.inventory import Inventory
from lora_env.environment.package_lists import facts_in, read_paste
from lora_env.environment.venvs import Venv
from lora_env.errors import UsageError
from lora_env.files import decode, display_path, read_text
from lora_env.findings import Finding, errors_in
from lora_env.install.destination.staging import recover
from lora_env.lockfile.format import read_lock
from lora_env.lockfile.model import Lock
from lora_env.machine.host import host_arch, host_os, host_python
from lora_env.machine.targets import resolve_target
from lora_env.matrix.judge import Judge
from lora_env.operations.verdict import differences, judged, target_for
from lora_env.target import Target, TargetSpec
from lora_env.text import counted
from lora_env.values import Struct, asdict, replace


class Checked(Struct, frozen=True):
    inventory: Inventory
    target: Target
    findings: list[Finding]


def run(arguments: argparse.Namespace, report: Report) -> None:
    context = Context(arguments, report)
    lock = read_lock(arguments.lockfile) if arguments.lockfile else None
    if lock:
        context.matrix = lock.with_its_facts(context.matrix)
    is_installed = bool(arguments.venv) or not (lock or arguments.freeze)
    if arguments.venv and arguments.freeze:
        raise UsageError("--venv does not go with --freeze", "Drop one of them.")
    if (arguments.run or arguments.fix) and not is_installed:
        raise UsageError("--run and --fix need an installed environment", "Pass --venv.")
    if arguments.fix and lock:
        raise UsageError("--fix does not go with a lockfile", "`lora-env sync` makes a venv hold a lock.")

    environment = _environment(context) if is_installed else None
    spec = target_flags(arguments).with_defaults(_wish_of(lock) if lock else TargetSpec())
    if environment:
        subject, checked = display_path(environment.root), check_environment(context, environment, spec)
    elif arguments.freeze:
        subject, checked = "the list", _check_paste(context, spec)
    else:
        assert lock
        subject, checked = display_path(arguments.lockfile), _check_lock(context, lock, spec)
    findings = checked.findings
    if lock and (environment or arguments.freeze):
        findings = [*findings, *differences(lock, checked.inventory, environment, context.matrix)]
    _introduce(context, subject, checked)

    if environment and arguments.fix and errors_in(findings):
        from lora_env.cli.fix import fix

        checked = fix(context, environment, spec, checked)
        findings = checked.findings
        report.data["packages"] = {name: str(version) for name, version in checked.inventory.versions.items()}
    if environment and arguments.run:
        findings = [*findings, *_run_steps(context, environment, checked)]
    report.add(findings)
    errors = len(errors_in(findings))
    advice = " `lora-env check --fix` shows a repair." if environment and not (arguments.fix or lock) else ""
    report.say(f"{counted(errors, 'fault')} found.{advice}" if errors else "No fault found.")


def _environment(context: Context) -> Environment:
    named = [context.arguments.venv] if context.arguments.venv else []
    active = [Path(value) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if (value := os.environ.get(name))]
    nearby = [context.root / name for name in (context.settings.venv, "venv")]
    for folder in named or nearby:
        recover(Venv(folder.absolute()))
    path = next(iter(named or [path for path in (*nearby, *active) if path.is_dir()]), None)
    if path is None:
        raise UsageError(
            "there is no .venv, venv or active environment here", "Pass --venv, --freeze or a lockfile."
        )
    if context.arguments.fix:
        from lora_env.repair.apply import restore

        restore(Environment.at(path))
    return Environment.at(path)


def _wish_of(lock: Lock) -> TargetSpec:
    target = lock.target
    return TargetSpec(
        gpus=tuple(gpu.name for gpu in target.gpus),
        **{key: getattr(target, key) or "" for key in ("backend", "os", "arch", "python", "driver", "zluda")},
    )


def check_environment(context: Context, environment: Environment, spec: TargetSpec) -> Checked:
    """An environment's own OS and Python are facts, so they count before a lock's or the settings'."""
    facts = target_flags(context.arguments).with_defaults(environment.facts)
    platform = resolve_target(
        replace(facts, gpus=("cpu",), backend="", zluda=""), context.matrix, lambda: context.machine
    ).target
    inventory = read_environment(environment, platform, context.matrix)
    known = TargetSpec(os=platform.os, arch=platform.arch, python=platform.python)
    spec = (
        known.with_defaults(spec)
        .with_defaults(TargetSpec(zluda=inventory.facts.zluda))
        .with_defaults(context.settings.target)
    )
    target, notes = target_for(spec, inventory, context.matrix, lambda: context.machine)
    return Checked(inventory, target, [*judged(inventory, target, context.matrix, environment), *notes])


def _check_paste(context: Context, spec: TargetSpec) -> Checked:
    name = context.arguments.freeze
    text = decode(sys.stdin.buffer.read()) if name == "-" else read_text(Path(name))
    facts = facts_in(text, context.matrix)
    spec = spec.with_defaults(facts).with_defaults(context.settings.target)
    for_markers = spec.with_defaults(TargetSpec(os=host_os(), arch=host_arch(), python=host_python()))
    inventory = read_paste(text, for_markers, context.matrix)
    inventory.facts = facts
    if not inventory.versions:
        fix = "Give the output of pip freeze, pip list, conda list or python -m torch.utils.collect_env."
        raise UsageError(
            f"no package with a version was found in {'the input' if name == '-' else name}", fix
        )
    target, notes = target_for(spec, inventory, context.matrix, lambda: context.machine)
    if "torch" not in inventory.versions:
        message = "the list has no torch, so nothing was checked against it"
        notes.append(
            Finding(finding_ids.NO_TORCH, "note", (), message, "If the list was cut, paste the whole.")
        )
    return Checked(inventory, target, [*judged(inventory, target, context.matrix, None), *notes])


def _check_lock(context: Context, lock: Lock, spec: TargetSpec) -> Checked:
    flags = target_flags(context.arguments)
    target = (
        lock.target
        if flags == TargetSpec()
        else resolve_target(spec, context.matrix, lambda: context.machine).target
    )
    findings = Judge(context.matrix, target).findings(lock.builds, whole=True)
    if (target.platform, target.python) != (lock.target.platform, lock.target.python):
        message = f"the lock is for {lock.target.platform} and Python {lock.target.python}"
        findings = [
            Finding(finding_ids.WRONG_PLATFORM, "error", (), message, "Run `lora-env lock` for this target.")
        ]
    if lock.edited:
        findings.append(
            Finding(
                finding_ids.STALE_LOCK,
                "warning",
                (),
                "the lock was edited after it was written",
                "Lock again.",
            )
        )
    return Checked(Inventory(versions=lock.builds), target, findings)


def _introduce(context: Context, subject: str, checked: Checked) -> None:
    versions, catalog = checked.inventory.versions, context.matrix.catalog
    judge = Judge(context.matrix, checked.target, installed_builds=checked.inventory.builds)
    stack = judge.stack(versions.get("torch"))
    members = [
        f"{name} {versions[name]}"
        for name, entry in catalog.packages.items()
        if name in versions and (entry.reader or entry.column)
    ]
    context.report.say(
        f"Checked {subject} ({counted(len(versions), 'package')}) for {checked.target}",
        *(f"  {m}" for m in members),
    )
    context.report.data.update(
        stack=stack.id if stack else None,
        backend=checked.target.backend,
        packages={name: str(version) for name, version in versions.items()},
    )


def _run_steps(context: Context, environment: Environment, checked: Checked) -> list[Finding]:
    from lora_env.environment.probes.smoke_test import SmokeTest
    from lora_env.repair.apply import runnable_python

    flags = target_flags(context.arguments)
    steps, findings = SmokeTest(
        python=runnable_python(environment),
        versions=checked.inventory.versions,
        target=checked.target,
        catalog=context.matrix.catalog,
        seconds=context.arguments.timeout,
        gpu_is_here=any(found.gpu in checked.target.gpus for found in context.machine.gpus),
        cpu_only="cpu" in (flags.backend, *flags.gpus),
        announce=context.report.progress,
    ).run()
    context.report.data["steps"] = [asdict(step) for step in steps]
    for step in steps:
        where = f" on {step.device}" if step.device else ""
        context.report.say(f"  {step.name:<26}{step.status}{where}{': ' if step.detail else ''}{step.detail}")
    return findings

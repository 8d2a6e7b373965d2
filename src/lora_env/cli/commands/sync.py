"""`lora-env sync`"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from lora_env import finding_ids
from lora_env.cli import summary
from lora_env.cli.context import Context
from lora_env.cli.lock_origin import find_origin, is_shipped, origin_in
from lora_env.cli.report import Report
from lora_env.cli.sync_stamp import Stamper
from lora_env.environment.venvs import Venv
from lora_env.errors import Refusal, UsageError
from lora_env.files import display_path, shipped
from lora_env.findings import Finding, errors_in
from lora_env.install.packages.wheel_folder import WheelFolder
from lora_env.install.plan import Plan
from lora_env.install.selection import ONE_CARD, LockMatch, Selector
from lora_env.install.sync_base import SyncBase, SyncResult
from lora_env.install.venv_sync import VenvSync
from lora_env.lockfile.folder import DEFAULT_FOLDER, LockFolder
from lora_env.lockfile.format import read_lock
from lora_env.machine.detect import Machine
from lora_env.machine.host import host_python
from lora_env.machine.targets import NO_GPU, named_gpus, resolve_target
from lora_env.project.inputs import InputOptions, offers_no_list
from lora_env.resolve.staleness import input_options_of
from lora_env.target import TargetSpec
from lora_env.text import counted
from lora_env.values import asdict, replace

if TYPE_CHECKING:
    from lora_env.repair.system_sync import SystemSync


def run(arguments: argparse.Namespace, report: Report) -> None:
    stamper = Stamper(arguments, report)
    with stamper.reading():
        prepared = _prepare(arguments, report)
    if prepared is None:
        return
    sync, machine, stale = prepared
    fit, place = sync.fit, dict(report.data)

    def settled(standing: list[Finding]) -> None:
        def tell(later: Report) -> None:
            later.data.update(place)
            _tell(later, fit, SyncResult(Plan(False, [], [], [], False), False, []), dry_run=False)

        assert isinstance(sync, VenvSync)
        stamper.leave(sync.venv, fit, [*machine.findings, *fit.findings, *standing, *stale], tell)

    if arguments.dry_run:
        synced = sync.preview()[0]
    else:
        synced = sync.run(stamper.reading, settled) if isinstance(sync, VenvSync) else sync.run()
    _tell(report, fit, synced, dry_run=arguments.dry_run)
    report.add([*fit.findings, *synced.findings, *stale])


def _prepare(
    arguments: argparse.Namespace, report: Report
) -> tuple[VenvSync | SystemSync, Machine, list[Finding]] | None:
    """With what stands against the lock's freshness. None if locking failed."""
    lockfile: Path | None = arguments.lockfile
    origin = find_origin(lockfile, read_lock(lockfile)) if lockfile else None
    context = Context(arguments, report, origin.root if origin else None)
    venv = _venv(Context(arguments, report))
    if arguments.wheels and not arguments.wheels.is_dir():
        raise UsageError(f"{arguments.wheels} is not a folder", "Name one that `lora-env download` filled.")
    wheels = WheelFolder(arguments.wheels) if arguments.wheels else None

    names = tuple(arguments.gpu) or (() if lockfile else _gpus_in_settings(context))
    named = named_gpus(names, context.matrix) if names else None
    selector = Selector(context.matrix, context.machine, named, context.settings.target)
    report.add(context.machine.findings)
    fit = (
        selector.fit(origin.path, origin.lock) if origin else _choose(context, selector, names, venv, wheels)
    )
    if fit is None:
        return None
    report.data.update(
        lock=summary.as_json(fit.path, fit.lock), venv=display_path(venv.path) if venv else sys.prefix
    )
    if fit.errors:
        raise Refusal(
            fit.errors,
            [f"{display_path(fit.path)} is not installed. `lora-env lock` makes one for this machine."],
        )
    origin = origin or origin_in(context.root, fit.path, fit.lock)
    stale = origin.findings(context.matrix, locked=arguments.locked)
    if errors_in(stale):
        raise Refusal(stale)

    job = SyncBase(
        fit=fit,
        root=context.root,
        open_sources=lambda: context.open_sources(origin.index_url, origin.logins),
        announce=report.progress,
        wheels=wheels,
        offline=arguments.offline,
        reinstall=arguments.reinstall,
        import_test=not arguments.no_import_test,
        may_build=not arguments.no_build,
    )
    sync = VenvSync(**asdict(job), venv=venv, exact=arguments.exact) if venv else _system_sync(job)
    return sync, context.machine, stale


def _venv(context: Context) -> Venv | None:
    """None for the running Python."""
    arguments = context.arguments
    if arguments.system:
        from lora_env.repair.system_sync import refuse_managed_python

        if arguments.exact:
            raise UsageError("--exact does not go with --system, which removes nothing", "Drop one of them.")
        if not (arguments.break_system_packages or arguments.dry_run):
            refuse_managed_python()
        return None
    venv = Venv(context.venv_path())
    venv.refuse_other_folder()
    if Path.cwd().resolve().is_relative_to(venv.path):
        raise UsageError(
            f"the working folder is inside the venv {venv.path}", "Leave it, or name another with --venv."
        )
    return venv


def _system_sync(job: SyncBase) -> SystemSync:
    from lora_env.repair.system_sync import SystemSync

    return SystemSync(**asdict(job))


def _gpus_in_settings(context: Context) -> tuple[str, ...]:
    """They stand in where no GPU is found. A project that says `cpu` means it even where one is."""
    spec = context.settings.target
    if NO_GPU in (spec.backend, *spec.gpus):
        return (NO_GPU,)
    return () if context.machine.usable else spec.gpus


def _choose(
    context: Context,
    selector: Selector,
    names: tuple[str, ...],
    venv: Venv | None,
    wheels: WheelFolder | None,
) -> LockMatch | None:
    """The project's lock that fits, else the shipped one, else a new one. None if locking failed."""
    arguments, report = context.arguments, context.report
    folder = LockFolder(context.root / DEFAULT_FOLDER)
    for path, error in folder.unreadable.items():
        if path.name.startswith(selector.platform):
            raise error
    venv_python = venv.python_version if venv else host_python()
    locks = {path: lock for path, lock in folder.locks.items() if venv or lock.target.python == venv_python}
    locks = {path: lock for path, lock in locks.items() if wheels and wheels.covers(lock)} or locks
    fits = selector.candidates(
        locks, venv_python, lambda path, lock: origin_in(context.root, path, lock).is_fresh
    )
    if fits and not fits[0].errors:
        if venv and selector.python not in ("", python := fits[0].lock.target.python):
            message = f"the settings name Python {selector.python}, but the lock that fits is for {python}"
            fits[0].findings.append(
                Finding(finding_ids.PYTHON_CHANGED, "warning", (), message, "Run `lora-env lock`.")
            )
        return fits[0]

    # A lock's own -r files are the project's list; packages typed on a command line are not.
    recipes = [input_options_of(lock) for lock in folder.locks.values()]
    recipe = next((r for r in recipes if r.requirements), InputOptions())
    preset_only = not recipe.requirements and offers_no_list(context.root, context.settings)
    if venv and preset_only and not folder.locks:
        fits = selector.candidates(LockFolder(shipped(DEFAULT_FOLDER)).locks, venv.python_version)
        if fits and not fits[0].errors and selector.python in ("", fits[0].lock.target.python):
            report.say("This folder has no list or lock of its own, so the default preset is used.")
            return fits[0]
    machine = f"this machine ({selector.gpus[0].name if selector.gpus else 'no GPU'}, {selector.platform})"
    if arguments.locked or wheels or (preset_only and any(recipe.packages for recipe in recipes)):
        others = [selector.fit(path, lock) for path, lock in folder.locks.items()]
        reasons = fits[0].errors if fits else [error for other in others[:1] for error in other.errors]
        missing = Finding(
            finding_ids.NO_LOCK, "error", (), f"no lock fits {machine}", "Run `lora-env lock` for it."
        )
        raise Refusal([*reasons, missing])

    from lora_env.cli.commands.lock import inputs_for, lock_for
    from lora_env.cli.lock_reuse import Reused

    spec = TargetSpec(gpus=names, python=context.settings.target.python if venv else venv_python)
    if not names or names == context.settings.target.gpus:
        spec = spec.with_defaults(
            TargetSpec(backend=_backend_for(context, selector), zluda=context.settings.target.zluda)
        )
    if selector.driver and not set(selector.gpus) <= {found.gpu for found in context.machine.gpus}:
        spec = replace(spec, driver=selector.driver)
    target = resolve_target(spec, context.matrix, lambda: context.machine)
    inputs = inputs_for(
        context, replace(recipe, no_build=recipe.no_build or arguments.no_build), target.target
    )
    report.add(
        [
            Finding(
                finding_ids.NO_LOCK,
                "note",
                (),
                f"no lock fits {machine}, so {inputs.description} is locked for it",
            )
        ]
    )
    installed = None if venv else Reused(None).versions(context, target.target)
    written = lock_for(context, folder, [(target, inputs)], installed=installed, write=not arguments.dry_run)
    if not written and selector.named is None and len(selector.gpus) > 1:
        message = f"one lock was asked to serve the {target.target.gpu_names}"
        report.add([Finding(finding_ids.NO_LOCK, "note", (), message, ONE_CARD)])
    return selector.fit(*written[0]) if written else None


def _backend_for(context: Context, selector: Selector) -> str:
    """The settings' backend, unless it is for another vendor's GPU."""
    name = context.settings.target.backend
    vendor = context.matrix.catalog.backends[name].vendor if name else ""
    return name if not (vendor and selector.gpus) or selector.gpus[0].vendor == vendor else ""


def _tell(report: Report, fit: LockMatch, synced: SyncResult, *, dry_run: bool) -> None:
    plan, where = synced.plan, report.data["venv"]
    lock = fit.path.name if is_shipped(fit.path) else display_path(fit.path)
    report.data.update(
        changed=synced.changed,
        installed={package.name: str(package.version) for package in plan.install},
        removed={found.name: str(found.version) for found in plan.remove},
        imported=synced.imported,
    )
    if not synced.changed:
        report.say(f"{where} already holds {lock}; nothing changed.")
    elif dry_run:
        report.say(f"Would {'make' if plan.fresh else 'change'} {where} from {lock}:")
        report.say(*(f"  + {package.name} {package.build}" for package in plan.install))
        report.say(*(f"  - {found.name} {found.version}" for found in plan.remove))
        report.say(f"Download: at most {summary.download_size(plan.install)}")
    else:
        removed = f", removed {', '.join(found.name for found in plan.remove)}" if plan.remove else ""
        report.say(f"Synced {where} from {lock}: installed {counted(len(plan.install), 'package')}{removed}.")
    if synced.imported:
        report.say("Imported " + ", ".join(f"{name} {version}" for name, version in synced.imported.items()))

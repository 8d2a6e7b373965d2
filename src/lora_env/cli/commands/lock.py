"""`lora-env lock`"""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from packaging.utils import InvalidName, canonicalize_name
from packaging.version import Version

from lora_env import finding_ids
from lora_env.cli.context import Context, target_flags
from lora_env.cli.report import Report
from lora_env.errors import LoraEnvError, UsageError
from lora_env.files import display_path, relative_to, shipped
from lora_env.findings import Finding
from lora_env.lockfile.folder import DEFAULT_FOLDER, LockFolder
from lora_env.lockfile.model import Lock
from lora_env.machine.targets import ResolvedTarget, resolve_target
from lora_env.matrix.judge import Judge
from lora_env.project.inputs import InputOptions, Inputs, NoListError, alternatives, best_of
from lora_env.project.settings import cutoff, read_targets
from lora_env.resolve.batch import lock_together
from lora_env.resolve.locker import Locker, LockResult, TargetRequest
from lora_env.resolve.stacks.ranking import fitness
from lora_env.resolve.staleness import dropped_options, input_options_of
from lora_env.tables import Table
from lora_env.target import Target, TargetSpec
from lora_env.text import counted
from lora_env.values import asdict, replace


def run(arguments: argparse.Namespace, report: Report) -> None:
    context = Context(arguments, report)
    if arguments.check and (arguments.upgrade or arguments.upgrade_package):
        raise UsageError("--check does not go with --upgrade or -P", "Drop one of them.")
    recipe = InputOptions(
        packages=tuple(arguments.packages),
        requirements=tuple(relative_to(Path(file), context.root) for file in arguments.requirement),
        constraints=tuple(relative_to(Path(file), context.root) for file in arguments.constraint),
        preset=arguments.preset,
        extras=_names(arguments.extra, "--extra"),
        groups=_names(arguments.group, "--group"),
        no_build=arguments.no_build,
        exclude_newer=_cutoff(arguments.exclude_newer),
        loosen=arguments.loosen,
        pre=arguments.pre,
        no_torchvision=arguments.no_torchvision,
        allow_source_build=_names(arguments.allow_source_build, "--allow-source-build"),
    )
    flags = target_flags(arguments)
    folder = LockFolder(arguments.output or context.root / DEFAULT_FOLDER)
    if report.recording:  # A folder that is not there is never listed, and would not be watched.
        parts = (
            matrix / part
            for matrix in context.matrix.folders
            for part in ("", "stacks", "wheels", "evidence")
        )
        for path in (folder.path, *parts):
            report.recording.note_folder(str(path.absolute()))
    if arguments.check:
        from lora_env.cli.lock_check import check_folder, check_present, check_target
    if (
        arguments.check
        and not arguments.all
        and flags == TargetSpec()
        and (folder.locks or folder.unreadable)
    ):
        check_folder(context, folder, recipe)
        for spec in _listed_targets(context, flags):
            check_present(context, folder, resolve_target(spec, context.matrix, lambda: context.machine))
        return

    aims, reused = [], None
    if arguments.venv and not arguments.reuse:
        raise UsageError("--venv names the environment for --reuse", "Add --reuse, or drop --venv.")
    if arguments.reuse:
        from lora_env.cli.lock_reuse import Reused

        if arguments.all:
            raise UsageError("--reuse does not go with --all", "Drop one of them.")
        reused = Reused(arguments.venv)
        flags = reused.as_target(flags)
    for spec in (specs := _wishes(context, flags)):
        try:
            aims.append(resolve_target(spec, context.matrix, lambda: context.machine))
        except UsageError as error:
            report.fail(error)
    if arguments.check:
        for one in aims:
            check_target(context, folder, recipe, one)
        return
    jobs = []
    for one in aims:
        try:
            jobs.append((one, _inputs(context, folder, recipe, one)))
        except UsageError as error:
            report.fail(_for_target(error, one.target) if len(aims) > 1 else error)
    written = lock_for(
        context,
        folder,
        jobs,
        upgrade=arguments.upgrade,
        upgrade_packages=frozenset(_names(arguments.upgrade_package, "-P")),
        allow_unlisted=arguments.allow_unlisted,
        installed=reused.versions(context, aims[0].target) if reused and aims else None,
    )
    if len(specs) > 1:
        report.say(f"Locked {len(written)} of {counted(len(specs), 'target')}.")


def _inputs(context: Context, folder: LockFolder, recipe: InputOptions, one: ResolvedTarget) -> Inputs:
    """With no list named, an upgrade takes the lock's own, and so does a run in a folder that has none."""
    arguments = context.arguments
    path = folder.nearest(one.as_written, any_python=one.python_is_open)
    if recipe.names_lists or path is None:
        return inputs_for(context, recipe, one.target)
    given = {key: value for key, value in asdict(recipe).items() if value}
    earlier = replace(input_options_of(folder.locks[path]), **given)
    if arguments.upgrade or arguments.upgrade_package:
        return inputs_for(context, earlier, one.target)
    try:
        inputs = inputs_for(context, recipe, one.target)
    except NoListError:
        return inputs_for(context, earlier, one.target)
    return inputs_for(context, earlier, one.target) if inputs.preset_only else inputs


def inputs_for(context: Context, recipe: InputOptions, target: Target) -> Inputs:
    choices = alternatives(context.root, recipe, context.settings, target, context.matrix)
    return best_of(choices, lambda flavour: fitness(Judge(context.matrix, target), flavour))


def _cutoff(text: str) -> str:
    try:
        return text and cutoff(text)
    except ValueError as error:
        raise UsageError(f"--exclude-newer {text}: {error}", "Give one of those.") from None


def _names(texts: list[str], flag: str) -> tuple[str, ...]:
    try:
        return tuple(canonicalize_name(text, validate=True) for text in texts)
    except InvalidName:
        raise UsageError(f"{flag} takes a name, not {' '.join(texts)!r}", "Give the name alone.") from None


def _listed_targets(context: Context, flags: TargetSpec) -> list[TargetSpec]:
    shared = replace(context.settings.target, gpus=(), backend="", driver="", zluda="")
    return [flags.with_defaults(spec).with_defaults(shared) for spec in context.settings.targets]


def _wishes(context: Context, flags: TargetSpec) -> list[TargetSpec]:
    settings = context.settings
    if not context.arguments.all:
        return [flags.with_defaults(settings.target)]
    if replace(flags, python="") != TargetSpec():
        raise UsageError(
            "--all takes its targets from the settings",
            "Of the target's options, only --python goes with it.",
        )
    common = TargetSpec(python=settings.target.python)
    if settings.targets:
        return _listed_targets(context, flags)
    return [
        flags.with_defaults(common).with_defaults(spec)
        for spec in read_targets(Table.read(shipped("matrices") / "presets.toml"))
    ]


def lock_for(
    context: Context,
    folder: LockFolder,
    jobs: Sequence[tuple[ResolvedTarget, Inputs]],
    *,
    upgrade: bool = False,
    upgrade_packages: frozenset[str] = frozenset(),
    allow_unlisted: bool = False,
    installed: Mapping[str, Version] | None = None,
    write: bool = True,
) -> list[tuple[Path, Lock]]:
    """Lock, save and report each target. A failure is reported, and the others go on."""
    report = context.report

    def existing(target: Target) -> Lock | None:
        folder.refuse_damaged(target)
        path = folder.find(target)
        return folder.locks[path] if path else None

    requests = [
        TargetRequest(
            inputs=inputs,
            target=one.target,
            python_is_open=one.python_is_open,
            driver_is_detected=one.driver_is_detected,
            existing=existing,
            upgrade=upgrade,
            upgrade_packages=upgrade_packages,
            installed=installed,
        )
        for one, inputs in jobs
    ]
    results: dict[int, LockResult | LoraEnvError] = {}
    for index_url in dict.fromkeys(request.inputs.wanted.index_url for request in requests):
        group = {n: one for n, one in enumerate(requests) if one.inputs.wanted.index_url == index_url}
        urls = [url for request in group.values() for url in request.inputs.wanted.urls]
        open_sources, matrix = partial(context.open_sources, index_url, urls), context.matrix
        if allow_unlisted:
            from lora_env.cli.unlisted import with_unlisted

            matrix = with_unlisted(context, open_sources, list(group.values()))
        with Locker(matrix, open_sources, report.progress) as locker:
            results.update(zip(group, lock_together(locker, list(group.values())), strict=True))
    written = []
    for number, (one, inputs) in enumerate(jobs):
        if isinstance(result := results[number], LoraEnvError):
            report.fail(_for_target(result, one.target) if len(jobs) > 1 else result)
        else:
            written.append((_save(context, folder, inputs, one, result, write), result.lock))
    locked = {name for _, lock in written for name in (*lock.builds, "zluda")}
    for name in sorted(upgrade_packages - locked) if written else ():
        report.add(
            [
                Finding(
                    finding_ids.NOT_LOCKED, "warning", (name,), f"-P names {name}, which is not in the lock"
                )
            ]
        )
    return written


def _for_target(error: LoraEnvError, target: Target) -> LoraEnvError:
    error.findings = tuple(
        replace(f, message=f"{target} ({target.backend}): {f.message}") for f in error.findings
    )
    return error


def _save(
    context: Context,
    folder: LockFolder,
    inputs: Inputs,
    one: ResolvedTarget,
    outcome: LockResult,
    write: bool,
) -> Path:
    from lora_env.cli import summary
    from lora_env.lockfile.changes import changes

    report, lock = context.report, outcome.lock
    previous_path = folder.find(lock.target)
    previous = folder.locks[previous_path] if previous_path else None
    path = folder.save(lock) if write else folder.path_for(lock)
    changed = changes(previous.packages, lock.packages) if previous else []
    verb = "Would write" if not write else "Kept" if previous == lock else "Wrote"
    rows = [
        ("from", inputs.description),
        ("target", str(lock.target)),
        ("backend", f"{lock.target.backend}: {one.why_backend}"),
        *summary.rows(lock, context.matrix, outcome.why),
    ]
    report.say(f"{verb} {display_path(path)} ({counted(len(lock.packages), 'package')})")
    report.say(*(f"  {label:<9} {text}" for label, text in rows))
    if previous:
        report.say("Changes:" if changed else "No package changed.", *(f"  {line}" for line in changed))
    report.add(dropped_options(previous, lock) if previous else ())
    report.add([*one.findings, *outcome.findings, *summary.advice(lock, context.matrix)])
    report.data.setdefault("locks", []).append(
        {**summary.as_json(path, lock), "summary": dict(rows), "changes": changed}
    )
    return path

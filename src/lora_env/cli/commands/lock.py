"""The command `lora-env lock`."""

from __future__ import annotations

import argparse
from pathlib import Path

from packaging.utils import InvalidName, canonicalize_name

from lora_env.cli.arguments import target_spec, workspace_options
from lora_env.cli.report import Report, ReportingListener
from lora_env.cli.summary import lock_as_json, report_saved_lock
from lora_env.errors import LoraEnvError, UsageError
from lora_env.files import display_path, relative_to
from lora_env.findings import errors_in
from lora_env.input_options import InputOptions
from lora_env.operations.lock import LockOutcome, LockRequest, TargetFailure, lock
from lora_env.operations.lock_check import LockCheckOutcome, LockCheckRequest, check_locks
from lora_env.operations.steps.targets import TargetOptions
from lora_env.project.settings import cutoff
from lora_env.text import counted
from lora_env.values import replace


def run(arguments: argparse.Namespace, report: Report) -> None:
    if arguments.check and (arguments.upgrade or arguments.upgrade_package):
        raise UsageError("--check does not go with --upgrade or -P", "Drop one of them.")
    workspace, inputs = workspace_options(arguments), _input_options(arguments)
    targets = TargetOptions(
        spec=target_spec(arguments), all_targets=arguments.all, reuse=arguments.reuse, venv=arguments.venv
    )
    if arguments.check:
        check = LockCheckRequest(workspace=workspace, inputs=inputs, targets=targets, output=arguments.output)
        _report_check(report, check_locks(check))
        return
    request = LockRequest(
        workspace=workspace,
        inputs=inputs,
        targets=targets,
        output=arguments.output,
        upgrade=arguments.upgrade,
        upgrade_packages=frozenset(_names(arguments.upgrade_package, "-P")),
        allow_unlisted=arguments.allow_unlisted,
        import_check=not arguments.no_import_check,
    )
    _report_locks(report, lock(request, ReportingListener(report)))


def _input_options(arguments: argparse.Namespace) -> InputOptions:
    """Read the options that say what to lock, spelled as a lock records them."""
    return InputOptions(
        packages=(*arguments.packages, *(f"-e {folder.strip()}" for folder in arguments.editable)),
        override=tuple(relative_to(Path(file), Path.cwd()) for file in arguments.override),
        no_project=arguments.no_project,
        no_backend_extra=arguments.no_backend_extra,
        requirements=tuple(relative_to(Path(file), Path.cwd()) for file in arguments.requirement),
        constraints=tuple(relative_to(Path(file), Path.cwd()) for file in arguments.constraint),
        preset=arguments.preset,
        extras=_names(arguments.extra, "--extra"),
        groups=_names(arguments.group, "--group"),
        no_build=arguments.no_build,
        exclude_newer=_cutoff(arguments.exclude_newer),
        loosen=arguments.loosen,
        pre=arguments.pre,
        no_torchvision=arguments.no_torchvision,
        allow_source_build=_names(arguments.allow_source_build, "--allow-source-build"),
        trust=_names(arguments.trust, "--trust"),
    )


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


def _report_locks(report: Report, outcome: LockOutcome) -> None:
    total, locked = len(outcome.results), 0
    for result in outcome.results:
        if isinstance(result, TargetFailure):
            report.fail(_naming_its_target(result) if total > 1 else result.error)
        else:
            report_saved_lock(report, result)
            locked += 1
    report.add(outcome.findings)
    if total > 1:
        report.say(f"Locked {locked} of {counted(total, 'target')}.")


def _naming_its_target(failure: TargetFailure) -> LoraEnvError:
    """Return the failure's error, with the target put before each message."""
    error, target = failure.error, failure.target
    if target:
        prefix = f"{target} ({target.backend}): "
        error.findings = tuple(
            replace(finding, message=prefix + finding.message) for finding in error.findings
        )
    return error


def _report_check(report: Report, outcome: LockCheckOutcome) -> None:
    for error in outcome.errors:
        report.fail(error)
    for checked in outcome.checked:
        report.say(
            f"{display_path(checked.path)} is {'stale' if errors_in(checked.findings) else 'up to date'}"
        )
        report.add(checked.findings)
    report.add(outcome.missing)
    report.data["locks"] = [lock_as_json(checked.path, checked.lock) for checked in outcome.checked]

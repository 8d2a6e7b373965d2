"""The operation behind `lora-env check`."""

from __future__ import annotations

import os
import sys
import sysconfig
from pathlib import Path
from typing import BinaryIO

from lora_env import finding_ids
from lora_env.environment.environments import Environment
from lora_env.environment.ownership import Owners
from lora_env.environment.probes.smoke_test import SmokeTest, Step
from lora_env.environment.venvs import Venv
from lora_env.errors import UsageError
from lora_env.files import decode, read_text
from lora_env.findings import Finding, errors_in
from lora_env.install.destination.staging import recover
from lora_env.lockfile.format import read_lock
from lora_env.matrix.judge import TORCH
from lora_env.matrix.load import Matrix
from lora_env.operations.steps.lock_differences import differences_from_lock
from lora_env.operations.steps.repair_advice import may_be_repaired
from lora_env.operations.steps.repairing import RepairListener, repair_environment
from lora_env.operations.steps.verdict import Verdict, examine_environment, examine_lock, examine_package_list
from lora_env.operations.workspace import Workspace, WorkspaceOptions
from lora_env.repair.apply import restore, runnable_python
from lora_env.target import TargetSpec
from lora_env.text import first_few
from lora_env.values import Struct


class CheckRequest(Struct, frozen=True, kw_only=True):
    """What to check. With a venv or a package list, a lockfile is what they are compared with."""

    workspace: WorkspaceOptions
    target: TargetSpec
    venv: Path | None = None
    package_list: Path | BinaryIO | None = None
    """The output of `pip freeze` or the like, as a file or as an open stream."""
    lockfile: Path | None = None
    fix: bool = False
    files: bool = False
    """Also hash every installed file, to find those that were edited."""
    run: bool = False
    """Also take real steps of training in the environment's Python."""
    step_seconds: float | None = None
    import_check: bool = True

    @property
    def checks_an_environment(self) -> bool:
        return bool(self.venv) or not (self.lockfile or self.package_list)


class CheckOutcome(Struct, frozen=True):
    """The verdict after any repair, and the steps of `--run` if it was given."""

    verdict: Verdict
    steps: list[Step] | None = None
    may_be_repaired: bool = False
    """Whether `--fix` was not given, and would have something to try."""
    edited: dict[str, list[str]] | None = None
    """With `--files`, this maps each package that has edited files to their names."""


class CheckListener(RepairListener):
    """A listener that also receives the first verdict, before any repair or step is begun."""

    def examined(self, path: Path | None, verdict: Verdict, matrix: Matrix) -> None:
        """Receive the verdict on the environment or the lock at `path`, or on a package list."""


def check(request: CheckRequest, listener: CheckListener) -> CheckOutcome:
    """Find the faults of an environment, a package list or a lock, and repair them if asked to."""
    _refuse_conflicting_options(request)
    workspace = Workspace(request.workspace)
    lock = read_lock(request.lockfile) if request.lockfile else None
    if lock:
        workspace.matrix = lock.with_its_facts(workspace.matrix)

    environment = None
    if request.package_list:
        text, name = _read_package_list(request.package_list)
        path = None
        verdict = examine_package_list(
            workspace, text, name, request.target, lock, import_check=request.import_check
        )
    elif lock and not request.venv:
        path, verdict = request.lockfile, examine_lock(workspace, lock, request.target)
    else:
        environment = _find_environment(workspace, request)
        path = environment.root
        verdict = examine_environment(
            workspace, environment, request.target, lock, import_check=request.import_check
        )
    if lock and (environment or request.package_list):
        differences = differences_from_lock(lock, verdict.inventory, environment, workspace.matrix)
        verdict = verdict.with_findings(*differences)
    listener.examined(path, verdict, workspace.matrix)

    if environment and request.fix and errors_in(verdict.findings):
        verdict = repair_environment(workspace, environment, request.target, verdict, listener)
    edited = None
    if environment and request.files:
        edited = Owners(Environment.at(environment.root).all_installed).edited()
        verdict = verdict.with_findings(*(_edited_finding(*item) for item in edited.items()))
    offers_fix = False
    if environment and environment.python and not (request.fix or lock):
        offers_fix = may_be_repaired(environment, verdict, workspace.matrix)
    if environment and request.run:
        steps, findings = _run_steps(workspace, environment, request, verdict, listener)
        return CheckOutcome(verdict.with_findings(*findings), steps, offers_fix, edited)
    return CheckOutcome(verdict, may_be_repaired=offers_fix, edited=edited)


def _edited_finding(package: str, names: list[str]) -> Finding:
    message = f"{package} has files that differ from the hashes in its RECORD: {first_few(names)}"
    fix = "`lora-env sync --reinstall` puts back those of a locked package, and saves your versions."
    return Finding(finding_ids.FILES_EDITED, "warning", (package,), message, fix)


def _refuse_conflicting_options(request: CheckRequest) -> None:
    if request.venv and request.package_list:
        raise UsageError("--venv does not go with --freeze", "Drop one of them.")
    if (request.run or request.fix) and not request.checks_an_environment:
        raise UsageError("--run and --fix need an installed environment", "Pass --venv.")
    if request.files and not request.checks_an_environment:
        raise UsageError("--files needs an installed environment", "Pass --venv.")
    if request.fix and request.lockfile:
        raise UsageError("--fix does not go with a lockfile", "To install a lock, run `lora-env sync`.")


def _read_package_list(source: Path | BinaryIO) -> tuple[str, str]:
    """Return the list's text, and its name for messages."""
    if isinstance(source, Path):
        return read_text(source), str(source)
    return decode(source.read()), "the input"


def _find_environment(workspace: Workspace, request: CheckRequest) -> Environment:
    """Return the environment that is named, else the project's venv, else the one that is activated.

    Last comes the Python that runs lora-env, if it has torch, as a notebook's has.
    """
    path = request.venv
    folders = [path] if path else [workspace.root / name for name in (workspace.settings.venv, "venv")]
    for folder in folders:
        recover(Venv(folder.absolute()))  # A sync that was killed may have left the venv set aside.
    active = [Path(value) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if (value := os.environ.get(name))]
    path = path or next(filter(Path.is_dir, (*folders, *active)), None) or _own_environment()
    if path is None:
        fix = "Pass --venv, --freeze or a lockfile."
        raise UsageError("there is no .venv, venv or active environment here", fix)
    if request.fix:
        restore(Environment.at(path))  # This undoes a repair that was killed halfway.
    return Environment.at(path)


def _own_environment() -> Path | None:
    """Return the folder of the running Python's packages if torch is among them."""
    site = Path(sysconfig.get_path("purelib"))
    if not (site / TORCH).is_dir():
        return None
    return Path(sys.prefix) if sys.prefix != sys.base_prefix else site


def _run_steps(
    workspace: Workspace,
    environment: Environment,
    request: CheckRequest,
    verdict: Verdict,
    listener: CheckListener,
) -> tuple[list[Step], list[Finding]]:
    """Take the steps of `--run` in the environment's own Python."""
    return SmokeTest(
        python=runnable_python(environment),
        versions=verdict.inventory.versions,
        target=verdict.target,
        catalog=workspace.matrix.catalog,
        seconds=request.step_seconds,
        gpu_is_here=any(detected.gpu in verdict.target.gpus for detected in workspace.machine.gpus),
        cpu_only="cpu" in (request.target.backend, *request.target.gpus),
        announce=listener.progress,
    ).run()

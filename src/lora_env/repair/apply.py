"""Carry out a repair. If it fails, or does not cure the environment, everything is put back."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from lora_env.environment.environments import Environment
from lora_env.environment.venvs import Venv
from lora_env.errors import UsageError
from lora_env.findings import Finding
from lora_env.index.sources import Sources
from lora_env.install.destination import in_place, in_use, protection, staging, swapping, user_files
from lora_env.install.packages.installer import Installer
from lora_env.install.packages.locator import PackageLocator
from lora_env.install.packages.pip_commands import UvPip

if TYPE_CHECKING:
    # The planner loads resolvelib, and a plain `check` imports this module for `restore`.
    from lora_env.repair.planner import Repair


def runnable_python(environment: Environment) -> Path:
    """Return the environment's Python, or raise an error if it has none that runs on this machine."""
    if environment.python is None:
        raise UsageError(
            f"{environment.root} has no Python that runs here", "Run this on the machine that it belongs to."
        )
    return environment.python


def restore(environment: Environment) -> None:
    """Undo an in-place repair that was killed. If a repair is still running, wait for it to finish."""
    with staging.only_sync_of(Venv(environment.root), lambda text: None):
        in_place.restore(environment.sites[0])


def apply_repair(
    environment: Environment,
    repair: Repair,
    sources: Sources,
    verify: Callable[[Environment, Path], None],
    announce: Callable[[str], None],
) -> list[Finding]:
    """Install and remove the repair's packages: in a staged copy of a venv, or else in place.

    `verify` is called with the changed environment and a scratch folder. If it raises an exception, the
    change is undone. Return warnings of the user's files that were set aside.
    """
    venv = Venv(environment.root)
    names = {package.name for package in repair.install} | {package.name for package in repair.remove}
    with (
        staging.only_sync_of(venv, announce),
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
    ):

        def installer_for(target: Environment) -> Installer:
            pip = UvPip(runnable_python(target), Path(scratch), sources.http.offline)
            return Installer(pip, PackageLocator(lambda: sources, Path.cwd(), Path(scratch)), announce)

        if not venv.exists:
            # A conda or portable Python has its own path written into its files, so it cannot be staged.
            with in_place.in_place(environment.root, environment.sites[0]) as change:
                prefix = change.new_prefix()
                installer_for(environment).with_prefix(prefix).install(repair.install)
                change.replace(names, prefix)
                verify(Environment.at(environment.root), Path(scratch))
            protection.follow_repair(environment.sites[0], None)
            return change.findings
        with staging.staged(venv) as stage:
            user_files.clone(venv, stage, without=names)
            installer_for(Environment.at(stage.path)).install(repair.install)
            user_files.carry_over(venv, stage)
            verify(Environment.at(stage.path), Path(scratch))
            findings = [*in_use.restart_warnings(venv), *swapping.swap(venv, stage)]
        protection.follow_repair(venv.site_packages, venv)
        return findings

"""Carry a repair out. If it fails, or the environment is no better for it, all is as it was."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from lora_env.environment.environments import Environment
from lora_env.environment.venvs import Venv, installed_in
from lora_env.errors import UsageError
from lora_env.install.destination import in_place, staging
from lora_env.install.packages.installer import Installer
from lora_env.install.packages.pip_commands import UvPip

if TYPE_CHECKING:
    from lora_env.index.sources import Sources
    from lora_env.repair.planner import Repair


def runnable_python(environment: Environment) -> Path:
    if environment.python is None:
        raise UsageError(
            f"{environment.root} has no Python that runs here", "Run this on the machine that it belongs to."
        )
    return environment.python


def restore(environment: Environment) -> None:
    """Undo an in-place repair that was killed. One that is under way is waited for."""
    with staging.only_sync_of(Venv(environment.root), lambda text: None):
        in_place.restore(environment.sites[0])


def _clear_stale_copies(site: Path, names: set[str]) -> None:
    """uv removes one record of a package; a second would stay behind, claiming another version."""
    for found in installed_in(site):
        if found.name in names:
            staging.remove_tree(found.info)


def apply_repair(
    environment: Environment,
    repair: Repair,
    sources: Sources,
    verify: Callable[[Environment, Path], None],
    announce: Callable[[str], None],
) -> None:
    """`verify` is given the changed environment and a scratch folder, and raises to have it undone."""
    venv = Venv(environment.root)
    names = {package.name for package in repair.install} | {found.name for found in repair.remove}
    with (
        staging.only_sync_of(venv, announce),
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
    ):

        def installer_for(changing: Environment) -> Installer:
            pip = UvPip(runnable_python(changing), Path(scratch), sources.http.offline)
            return Installer(pip, lambda: sources, Path.cwd(), announce)

        if not venv.exists:
            # A conda or portable Python holds its own path, and cannot be renamed.
            with in_place.in_place(environment.root, environment.sites[0]) as change:
                installer_for(environment).into(prefix := change.new_prefix()).install(repair.install)
                change.replace(names, prefix)
                verify(Environment.at(environment.root), Path(scratch))
            return
        with staging.staged(venv) as stage:
            staging.clone(venv, stage)
            changing = Environment.at(stage.path)
            if going := [found for found in installed_in(changing.sites[0]) if found.name in names]:
                installer_for(changing).uninstall(going)
                _clear_stale_copies(changing.sites[0], names)
            installer_for(changing).install(repair.install)
            verify(Environment.at(stage.path), Path(scratch))
            staging.swap(venv, stage)

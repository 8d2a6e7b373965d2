"""Decide where `check` starts to read the imports of an environment, so that it agrees with `lock`."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from lora_env.errors import LoraEnvError
from lora_env.files import shipped
from lora_env.imports.roots import TrainerCode
from lora_env.input_options import InputOptions
from lora_env.lockfile.folder import DEFAULT_FOLDER, LockFolder
from lora_env.lockfile.model import Lock
from lora_env.matrix.flavours import public
from lora_env.operations.workspace import Workspace
from lora_env.project.choices import gather
from lora_env.resolve.root_requirements import ASKED, IMPORTED
from lora_env.tables import Table
from lora_env.values import Struct, replace

LARGEST_FOR_ONE_TRAINER = 150
"""An environment with more packages and no project, such as Colab's, mostly serves other purposes."""


class Roots(Struct, frozen=True):
    """The code and the packages from which the imports are followed."""

    code: TrainerCode
    listed: Collection[str]
    typed: Collection[str] = ()
    words: str = "the project"
    """What these are, for the line that says what was read."""


def _project_of(workspace: Workspace, venv: Path) -> Workspace:
    """Return the current project if this is its venv, and else the folder that the venv lies in."""
    if (
        workspace.root.resolve() == venv.parent
        or (workspace.root / workspace.settings.venv).resolve() == venv
    ):
        return workspace
    return Workspace(replace(workspace.options, offline=True), venv.parent)


def project_roots(
    workspace: Workspace, venv: Path | None, versions: Mapping[str, Version], lock: Lock | None
) -> Roots | None:
    """Return the roots of the project to which these packages belong, or None if there is none.

    They belong to a lock that is named or that they match, and to the lock or the list beside their venv.
    """

    def differences(lock: Lock) -> int:
        known = (package for package in lock.packages if package.source not in ("path", "git"))
        return sum(p.name not in versions or public(versions[p.name]) != public(p.version) for p in known)

    if lock:
        return _roots_of(lock, workspace)
    # A project that cannot be read must not stop the check of its venv.
    with contextlib.suppress(LoraEnvError, OSError):
        project = _project_of(workspace, venv) if venv else None
        if project and (locks := LockFolder(project.root / DEFAULT_FOLDER).locks.values()):
            return _roots_of(min(locks, key=differences), project)
        for own in LockFolder(workspace.root / DEFAULT_FOLDER).locks.values():
            if not differences(own):
                return _roots_of(own, workspace)
        if project and not (inputs := gather(project.root, InputOptions(), project.settings)).preset_only:
            listed = {line.name for line in inputs.wanted.lines if not line.constraint}
            return Roots(project.trainer_code, listed)
    return None


def _roots_of(lock: Lock, project: Workspace) -> Roots:
    askers = {ASKED, IMPORTED, *(package.name for package in lock.packages if package.source == "path")}
    listed = {package.name for package in lock.packages if askers.intersection(package.needed_by)}
    typed = {
        canonicalize_name(re.split(r"[^\w.-]", text.strip())[0]) for text in lock.inputs.options.packages
    }
    return Roots(project.trainer_code, listed, typed)


def roots_without_project(
    workspace: Workspace, names: Collection[str], requires: Callable[[str], Iterable[str]]
) -> Roots:
    """Return the packages that nothing else requires, or of a very large set those that trainers use."""
    code = TrainerCode(root=workspace.root)
    if len(names) > LARGEST_FOR_ONE_TRAINER:
        presets = Table.read(shipped("matrices") / "presets.toml").table("presets")
        lines = presets.texts("default")
        used = {canonicalize_name(re.split(r"[^\w.-]", line)[0]) for line in lines}
        return Roots(code, used.intersection(names), words="the default preset's packages")
    required = {other for name in names for other in requires(name) if other != name}
    return Roots(code, set(names) - required, words="the packages that nothing else requires")

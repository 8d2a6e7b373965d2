"""The operation behind `lora-env why`."""

from __future__ import annotations

import contextlib
import difflib
from collections.abc import Iterator
from pathlib import Path

from lora_env import finding_ids
from lora_env.environment.venvs import Venv
from lora_env.errors import Refusal, UsageError
from lora_env.files import display_path
from lora_env.findings import Finding
from lora_env.input_options import InputOptions
from lora_env.lockfile.folder import DEFAULT_FOLDER, LockFolder
from lora_env.lockfile.format import read_lock
from lora_env.lockfile.graph import chain_to_root, dependents
from lora_env.lockfile.model import Lock, LockedPackage
from lora_env.matrix.judge import Judge
from lora_env.operations.steps.ceiling import Ceiling, WhyOutcome
from lora_env.operations.steps.locked_lines import locked_name
from lora_env.operations.steps.locks_in_use import find_locks, lock_in, selector_for, spec_of_venv
from lora_env.operations.steps.origin import LockOrigin, find_origin, origin_in
from lora_env.operations.workspace import Workspace, WorkspaceOptions
from lora_env.own_folder import OWN_LOCKS
from lora_env.platforms import applies
from lora_env.project.inputs import Inputs
from lora_env.project.lines import Line
from lora_env.project.requirements import RequirementList
from lora_env.resolve.fetch.fetcher import Fetcher
from lora_env.resolve.locked_metadata import LockedMetadata
from lora_env.resolve.root_requirements import ADDED, ASKED, merge
from lora_env.target import TargetSpec
from lora_env.values import Struct, replace


class WhyRequest(Struct, frozen=True, kw_only=True):
    """The package to explain, and its lock if that is not the one in use."""

    workspace: WorkspaceOptions
    package: str
    lockfile: Path | None = None
    venv: Path | None = None


def why(request: WhyRequest) -> WhyOutcome:
    """Say who needs a locked package, and what keeps it from being newer."""
    here = Workspace(request.workspace)
    venv = Venv((request.venv or here.root / here.settings.venv).resolve())
    origin = (
        find_origin(request.lockfile, read_lock(request.lockfile))
        if request.lockfile
        else _in_use(here, venv)
    )
    workspace, lock, name = Workspace(request.workspace, origin.root), origin.lock, request.package
    package = next((package for package in lock.packages if package.name == name), None)
    if package is None:
        raise _not_locked(name, origin, venv)
    inputs = origin.trusted_inputs or _no_inputs(origin.root)
    lines = [
        replace(line, name=locked_name(line, lock, origin.root))
        for line in inputs.wanted.lines
        if applies(line.marker, lock.target)
    ]
    outcome = WhyOutcome(
        path=origin.path,
        lock=lock,
        package=package,
        asked_by=list(_asked_by(package, lock, lines)),
        chains=[chain_to_root(lock, parent) for parent in dependents(lock, name)],
        unknown=[] if origin.trusted_inputs else ["the list that the lock was made from, which is not here"],
        findings=origin.findings(workspace.matrix) if origin.inputs or origin.read_error else [],
    )
    judge = Judge(lock.with_its_facts(workspace.matrix), lock.target)
    with (
        workspace.open_sources(origin.index_url, origin.logins) as sources,
        contextlib.closing(Fetcher(judge.matrix, sources)) as fetcher,
    ):
        installed = venv.installed() if venv.python_version == lock.target.python else {}
        metadata = LockedMetadata(lock, merge(lines), installed, fetcher)
        Ceiling(outcome, judge, inputs, lines, metadata, fetcher).examine()
    return outcome


def _in_use(workspace: Workspace, venv: Venv) -> LockOrigin:
    """Return the lock that fits the venv, else the project's only lock, else the one that the venv holds."""
    root, held = workspace.root, lock_in(venv)
    spec = spec_of_venv(workspace, TargetSpec(), held)
    with contextlib.suppress(UsageError):
        locks = find_locks(workspace, selector_for(workspace, spec), spec, held, venv.python_version)
        if origin := locks.own or locks.project:
            return origin
    for name in (OWN_LOCKS, DEFAULT_FOLDER):
        folder = LockFolder(root / name)
        for error in folder.unreadable.values():
            raise error
        if len(folder.locks) == 1:
            return origin_in(root, *next(iter(folder.locks.items())))
    if held:
        return replace(origin_in(root, venv.path, held), list_state="same")
    if folder.locks:
        fix = f"Name one, as in `lora-env why PACKAGE {display_path(next(iter(folder.locks)))}`."
        raise UsageError("there are several locks here, and it is not clear which is meant", fix)
    raise UsageError("there is no lock here", "Run `lora-env lock` first.", id=finding_ids.NO_LOCK)


def _not_locked(name: str, origin: LockOrigin, venv: Venv) -> Refusal:
    message, lock = f"{name} is not in {display_path(origin.path)}", origin.lock
    if name in lock.left_out:
        message, fix = f"{message}: it is left out, since it cannot work with {lock.target.backend}", ""
    elif name in venv.installed():
        message, fix = f"{message}, though it is installed", f"`lora-env add {name}` locks it."
    elif close := difflib.get_close_matches(name, lock.builds, 1):
        fix = f"Did you mean {close[0]}?"
    else:
        fix = f"`lora-env add {name}` adds it."
    return Refusal([Finding(finding_ids.NOT_LOCKED, "error", (name,), message, fix)])


def _no_inputs(root: Path) -> Inputs:
    return Inputs(
        recipe=InputOptions(),
        wanted=RequirementList(root),
        description="",
        adds_torchvision=False,
        allow_source_build=frozenset(),
        preset_only=False,
    )


def _asked_by(package: LockedPackage, lock: Lock, lines: list[Line]) -> Iterator[str]:
    if ASKED in package.needed_by:
        own = [
            f"{one.origin}: {one.text}" for one in lines if one.name == package.name and not one.constraint
        ]
        yield from own or ["the list, as it was when the lock was made"]
    if ADDED in package.needed_by:
        yield "torch, beside which trainers expect it"
    for hold in lock.holds:
        if hold.package == package.name and not hold.bound:
            yield f"an import that no metadata declares: {hold.reason}"

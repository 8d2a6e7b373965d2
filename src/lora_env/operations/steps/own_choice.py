"""Choosing the user's own lock for `sync`, and making it again if the project has moved on."""

from __future__ import annotations

from pathlib import Path

from lora_env import finding_ids
from lora_env.errors import Refusal
from lora_env.files import display_path
from lora_env.findings import Finding
from lora_env.input_options import InputOptions
from lora_env.lockfile.folder import DEFAULT_FOLDER
from lora_env.machine.host import host_python
from lora_env.operations.steps.choosing import ChosenLock, LockChooser
from lora_env.operations.steps.locking import SavedLock
from lora_env.operations.steps.locks_in_use import LocksInUse, find_locks, new_target
from lora_env.operations.steps.origin import LockOrigin, origin_in, paths_behind
from lora_env.operations.steps.own_lock import OwnLock, Relocker
from lora_env.own_folder import ADDITIONS, OWN_LOCKS
from lora_env.project.additions import has_additions
from lora_env.resolve.root_requirements import quoted
from lora_env.resolve.stacks.refusals import Unsatisfied
from lora_env.target import TargetSpec
from lora_env.values import replace


def choose_lock(chooser: LockChooser) -> ChosenLock:
    """Return the user's own lock if they have added packages, and else the project's."""
    own_paths = (chooser.workspace.root / ADDITIONS, chooser.workspace.root / OWN_LOCKS)
    if any(map(Path.exists, own_paths)) and (own := _own_lock(chooser)):
        return own
    chosen = chooser.choose()
    return replace(chosen, paths_read=chosen.paths_read and (*chosen.paths_read, *own_paths))


def _own_lock(chooser: LockChooser) -> ChosenLock | None:
    """Return the user's lock, which is first made again if a list or the project's lock has changed."""
    workspace, selector, root = chooser.workspace, chooser.selector, chooser.workspace.root
    python = chooser.venv.python_version if chooser.venv else host_python()
    given = TargetSpec(gpus=chooser.gpu_names, python="" if chooser.venv else python)
    locks = find_locks(workspace, selector, given, None, python)
    if not has_additions(root) and (not locks.own or (locks.project and locks.project.is_fresh)):
        return None
    if locks.own and locks.own_is_current:
        return ChosenLock(
            selector.fit(locks.own.path, locks.own.lock), locks.own, _paths_of_choice(root, locks)
        )
    if not chooser.may_lock:
        raise Refusal([_stale_own_lock(locks)])
    own = OwnLock(
        relocker=Relocker(workspace=workspace, listener=chooser.listener, import_check=chooser.import_check),
        locks=locks,
        resolved=locks.resolved or new_target(workspace, given, python, is_for_here=True),
        allowed=InputOptions(no_build=chooser.no_build, trust=chooser.trust),
    )
    chooser.listener.locked(saved := _follow(own, dry_run=chooser.dry_run))
    match = selector.fit(saved.path, saved.lock)
    return ChosenLock(match, origin_in(root, saved.path, saved.lock), None, is_new=True)


def _paths_of_choice(root: Path, locks: LocksInUse) -> tuple[Path, ...] | None:
    """Return the files and folders that decide which lock of the user's is current."""
    behind = paths_behind([origin for origin in (locks.own, locks.project) if origin])
    folders = (root / OWN_LOCKS, root / DEFAULT_FOLDER)
    locks_seen = (path for folder in folders for path in folder.glob("*.toml"))
    return None if behind is None else (*behind, *folders, *locks_seen)


def _stale_own_lock(locks: LocksInUse) -> Finding:
    """Return the error for a sync that may not bring the user's lock up to date."""
    if locks.own:
        message = f"the project's lock or a list has changed since {display_path(locks.own.path)} was written"
    else:
        message = f"no lock for this machine holds your additions in {ADDITIONS}"
    fix = "Run `lora-env sync` without --locked or --wheels, or name the lock to install."
    return Finding(finding_ids.STALE_LOCK, "error", (), message, fix)


def _follow(own: OwnLock, *, dry_run: bool) -> SavedLock:
    """Make the user's lock from the project's lock and list as they are now."""
    try:
        return own.make(dry_run=dry_run)
    except Unsatisfied as refused:
        if names := [line.name for line in refused.lines if line.is_addition]:
            advice = (
                f"The project no longer goes with what you added. `lora-env add -U {names[0]}` frees its "
                f"version, and `lora-env remove {names[0]}` drops it. The venv is as it was."
            )
            refused.details = (*quoted(refused.lines), advice)
        raise


def additions_left_out(named: LockOrigin) -> list[Finding]:
    """Warn a user who has added packages, and names a lock that does not hold them."""
    if named.lock.inputs.additions or not has_additions(named.root):
        return []
    message = f"your additions in {ADDITIONS} are not part of the lock that is named"
    return [
        Finding(finding_ids.NOT_LOCKED, "warning", (), message, "Run `lora-env sync` without naming one.")
    ]

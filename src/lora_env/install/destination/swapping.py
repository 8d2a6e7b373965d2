"""Put a staged venv in the place of the current one, and finish or undo a swap that was killed.

A venv is renamed as a whole where that is possible. A mount point cannot be renamed, nor can a folder of a
container's image, so there the stage lies inside the venv's folder and the contents change places. The names
of the folders are the journal: `new` is being built, `ready` must be moved in, `leaving` is being filled with
the previous venv, and `old` holds all of it.
"""

from __future__ import annotations

import errno
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import get_args

from lora_env import finding_ids
from lora_env.environment.venvs import WORK_FOLDER, Venv
from lora_env.errors import OutsideError, UsageError
from lora_env.findings import Finding
from lora_env.install.destination import in_use, spare_folders
from lora_env.install.destination.user_files import immovable_names, rescue
from lora_env.trees import free_path, is_folder, mounts_in, move_into, remove_tree
from lora_env.windows_files import PAUSES, delete_file, patiently, usual_form


def _previous(venv: Venv) -> Path | None:
    """Return the whole venv that was last renamed to make way for another, if it is still there."""
    return next((old for old in reversed(spare_folders.existing(venv, "old")) if Venv(old).exists), None)


def _inside(venv: Venv, role: str) -> Path:
    return venv.path / WORK_FOLDER / role


def _cannot_be_renamed(venv: Venv) -> bool:
    """Return whether the venv's folder has to stay. Raise an error for a mount that no swap can keep."""
    mounts, folder = mounts_in(venv.path), venv.path.resolve()
    for mount in mounts:
        is_needed = mount.name.lower() in ("lib", "lib64", "bin", "include", "share", "etc", "pyvenv.cfg")
        if mount != folder and (mount.parent != folder or is_needed):
            raise UsageError(
                f"{mount} is a mount point among the venv's own files, so the venv is left as it is",
                "Mount it outside the venv, and put a link to it in its place.",
            )
    return bool(mounts)


def stage_path(venv: Venv) -> Path:
    """Return the folder in which to build the next venv."""
    return _inside(venv, "new") if _cannot_be_renamed(venv) else spare_folders.reserve(venv, "new")


def _move_contents(source: Path, destination: Path, skipped: set[str]) -> None:
    for entry in sorted(source.iterdir()):
        if entry.name not in skipped:
            move_into(destination, entry)


def is_half_swapped(venv: Venv) -> bool:
    """Return whether a sync is in the middle of its swap, or was killed there."""
    return _inside(venv, "ready").is_dir() or (not venv.exists and bool(_previous(venv)))


def settle(venv: Venv) -> None:
    """Make a half-swapped venv whole: the previous one if it was renamed, and else the next one."""
    ready, leaving, old = (_inside(venv, role) for role in ("ready", "leaving", "old"))
    if ready.is_dir():
        if not old.exists():
            leaving.mkdir(exist_ok=True)
            try:
                _move_contents(venv.path, leaving, immovable_names(venv))
            except OSError:
                _move_contents(leaving, venv.path, set())
                ready.rename(_inside(venv, "new"))
                raise
            (leaving / "pyvenv.cfg").touch()
            patiently(leaving.rename, old)
        _move_contents(ready, venv.path, set())
        ready.rmdir()
    elif not venv.exists and (previous := _previous(venv)):
        if is_folder(venv.path):  # A program has made the folder again, to save a file in it.
            _move_contents(venv.path, previous, set())
            venv.path.rmdir()
        patiently(previous.rename, venv.path)


def _take_users_files(old: Venv, venv: Venv, *, after_a_kill: bool) -> list[Finding]:
    """Rescue what is the user's from a previous venv. If that fails, it stays a venv and is not deleted."""
    try:
        findings = rescue(old, venv, has_been_used=after_a_kill)
        delete_file(old.path / "pyvenv.cfg")  # From here on, the folder holds nothing of the user's.
    except OSError as error:
        file = usual_form(error.filename or old.path)
        message = f"{old.path} is kept, since it may hold files of yours: {file}: {error.strerror}"
        fix = "Close any program that has that file open. The next sync tries again."
        return [Finding(finding_ids.DISK, "warning", (), message, fix)]
    return findings


def clean_up(venv: Venv, *, after_a_kill: bool) -> list[Finding]:
    """Delete the stage and every previous venv, once all that is the user's has been taken from that.

    What cannot be deleted now is left for the next sync.
    """
    findings = []
    folders = [*spare_folders.existing(venv, "old"), *sorted((venv.path / WORK_FOLDER).glob("old*"))]
    for old in (Venv(folder) for folder in reversed(folders) if is_folder(folder)):
        if old.exists and venv.exists and not mounts_in(old.path):
            findings += _take_users_files(old, venv, after_a_kill=after_a_kill)
        if not old.exists:
            remove_tree(old.path)
    _make_way(_inside(venv, "old"))
    spare_folders.delete(venv, "held")
    discard_stage(venv)
    return findings


def has_leftovers(venv: Venv) -> bool:
    """Return whether a folder that could not be deleted is waiting for the next sync."""
    roles = get_args(spare_folders.Role)
    return any(spare_folders.existing(venv, role) for role in roles) or (venv.path / WORK_FOLDER).exists()


def _make_way(folder: Path) -> None:
    """Add `~` to the name of a folder that could not be deleted, since the next swap needs that name."""
    if os.path.lexists(folder):
        with suppress(OSError):
            folder.rename(free_path(folder.parent, Path(folder.name)))


def discard_stage(venv: Venv) -> None:
    """Delete a stage that has not been swapped in."""
    spare_folders.delete(venv, "new")
    for folder in (venv.path / WORK_FOLDER).glob("new*"):
        remove_tree(folder)
    _make_way(_inside(venv, "new"))
    for folder in (_inside(venv, "leaving"), venv.path / WORK_FOLDER):
        with suppress(OSError):
            folder.rmdir()


def _vacate(venv: Venv) -> bool:
    """Take the venv's folder out of the way, and return False if it has to stay."""
    try:
        if venv.exists:
            patiently(venv.path.rename, spare_folders.reserve(venv, "old"))
        elif venv.path.exists():
            venv.path.rmdir()
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EBUSY) and venv.exists:
            raise
        return False
    return True


def swap(venv: Venv, stage: Venv) -> list[Finding]:
    """Put the stage in the venv's place, or else leave the venv. Return warnings of what was set aside."""
    in_use.stop_programs_of(stage)
    in_use.refuse_if_in_use(venv)  # A program may have been started since the stage was begun.
    in_use.release_own_files(venv)
    try:
        if not _cannot_be_renamed(venv) and stage.path.parent == venv.path.parent and _vacate(venv):
            patiently(stage.path.rename, venv.path)
        else:
            if taken := sorted(immovable_names(venv) & {entry.name for entry in stage.path.iterdir()}):
                raise OSError(errno.EBUSY, f"a package has files where {taken[0]} is mounted")
            (venv.path / WORK_FOLDER).mkdir(exist_ok=True)
            patiently(stage.path.rename, _inside(venv, "ready"))
            settle(venv)
    except OSError as error:
        raise OutsideError(
            f"cannot replace {venv.path}: {error.strerror}",
            "Close every program that has a file in it open, then run the command again.",
        ) from None
    finally:
        settle(venv)
    previous = _previous(venv)
    findings = clean_up(venv, after_a_kill=False)
    for pause in PAUSES:
        if previous and previous.exists() and not Venv(previous).exists:
            time.sleep(pause)
            remove_tree(previous)
    return findings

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

from lora_env.environment.venvs import WORK_FOLDER, Venv
from lora_env.errors import OutsideError, UsageError
from lora_env.findings import Finding
from lora_env.install.destination.user_files import immovable_names, rescue
from lora_env.trees import is_folder, mounts_in, move_into, remove_tree


def _beside(venv: Venv, role: str) -> Path:
    return venv.path.with_name(f"{venv.path.name}.lora-env-{role}")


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
    return _inside(venv, "new") if _cannot_be_renamed(venv) else _beside(venv, "new")


def _move_contents(source: Path, destination: Path, skipped: set[str]) -> None:
    for entry in sorted(source.iterdir()):
        if entry.name not in skipped:
            move_into(destination, entry)


def is_half_swapped(venv: Venv) -> bool:
    """Return whether a sync is in the middle of its swap, or was killed there."""
    return _inside(venv, "ready").is_dir() or (not venv.exists and Venv(_beside(venv, "old")).exists)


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
            leaving.rename(old)
        _move_contents(ready, venv.path, set())
        ready.rmdir()
    elif is_half_swapped(venv):
        if is_folder(venv.path):  # A program has made the folder again, to save a file in it.
            _move_contents(venv.path, _beside(venv, "old"), set())
            venv.path.rmdir()
        _beside(venv, "old").rename(venv.path)


def clean_up(venv: Venv, *, after_a_kill: bool) -> list[Finding]:
    """Delete the stage and the previous venv, once all that is the user's has been taken from that."""
    findings = []
    for old in (Venv(_beside(venv, "old")), Venv(_inside(venv, "old"))):
        if old.exists and is_folder(old.path):
            if not venv.exists or mounts_in(old.path):
                continue
            findings += rescue(old, venv, has_been_used=after_a_kill)
            (old.path / "pyvenv.cfg").unlink()  # From here on, the folder holds nothing of the user's.
        remove_tree(old.path)
    discard_stage(venv)
    return findings


def discard_stage(venv: Venv) -> None:
    """Delete a stage that has not been swapped in."""
    remove_tree(_beside(venv, "new"))
    remove_tree(_inside(venv, "new"))
    for folder in (_inside(venv, "leaving"), venv.path / WORK_FOLDER):
        with suppress(OSError):
            folder.rmdir()


def _rename(path: Path, to: Path) -> None:
    """Rename a folder. On Windows, retry briefly, since a virus scanner holds new files open for a moment."""
    for pause in (0.2, 0.5, 1, 2) if os.name == "nt" else ():
        with suppress(PermissionError):
            path.rename(to)
            return
        time.sleep(pause)
    path.rename(to)


def _vacate(venv: Venv) -> bool:
    """Take the venv's folder out of the way, and return False if it has to stay."""
    try:
        if venv.exists:
            _rename(venv.path, _beside(venv, "old"))
        elif venv.path.exists():
            venv.path.rmdir()
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EBUSY) and venv.exists:
            raise
        return False
    return True


def swap(venv: Venv, stage: Venv) -> list[Finding]:
    """Put the stage in the venv's place, or else leave the venv. Return warnings of what was set aside."""
    try:
        if not _cannot_be_renamed(venv) and stage.path == _beside(venv, "new") and _vacate(venv):
            _rename(stage.path, venv.path)
        else:
            if taken := sorted(immovable_names(venv) & {entry.name for entry in stage.path.iterdir()}):
                raise OSError(errno.EBUSY, f"a package has files where {taken[0]} is mounted")
            (venv.path / WORK_FOLDER).mkdir(exist_ok=True)
            stage.path.rename(_inside(venv, "ready"))
            settle(venv)
    except OSError as error:
        raise OutsideError(
            f"cannot replace {venv.path}: {error.strerror}",
            "Close every program that runs from it, then run `lora-env sync` again.",
        ) from None
    finally:
        settle(venv)
    return clean_up(venv, after_a_kill=False)

"""Build the next venv beside the current one, and then rename it into place.

uv's installs are not atomic. Working on a staged copy means that a failure or a kill at any point leaves
the previous venv usable.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lora_env import finding_ids
from lora_env.environment.venvs import Venv
from lora_env.errors import OutsideError
from lora_env.files import cache_dir, write_atomically


def _beside(venv: Venv, role: str) -> Path:
    """Return the path of the venv's `new` or `old` sibling folder."""
    return venv.path.with_name(f"{venv.path.name}.lora-env-{role}")


def remove_tree(path: Path) -> None:
    """Delete as much of a folder as possible. On Windows, a file in use stays until the next sync."""

    def retry_read_only(retry: Callable[[str], object], name: str, _: object) -> None:
        try:
            if os.name == "nt":
                Path(name).chmod(stat.S_IWRITE)
                retry(name)
        except OSError:
            pass

    shutil.rmtree(path, onerror=retry_read_only)


def recover(venv: Venv) -> None:
    """Put back a venv that a killed sync had just moved aside."""
    if not venv.path.exists() and Venv(_beside(venv, "old")).exists:
        _beside(venv, "old").rename(venv.path)


@contextmanager
def one_at_a_time(path: Path, activity: str, announce: Callable[[str], None]) -> Iterator[None]:
    """Hold a lock on `path` against other lora-env processes, waiting for it if necessary.

    `activity` completes the message "Waiting for another ... PATH". The lock file is kept in the cache, so
    `path` need not exist or be writable.
    """
    import filelock  # This library is slow to import, and a plain `check` or `run` takes no lock.

    name = hashlib.sha256(os.fsencode(os.path.normcase(path))).hexdigest()[:32]
    (cache_dir() / "locks").mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(cache_dir() / "locks" / name)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        announce(f"Waiting for another {activity} {path}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def only_sync_of(venv: Venv, announce: Callable[[str], None]) -> Iterator[None]:
    """Lock the venv against other syncs, and clean up after any earlier sync that was killed."""
    with one_at_a_time(venv.path, "sync of", announce):
        recover(venv)
        for role in ("new", "old"):
            remove_tree(_beside(venv, role))
        yield


def link_or_copy(source: str, destination: str) -> None:
    """Make a hard link, or a copy if the file system cannot link the two paths."""
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy2(source, destination)


@contextmanager
def staged(venv: Venv) -> Iterator[Venv]:
    """Provide an empty folder for the next venv, and delete it afterwards unless `swap` has moved it."""
    stage = Venv(_beside(venv, "new"))
    if stage.path.exists():
        fix = "Close every program that runs from it, or delete it."
        raise OutsideError(
            f"{stage.path}, which an earlier sync left, cannot be removed", fix, id=finding_ids.DISK
        )
    stage.path.mkdir(parents=True)
    try:
        yield stage
    finally:
        remove_tree(stage.path)


def _link_tree(source: Path, destination: Path) -> None:
    """Copy a folder by hard links, which take no space.

    This is safe because uv replaces files and never writes into an existing file.
    """
    try:
        shutil.copytree(source, destination, symlinks=True, copy_function=link_or_copy, dirs_exist_ok=True)
    except shutil.Error as errors:
        message = f"cannot copy {source}: {errors.args[0][0][2]}"
        raise OutsideError(
            message, "Check its permissions and the free space.", id=finding_ids.DISK
        ) from None


def clone(venv: Venv, stage: Venv) -> None:
    """Fill the stage with a copy of the venv that can be changed without affecting the original."""
    _link_tree(venv.path, stage.path)
    # In a relocatable venv, the scripts that uv writes do not hold the stage's temporary path.
    config = re.sub(rb"(?m)^relocatable\s*=.*\n?", b"", (venv.path / "pyvenv.cfg").read_bytes())
    write_atomically(stage.path / "pyvenv.cfg", config.rstrip() + b"\nrelocatable = true\n")


def processes_using(venv: Venv) -> list[int]:
    """Return the ids of the other processes that run the venv's Python, on systems that have /proc.

    Windows needs no such check, since it refuses to rename a folder that is in use.
    """
    process_ids = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            program = Path(os.fsdecode((process / "cmdline").read_bytes().partition(b"\0")[0]))
            if program.name.startswith("python") and int(process.name) != os.getpid():
                variables = (process / "environ").read_bytes().split(b"\0")
                activated = b"VIRTUAL_ENV=" + os.fsencode(venv.path) in variables
                folder = (process / "cwd" / program).parent.resolve()
                if folder == venv.python.parent or (activated and program.name == str(program)):
                    process_ids.append(int(process.name))
    return sorted(process_ids)


def _rename(path: Path, to: Path) -> None:
    """Rename a folder. On Windows, retry briefly, since a virus scanner holds new files open for a moment."""
    for pause in (0.2, 0.5, 1, 2) if os.name == "nt" else ():
        with suppress(PermissionError):
            path.rename(to)
            return
        time.sleep(pause)
    path.rename(to)


def swap(venv: Venv, stage: Venv) -> None:
    """Put the stage in the venv's place. If that fails, the previous venv is put back."""
    old = _beside(venv, "old")
    try:
        if venv.exists:
            _rename(venv.path, old)
        elif venv.path.exists():
            venv.path.rmdir()
        _rename(stage.path, venv.path)
    except OSError as error:
        raise OutsideError(
            f"cannot replace {venv.path}: {error.strerror}",
            "Close every program that runs from it, then run `lora-env sync` again. If it is a mount point, "
            "name a folder inside it.",
        ) from None
    finally:
        recover(venv)
    remove_tree(old)

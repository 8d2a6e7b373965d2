"""A venv is changed beside itself and then renamed into place, since uv's installs are not atomic."""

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
    return venv.path.with_name(f"{venv.path.name}.lora-env-{role}")


def remove_tree(path: Path) -> None:
    """As far as it can: on Windows a file that is in use stays until the next sync."""

    def read_only(retry: Callable[[str], object], name: str, _: object) -> None:
        try:
            if os.name == "nt":
                Path(name).chmod(stat.S_IWRITE)
                retry(name)
        except OSError:
            pass

    shutil.rmtree(path, onerror=read_only)


def recover(venv: Venv) -> None:
    """Put back a venv that a killed sync had just moved aside."""
    if not venv.path.exists() and Venv(_beside(venv, "old")).exists:
        _beside(venv, "old").rename(venv.path)


@contextmanager
def one_at_a_time(path: Path, work: str, announce: Callable[[str], None]) -> Iterator[None]:
    import filelock

    name = hashlib.sha256(os.fsencode(os.path.normcase(path))).hexdigest()[:32]
    (cache_dir() / "locks").mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(cache_dir() / "locks" / name)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        announce(f"Waiting for another {work} {path}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def only_sync_of(venv: Venv, announce: Callable[[str], None]) -> Iterator[None]:
    with one_at_a_time(venv.path, "sync of", announce):
        recover(venv)
        for role in ("new", "old"):
            remove_tree(_beside(venv, role))
        yield


def link_or_copy(source: str, destination: str) -> None:
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy2(source, destination)


@contextmanager
def staged(venv: Venv) -> Iterator[Venv]:
    """Where the next venv is built. Whatever `swap` has not taken is removed afterwards."""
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


def link_tree(source: Path, destination: Path) -> None:
    """Copy by hard links, which cost no space. uv replaces files and never writes into one."""
    try:
        shutil.copytree(source, destination, symlinks=True, copy_function=link_or_copy, dirs_exist_ok=True)
    except shutil.Error as errors:
        message = f"cannot copy {source}: {errors.args[0][0][2]}"
        raise OutsideError(
            message, "Check its permissions and the free space.", id=finding_ids.DISK
        ) from None


def clone(venv: Venv, stage: Venv) -> None:
    link_tree(venv.path, stage.path)
    # So that the scripts which uv writes do not hold the stage's path.
    config = re.sub(rb"(?m)^relocatable\s*=.*\n?", b"", (venv.path / "pyvenv.cfg").read_bytes())
    write_atomically(stage.path / "pyvenv.cfg", config.rstrip() + b"\nrelocatable = true\n")


def users_of(venv: Venv) -> list[int]:
    """Other processes that run its Python, where /proc shows them. Windows refuses the rename instead."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            program = Path(os.fsdecode((process / "cmdline").read_bytes().partition(b"\0")[0]))
            if program.name.startswith("python") and int(process.name) != os.getpid():
                activated = b"VIRTUAL_ENV=" + os.fsencode(venv.path) in (
                    process / "environ"
                ).read_bytes().split(b"\0")
                folder = (process / "cwd" / program).parent.resolve()
                if folder == venv.python.parent or (activated and program.name == str(program)):
                    found.append(int(process.name))
    return sorted(found)


def _rename(path: Path, to: Path) -> None:
    """On Windows a virus scanner holds new files open for a moment."""
    for pause in (0.2, 0.5, 1, 2) if os.name == "nt" else ():
        with suppress(PermissionError):
            path.rename(to)
            return
        time.sleep(pause)
    path.rename(to)


def swap(venv: Venv, stage: Venv) -> None:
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

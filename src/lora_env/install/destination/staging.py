"""Build the next venv apart from the current one, and one at a time. `swapping.py` puts it into place.

uv's installs are not atomic. Working on a staged copy means that a failure or a kill at any point leaves
the previous venv usable.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from lora_env.environment.venvs import Venv
from lora_env.files import cache_dir
from lora_env.install.destination import in_use, swapping


def recover(venv: Venv) -> None:
    """Make a venv whole that a killed sync left half swapped. If that sync is still running, wait for it."""
    if swapping.is_half_swapped(venv):
        with one_at_a_time(venv.path.resolve(), "sync of", lambda text: None):
            swapping.settle(venv)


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
        swapping.settle(venv)
        for finding in swapping.clean_up(venv, after_a_kill=True):
            announce(f"After an earlier sync, {finding.message}. {finding.fix}")
        yield


@contextmanager
def staged(venv: Venv) -> Iterator[Venv]:
    """Provide an empty folder for the next venv, and delete it afterwards unless `swap` has moved it.

    A venv that Windows would not let go of is refused here, before anything is downloaded.
    """
    in_use.refuse_if_in_use(venv)
    in_use.release_own_files(venv)  # The stage's hard links to them could not be deleted either.
    stage = Venv(swapping.stage_path(venv))
    try:
        stage.path.mkdir(parents=True)
        yield stage
    finally:
        if stage.exists:
            in_use.stop_programs_of(stage)
        swapping.discard_stage(venv)

"""Making a change to a project so that it can be taken back: by `undo`, or at once if it fails."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from lora_env import finding_ids
from lora_env.credentials import redacted
from lora_env.environment.environments import Environment
from lora_env.environment.venvs import STATE, Installed, Venv
from lora_env.errors import UsageError
from lora_env.files import display_path, relative_to, write_atomically
from lora_env.findings import Finding
from lora_env.install.destination import staging
from lora_env.install.plan import Plan
from lora_env.lockfile.format import dumps
from lora_env.lockfile.history import Entry, FileChange, History, VenvChange
from lora_env.lockfile.model import Lock
from lora_env.operations.listener import Listener
from lora_env.own_folder import OWN_FOLDER, OWN_LOCKS, remove_if_unused
from lora_env.repair.saved_packages import is_patched, save_package
from lora_env.text import as_command
from lora_env.trees import remove_tree
from lora_env.windows_files import delete_file


class Change:
    """One command's change. It is told of each file and package before that changes."""

    def __init__(self, history: History, entry: Entry, listener: Listener) -> None:
        self._history = history
        self._number = history.next_number()
        self._listener = listener
        self._cannot_record = False
        self.entry = entry
        self.lock_without_it: Lock | None = None
        """The lock for `undo` to install if this change makes the venv anew."""
        self.installed_from = ""
        """The path of the lock that this change installs."""

    def will_write(self, path: Path, data: bytes | None) -> None:
        """Record that a file is about to get these bytes, or with None to be deleted."""
        root, path = self._history.root, path.absolute()
        if not self._history.may_hold(path):
            if self.entry.is_all_or_nothing:
                message = (
                    f"{display_path(path)} is outside this folder, or behind a link, so it is left alone"
                )
                raise UsageError(message, "Edit it yourself, or put the file itself there.")
            return
        name, current = relative_to(path, root), bytes_of(path)
        if current != data:
            earlier = self.entry.files.get(name)
            self.entry.files[name] = FileChange(earlier.before if earlier else current, data)
            with self._recording():
                self._history.write(self._number, self.entry)

    def write(self, path: Path, data: bytes | None) -> None:
        """Give a file these bytes, or with None delete it."""
        self.will_write(path, data)
        if bytes_of(path) != data:
            set_bytes(path, data)

    def will_sync(self, venv: Venv, path: Path, lock: Lock, plan: Plan) -> None:
        """Record a venv that is about to get this lock. What its present lock describes is not saved."""
        state, installed = venv.state(), venv.installed()
        names = [package.name for package in plan.install] + [package.name for package in plan.remove]
        way_back = state.lock
        if plan.fresh and not way_back and self.lock_without_it:
            way_back = dumps(self.lock_without_it)

        def is_as_locked(package: Installed) -> bool:
            is_synced = state.packages.get(package.name, [])[1:] == [package.record_signature]
            return bool(way_back) and is_synced and not is_patched(package)

        unlocked = [
            installed[name] for name in names if name in installed and not is_as_locked(installed[name])
        ]
        self.installed_from = relative_to(path.absolute(), self._history.root)
        if plan.fresh and not state.lock:
            unlocked = []  # They are for a Python that the venv will not have again.
            if not (way_back or self._history.entries()):
                return
        if unlocked or way_back != dumps(lock):
            self._will_change(
                venv.path, names, unlocked, way_back, has_python=bool(way_back) or not plan.fresh
            )

    def will_repair(self, environment: Environment, names: Collection[str]) -> None:
        """Record an environment in which these packages are about to be installed or removed."""
        site = environment.sites[0]
        outgoing = [p for p in environment.all_installed if p.name in names and p.info.parent == site]
        self._will_change(environment.root, names, outgoing, "", has_python=True)

    def _will_change(
        self, root: Path, names: Iterable[str], to_save: Iterable[Installed], lock: str, *, has_python: bool
    ) -> None:
        """Record an environment. If one command changes it twice, the first state is what counts."""
        before = self.entry.venv = self.entry.venv or VenvChange(
            path=relative_to(root, self._history.root),
            python=python_of(root) if has_python else "",
            state=bytes_of(root / STATE),
            lock=lock,
        )
        signatures = _signatures(root)
        to_save = [package for package in to_save if package.name not in before.signatures]
        before.signatures = {name: signatures.get(name, "") for name in names} | before.signatures
        with self._recording():
            self._history.write(self._number, self.entry)
            for package in to_save:
                is_saved = save_package(package, root, self._history.saved_packages(self._number))
                (before.saved if is_saved else before.unsaved).append(package.name)
            self._history.write(self._number, self.entry)

    @contextlib.contextmanager
    def _recording(self) -> Iterator[None]:
        """Let a command go on without its history, as in a read-only folder, unless it depends on that."""
        try:
            yield
        except (OSError, UsageError) as error:
            if self.entry.is_all_or_nothing:
                raise
            if not self._cannot_record:
                message = f"this change cannot be recorded, so `undo` will not take it back: {error}"
                self._listener.notice([Finding(finding_ids.NOT_UNDONE, "note", (), message)])
            self._cannot_record = True

    def finish(self, *, succeeded: bool) -> None:
        """Keep the entry if it records a change, and else delete it."""
        if self.entry.files or self.entry.venv:
            with self._recording():
                if self._cannot_record:
                    self._history.drop(self._number)
                else:
                    _settle(self._history, self._number, self.entry, self.installed_from, succeeded=succeeded)
                remove_if_unused(self._history.root)


@contextlib.contextmanager
def only_change_of(root: Path, listener: Listener) -> Iterator[History]:
    """Lock a project against other changes, and settle the change of any command that was killed."""
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):  # The lock file is in the cache, which `lock` can do without.
            held.enter_context(
                staging.one_at_a_time(root.resolve() / OWN_FOLDER, "change of", listener.progress)
            )
        history = History(root)
        for number, entry in history.entries().items():
            if entry.is_pending:
                _settle(history, number, entry, "", succeeded=False)
                remove_if_unused(root)
        yield history


@contextlib.contextmanager
def changing(
    root: Path, words: Iterable[str], listener: Listener, *, all_or_nothing: bool = False
) -> Iterator[Change]:
    """Begin the change of the command with these words. With `all_or_nothing`, a failure takes it back."""
    with only_change_of(root, listener) as history:
        command = as_command([redacted(word) for word in words]).encode("utf-8", "replace").decode()
        entry = Entry(command=command, time=time.time(), is_all_or_nothing=all_or_nothing)
        change, succeeded = Change(history, entry, listener), False
        try:
            yield change
            succeeded = True
        finally:
            change.finish(succeeded=succeeded)


def _settle(history: History, number: int, entry: Entry, installed_from: str, *, succeeded: bool) -> None:
    """End a pending entry. The new venv's taking its place is the last step, so a change counts from then."""
    if entry.venv and not _has_changed(history.root, entry.venv):
        entry.venv = None
        remove_tree(history.saved_packages(number))
    written = {
        name: file
        for name, file in entry.files.items()
        if file.before != file.after == bytes_of(history.root / name)
    }
    if entry.is_all_or_nothing and not (succeeded or entry.venv):
        for name, file in reversed(written.items()):
            set_bytes(history.root / name, file.before)
        written = {}
    entry.files, entry.is_pending = written, False

    merged = None if entry.is_all_or_nothing else _merge_with_its_lock(history, number, entry, installed_from)
    if entry.venv and not (entry.venv.python or entry.venv.lock):
        entry.venv = None  # There was no venv before, and none is better than the one that was made.
    if entry.venv or merged or _matters_alone(history, entry):
        history.write(number, entry)
    else:
        history.drop(number)
    if merged:
        history.drop(merged)
    history.drop_oldest()


def _matters_alone(history: History, entry: Entry) -> bool:
    """Return whether the files of an entry are worth an `undo`. A first lock is not, nor a derived one."""
    if entry.is_all_or_nothing:
        return bool(entry.files)
    locks = {
        history.root / name: file for name, file in entry.files.items() if not name.startswith(OWN_LOCKS)
    }
    return any(file.before or set(path.parent.glob("*.toml")) - locks.keys() for path, file in locks.items())


def _merge_with_its_lock(history: History, number: int, entry: Entry, installed_from: str) -> int | None:
    """Join a sync to the change that wrote its lock just before, and return that change's number.

    To the user, `lock` and then `sync` is one change.
    """
    earlier = {other: found for other, found in history.entries().items() if other < number}
    if not (entry.venv and earlier) or (last := earlier[max(earlier)]).venv:
        return None
    is_derived = installed_from.startswith(OWN_LOCKS) and installed_from in entry.files
    if installed_from not in last.files and not is_derived:
        return None
    if not (entry.venv.python or entry.venv.lock):
        replaced = [f.before for name, f in last.files.items() if name == installed_from or not f.after]
        entry.venv.lock = next((data.decode("utf-8", "replace") for data in replaced if data), "")
    for name, file in last.files.items():
        entry.files[name] = FileChange(file.before, entry.files.get(name, file).after)
    entry.command = last.command
    return max(earlier)


def _has_changed(root: Path, before: VenvChange) -> bool:
    venv = Venv((root / before.path).resolve())
    with contextlib.suppress(OSError):
        staging.recover(venv)
    signatures = _signatures(venv.path)
    is_other_lock = bool(before.lock) and venv.state().lock not in ("", before.lock)
    return is_other_lock or any(signatures.get(name, "") != was for name, was in before.signatures.items())


def _signatures(root: Path) -> dict[str, str]:
    """Map each package of an environment to a text that changes whenever it is installed again."""
    try:
        installed = Environment.at(root).installed
    except UsageError:
        return {}
    return {name: package.record_signature or str(package.version) for name, package in installed.items()}


def python_of(root: Path) -> str:
    """Return an environment's version of Python, or an empty string if there is no environment."""
    try:
        return Environment.at(root).facts.python or "3"
    except UsageError:
        return ""


def bytes_of(path: Path) -> bytes | None:
    """Return a file's bytes, or None if there is no such file."""
    return path.read_bytes() if path.is_file() else None


def set_bytes(path: Path, data: bytes | None) -> None:
    """Write a file in one step and keep its permissions, or with None delete it."""
    if data is None:
        delete_file(path)
        return
    mode = path.stat().st_mode if path.exists() else None
    write_atomically(path, data)
    if mode is not None:
        path.chmod(mode)

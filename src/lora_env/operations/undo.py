"""The operation behind `lora-env undo`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from lora_env import finding_ids
from lora_env.environment.environments import Environment
from lora_env.environment.venvs import State, Venv
from lora_env.errors import LoraEnvError, Refusal, UsageError
from lora_env.files import display_path
from lora_env.findings import Finding, errors_in
from lora_env.install.destination import staging
from lora_env.install.selection import Selector
from lora_env.lockfile.format import loads
from lora_env.lockfile.history import Entry, FileChange, History, VenvChange
from lora_env.operations.changing import bytes_of, only_change_of, python_of, set_bytes
from lora_env.operations.steps.origin import origin_in
from lora_env.operations.sync import SyncListener, SyncRequest, install_lock
from lora_env.operations.workspace import Workspace, WorkspaceOptions
from lora_env.own_folder import HISTORY, OWN_LOCKS, remove_if_unused
from lora_env.project.list_file import without_edit
from lora_env.repair.saved_packages import put_back
from lora_env.text import as_command
from lora_env.values import Struct, field

_ACTIVATED = ("VIRTUAL_ENV", "CONDA_PREFIX")


class UndoRequest(Struct, frozen=True, kw_only=True):
    """Whose changes to look at. With `venv`, the changes of other environments are passed over."""

    workspace: WorkspaceOptions
    venv: Path | None = None
    import_test: bool = True


class Recorded(Struct, frozen=True):
    """A change, and where it is recorded."""

    history: History
    number: int
    entry: Entry

    @property
    def environment(self) -> Path | None:
        """The folder of the environment that was changed, if one was."""
        return (self.history.root / self.entry.venv.path).resolve() if self.entry.venv else None


class UndoOutcome(Struct, kw_only=True):
    """The change that was taken back, and what that did to the files and the environment."""

    undone: Recorded
    files: list[Path] = field(default_factory=list)
    before: dict[str, str] = field(default_factory=dict)
    after: dict[str, str] = field(default_factory=dict)
    """The versions in the environment before and after the undo."""
    evidence: str = "nothing was imported or started"
    findings: list[Finding] = field(default_factory=list)


def list_changes(request: UndoRequest) -> list[Recorded]:
    """Return the changes that `undo` would take back, in the order in which it would."""
    named = _named_environment(request)
    changes = [
        Recorded(history, number, entry)
        for history in map(History, _roots(request))
        for number, entry in reversed(history.entries().items())
        if not entry.is_pending
    ]
    changes = [change for change in changes if named is None or change.environment in (None, named)]
    is_mixed = len({change.history.root for change in changes}) > 1
    return sorted(changes, key=lambda change: -change.entry.time) if is_mixed else changes


def undo(request: UndoRequest, listener: SyncListener) -> UndoOutcome:
    """Go back to the lists, the locks and the environment as they were before the last change."""
    workspace = Workspace(request.workspace)
    with contextlib.ExitStack() as stack:
        for root in _roots(request):
            stack.enter_context(only_change_of(root, listener))
        if not (changes := list_changes(request)):
            message = "no change is recorded here, so there is nothing to undo"
            fix = "Run this in the folder where the change was made, or name the venv with --venv."
            raise Refusal([Finding(finding_ids.NOT_UNDONE, "error", (), message, fix)])
        change = changes[0]
        _refuse_unnamed_environment(change, workspace, request)
        outcome, root = UndoOutcome(undone=change), change.history.root
        earlier = dict(_earlier_files(change, outcome))
        current = {path: bytes_of(path) for path in earlier}
        try:
            for path, data in earlier.items():
                set_bytes(path, data)
            if change.entry.venv:
                _restore_environment(change.entry.venv, outcome, request, listener)
        except BaseException:
            for path, data in current.items():
                set_bytes(path, data)
            raise
        else:
            change.history.drop(change.number)
        finally:
            remove_if_unused(root)
    outcome.files = list(earlier)
    return outcome


def _named_environment(request: UndoRequest) -> Path | None:
    if request.venv is None:
        return None
    with contextlib.suppress(UsageError):
        return Environment.at(request.venv).root.resolve()
    return request.venv.resolve()


def _roots(request: UndoRequest) -> list[Path]:
    """Return the folders that may hold a history: the project's, and an environment's outside it."""
    here = Workspace(request.workspace)
    usual = [here.root / here.settings.venv, *map(Path, filter(None, map(os.environ.get, _ACTIVATED)))]
    named = _named_environment(request)
    folders = dict.fromkeys([named] if named else map(Path.resolve, usual))
    outside = (folder for folder in folders if not folder.is_relative_to(here.root.resolve()))
    return [here.root, *(folder for folder in outside if (folder / HISTORY).is_dir())]


def _refuse_unnamed_environment(change: Recorded, workspace: Workspace, request: UndoRequest) -> None:
    """Refuse to change an environment elsewhere on the word of a history, which may be a stranger's."""
    path = change.environment
    if path is None or request.venv or path.is_relative_to(change.history.root.resolve()):
        return
    if path != (workspace.root / workspace.settings.venv).resolve():
        fix = f"To take it back, run `{as_command(['lora-env', 'undo', '--venv', str(path)])}`."
        raise UsageError(f"the last change, `{change.entry.command}`, was to a venv outside this folder", fix)


def _earlier_files(change: Recorded, outcome: UndoOutcome) -> Iterator[tuple[Path, bytes | None]]:
    """Yield each file to put back with its earlier bytes. What has been edited since keeps those edits."""
    for name, file in change.entry.files.items():
        path = change.history.root / name
        if (current := bytes_of(path)) == file.before:
            continue
        if current == file.after or name.startswith(OWN_LOCKS):
            yield path, file.before
        elif (merged := _merged(path, current, file)) is not None:
            yield path, merged
        else:
            message = f"{display_path(path)} has changed again since then, so it is left as it is"
            outcome.findings.append(Finding(finding_ids.NOT_UNDONE, "warning", (), message))


def _merged(path: Path, current: bytes | None, file: FileChange) -> bytes | None:
    """Return a list without the change's lines. A lock or a TOML file cannot be merged line by line."""
    if current is None or path.suffix == ".toml":
        return None
    return without_edit(current, file.before or b"", file.after or b"")


def _restore_environment(
    before: VenvChange, outcome: UndoOutcome, request: UndoRequest, listener: SyncListener
) -> None:
    """Install the earlier lock, and then put back the packages that it does not describe."""
    change = outcome.undone
    assert change.environment
    venv = Venv(change.environment)
    staging.recover(venv)
    outcome.before = _versions(venv.path)
    state = State.decoded(before.state or b"")
    if before.lock:
        _install(before, state, venv, outcome, request, listener)
    names = before.saved if before.lock else before.signatures.keys() - set(before.unsaved)
    if names and not before.lock and python_of(venv.path) != before.python:
        message = (
            f"{display_path(venv.path)} has been deleted or made anew since then, so it is left as it is"
        )
        outcome.findings.append(Finding(finding_ids.NOT_UNDONE, "warning", (), message))
    elif names:
        environment = Environment.at(venv.path)
        saved = change.history.saved_packages(change.number)
        others = {name: entry for name, entry in venv.state().packages.items() if name not in names}
        record = State(state.packages | others, lock=state.lock, project=state.project)
        outcome.findings += put_back(
            environment, names, saved, record if before.state else None, listener.progress
        )
    if before.unsaved:
        message = (
            f"no copy of the earlier {', '.join(before.unsaved)} was kept: its files were linked or unlisted"
        )
        fix = "Install it again as you did the first time."
        outcome.findings.append(
            Finding(finding_ids.NOT_UNDONE, "warning", tuple(before.unsaved), message, fix)
        )
    outcome.after = _versions(venv.path)


def _install(
    before: VenvChange,
    state: State,
    venv: Venv,
    outcome: UndoOutcome,
    request: UndoRequest,
    listener: SyncListener,
) -> None:
    """Sync the venv with the earlier lock. That is proven only if it was then, and is the whole venv."""
    venv.refuse_other_folder()
    lock = loads(before.lock, "the history's lock")
    root = (venv.path / state.project).resolve() if state.project else Path.cwd()
    workspace = Workspace(request.workspace, Path.cwd() if root == Path.cwd().resolve() else root)
    path = outcome.undone.history.saved_packages(outcome.undone.number).with_name("lock")
    match = Selector(workspace.matrix, workspace.machine, None).fit(path, lock)
    if match.errors:  # The venv was made for other GPUs than this machine's.
        match = Selector(workspace.matrix, workspace.machine, lock.target.gpus).fit(path, lock)
    is_proven = request.import_test and not before.saved and (state.imports_passed or not before.state)
    sync = SyncRequest(workspace=request.workspace, import_test=is_proven)
    try:
        trial = install_lock(
            sync, workspace, origin_in(workspace.root, path, lock), venv, None, listener, match
        )
    except LoraEnvError as error:
        error.details += ("Nothing was undone.",)
        raise
    if trial.refusal or errors_in(trial.result.findings):
        advice = "Nothing was undone, since the trainer would not start. --no-import-test goes back anyway."
        raise Refusal(trial.result.findings, [advice])
    outcome.findings += trial.result.findings
    if trial.result.proof:
        outcome.evidence = trial.result.proof.evidence


def _versions(root: Path) -> dict[str, str]:
    try:
        return {name: str(package.version) for name, package in Environment.at(root).installed.items()}
    except UsageError:
        return {}

"""The steps that `add` and `remove` share: edit a list, lock it, and sync, or else change nothing."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from lora_env import finding_ids
from lora_env.environment.venvs import Venv
from lora_env.errors import LoraEnvError, Refusal, UsageError
from lora_env.files import display_path
from lora_env.findings import Finding, errors_in
from lora_env.input_options import InputOptions
from lora_env.lockfile.folder import DEFAULT_FOLDER, LockFolder
from lora_env.lockfile.model import Lock
from lora_env.machine.targets import ResolvedTarget
from lora_env.operations.changing import Change, changing
from lora_env.operations.steps.choosing import gpus_in_settings
from lora_env.operations.steps.locking import LockJob, SavedLock, save_lock
from lora_env.operations.steps.locks_in_use import find_locks, lock_in, new_target, selector_for, spec_of_venv
from lora_env.operations.steps.origin import origin_in
from lora_env.operations.steps.own_lock import OwnLock, Relocker, with_allowances
from lora_env.operations.steps.reading import InputReader
from lora_env.operations.sync import SyncListener, SyncOutcome, SyncRequest, sync_as_part_of, venv_to_change
from lora_env.operations.workspace import Workspace, WorkspaceOptions
from lora_env.own_folder import ADDITIONS
from lora_env.project.additions import has_additions
from lora_env.project.editing import ListEditor, PipListEditor, editors_of
from lora_env.project.settings import load_settings
from lora_env.resolve.root_requirements import quoted
from lora_env.resolve.stacks.refusals import Unsatisfied
from lora_env.target import TargetSpec
from lora_env.values import Struct, field, replace


class ListRequest(Struct, frozen=True, kw_only=True):
    """What to add or remove, in which list, and for which target and venv."""

    workspace: WorkspaceOptions
    packages: tuple[str, ...]
    target: TargetSpec = field(default_factory=TargetSpec)
    project: bool = False
    """Edit the maintainer's list and locks, and not the user's own."""
    sync: bool = True
    venv: Path | None = None
    upgrade: bool = False
    allowed: InputOptions = field(default_factory=InputOptions)
    import_check: bool = True
    import_test: bool = True


class ListOutcome(Struct, frozen=True, kw_only=True):
    """The lists that were edited, the locks that were written, and the sync if there was one."""

    edited: list[Path]
    saved: list[SavedLock]
    path: Path
    lock: Lock
    """The lock that now counts for the target."""
    previous: Lock | None
    synced: SyncOutcome | None = None
    findings: list[Finding] = field(default_factory=list)


class ListChange:
    """One `add` or `remove`, from before its list is edited until its venv is synced."""

    def __init__(self, workspace: Workspace, request: ListRequest, change: Change, listener: SyncListener):
        self.root = workspace.root
        self._workspace = workspace
        self._request = request
        self._change = change
        self._listener = listener
        self.venv: Venv = venv_to_change(workspace, request.venv)
        self._held = lock_in(self.venv)
        self._spec = spec_of_venv(workspace, request.target, self._held)
        if not (self._spec.gpus or self._spec.backend or self._spec.zluda):
            self._spec = replace(self._spec, gpus=gpus_in_settings(workspace))
        self._selector = selector_for(workspace, self._spec)
        if request.sync and self._selector.machine != workspace.machine:
            message = f"a venv for {self._selector.platform} cannot be made on this machine"
            raise UsageError(message, "Pass --no-sync to change only the list and the lock.")
        self._relocker = Relocker(
            workspace=workspace, listener=listener, upgrade=request.upgrade, import_check=request.import_check
        )
        self.before = self._own_lock(self._relocker)
        """The locks as they were before the edit."""

    def own_list(self) -> ListEditor:
        return PipListEditor(self.root / ADDITIONS, self.root)

    def projects_lists(self) -> list[ListEditor]:
        """Return an editor for each of the maintainer's lists, with the one that takes new lines first."""
        return editors_of(self.before.projects_inputs(), self._workspace.settings)

    def lock(
        self, editors: list[ListEditor], *, added: Collection[str] = (), removed: Collection[str] = ()
    ) -> ListOutcome:
        """Write the edited lists, and the locks that follow from them."""
        folder = LockFolder(self.root / DEFAULT_FOLDER)
        digests = dict(self._list_digests(folder))
        edited = [editor for editor in editors if editor.encoded() != editor.original]
        for editor in edited:
            self._change.write(editor.path, editor.encoded() or (b"" if self._request.project else None))
        self._workspace.settings = load_settings(self.root)  # Their `packages` may be the edited list.
        relocker = replace(self._relocker, named=frozenset(added))
        saved: list[SavedLock] = []
        if self._request.project:
            changed = {path for path, digest in self._list_digests(folder) if digest != digests.get(path)}
            saved += self._lock_project(relocker, folder, changed)

        own = replace(self._own_lock(relocker), removed=removed)
        project = own.locks.project
        if project and project.is_fresh and not has_additions(self.root):
            if own.locks.own:
                self._change.write(own.locks.own.path, None)
            path, lock = project.path, project.lock
        else:
            saved.append(own.make())
            path, lock = saved[-1].path, saved[-1].lock
        return ListOutcome(
            edited=[editor.path for editor in edited],
            saved=saved,
            path=path,
            lock=lock,
            previous=self.before.previous,
            findings=[*self._stale_locks(folder, digests)] if self._request.project else [],
        )

    def sync(self, outcome: ListOutcome, lock_without_it: Lock | None) -> ListOutcome:
        """Install the outcome's lock, unless the user does not want that."""
        request = self._request
        if not request.sync:
            return outcome
        self._change.lock_without_it = lock_without_it
        is_cpu = outcome.lock.target.backend == "cpu" and self._spec.backend == "cpu"
        synced = sync_as_part_of(
            self._change,
            SyncRequest(
                workspace=request.workspace,
                lockfile=outcome.path,
                gpus=("cpu",) if is_cpu else self._spec.gpus,
                venv=self.venv.path,
                import_check=request.import_check,
                import_test=request.import_test,
                repair=request.import_test and any(saved.path == outcome.path for saved in outcome.saved),
            ),
            self._listener,
        )
        if errors_in(synced.findings):
            raise Refusal(synced.findings)
        return replace(outcome, synced=synced, path=synced.match.path, lock=synced.match.lock)

    def _own_lock(self, relocker: Relocker) -> OwnLock:
        workspace, spec = self._workspace, self._spec
        locks = find_locks(workspace, self._selector, spec, self._held, self.venv.python_version)
        resolved = locks.resolved or new_target(
            workspace, spec, self.venv.python_version, is_for_here=self._request.sync
        )
        held = self._held if self._held and self._held.target.backend == resolved.target.backend else None
        return OwnLock(
            relocker=relocker, locks=locks, resolved=resolved, held=held, allowed=self._request.allowed
        )

    def _list_digests(self, folder: LockFolder) -> Iterator[tuple[Path, str]]:
        """Yield each of the project's locks with the digest that its lists have now."""
        for path, lock in folder.locks.items() if self._request.project else ():
            if inputs := origin_in(self.root, path, lock).trusted_inputs:
                yield path, inputs.digest

    def _lock_project(
        self, relocker: Relocker, folder: LockFolder, changed: set[Path]
    ) -> Iterator[SavedLock]:
        """Lock again the project's lock in use, and with no target named all others whose lists changed."""
        in_use = self.before.locks.project
        others = changed - {in_use and in_use.path} if self._request.target == TargetSpec() else set()
        locks = [*([in_use.lock] if in_use else []), *(folder.locks[path] for path in sorted(others))]
        if not (in_use or others):
            job = LockJob(self.before.resolved, self._own_lock(relocker).projects_inputs())
            yield save_lock(self._workspace, folder, job, relocker.resolve(job, *[self.before.previous] * 2))
        for lock in locks:
            resolved = ResolvedTarget(lock.target, "as in the lock", False, False, ())
            options = with_allowances(lock.inputs.options, self._request.allowed)
            job = LockJob(resolved, InputReader(self._workspace, resolved, self._listener).read(options))
            try:
                yield save_lock(self._workspace, folder, job, relocker.resolve(job, lock, lock))
            except LoraEnvError as error:
                if len(locks) > 1:
                    error.findings = tuple(
                        replace(f, message=f"{lock.target} ({lock.target.backend}): {f.message}")
                        for f in error.findings
                    )
                raise

    def _stale_locks(self, folder: LockFolder, digests: dict[Path, str]) -> Iterator[Finding]:
        for path, digest in self._list_digests(folder):
            if digests.get(path) != digest != folder.locks[path].inputs.digest:
                message = f"{display_path(path)} is for another target, and is now out of date"
                fix = "`lora-env lock --check` names the command that refreshes it."
                yield Finding(finding_ids.STALE_LOCK, "warning", (), message, fix)


def change_list(
    command: str, request: ListRequest, listener: SyncListener, run: Callable[[ListChange], ListOutcome]
) -> ListOutcome:
    """Call `run` as one change of the project. If it fails, every list and lock is put back."""
    workspace = Workspace(request.workspace)
    words = [command, *(["--project"] if request.project else []), *request.packages]
    try:
        with changing(workspace.root, words, listener, all_or_nothing=True) as change:
            workspace.change = change
            return run(ListChange(workspace, request, change, listener))
    except LoraEnvError as error:
        if isinstance(error, Unsatisfied):  # Its further advice is about options of `lock`.
            error.details = (*quoted(error.lines), *_advice(error, request))
        error.details += ("Nothing was changed.",)
        raise


def _advice(refused: Unsatisfied, request: ListRequest) -> Iterator[str]:
    if not request.project and any(line.specifier and not line.is_addition for line in refused.lines):
        yield "The project's own pins hold for what you add. `lora-env add --project` changes one of them."

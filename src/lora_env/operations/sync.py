"""The operation behind `lora-env sync`."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from lora_env import finding_ids
from lora_env.environment.venvs import Venv
from lora_env.errors import Refusal, UsageError
from lora_env.files import display_path
from lora_env.findings import Finding, errors_in
from lora_env.install.packages.wheel_folder import WheelFolder
from lora_env.install.plan import Plan
from lora_env.install.selection import LockMatch, Selector
from lora_env.install.sync_base import SyncBase, SyncResult
from lora_env.install.venv_sync import VenvSync
from lora_env.lockfile.format import read_lock
from lora_env.lockfile.model import LOCAL
from lora_env.machine.targets import named_gpus
from lora_env.operations.steps.choosing import ChoiceListener, ChosenLock, LockChooser, gpus_in_settings
from lora_env.operations.steps.origin import LockOrigin, find_origin, settings_paths
from lora_env.operations.workspace import Workspace, WorkspaceOptions
from lora_env.project.local import folder_paths
from lora_env.repair.system_sync import SystemSync, refuse_managed_python
from lora_env.values import Struct, asdict


class SyncRequest(Struct, frozen=True, kw_only=True):
    """Which lock to install, where, and how. Each field stands for the option of the same name."""

    workspace: WorkspaceOptions
    lockfile: Path | None = None
    gpus: tuple[str, ...] = ()
    venv: Path | None = None
    system: bool = False
    break_system_packages: bool = False
    wheels: Path | None = None
    locked: bool = False
    exact: bool = False
    reinstall: bool = False
    import_test: bool = True
    no_build: bool = False
    dry_run: bool = False


class SyncOutcome(Struct, frozen=True):
    """The lock, what was done to install it (or would be, in a dry run), and the findings about both."""

    match: LockMatch
    venv: Venv | None
    """The venv, or None for the running Python."""
    result: SyncResult
    findings: list[Finding]


class SyncListener(ChoiceListener):
    """A listener that follows a sync. `read_inputs` and `settled` give what a sync stamp needs."""

    def chose(self, match: LockMatch, venv: Venv | None) -> None:
        """Receive the lock and its destination, before the lock is accepted or refused."""

    def read_inputs(self, paths: list[Path]) -> None:
        """Receive the files and folders on which the sync rests, if they are all known."""

    def settled(self, venv: Venv, repeat: SyncOutcome) -> None:
        """Receive the outcome that the same request would have next time, if no input changes.

        No other sync can change the venv during this call.
        """


def sync(request: SyncRequest, listener: SyncListener) -> SyncOutcome:
    """Make a venv, or the running Python, hold the lock that fits this machine."""
    origin = find_origin(request.lockfile, read_lock(request.lockfile)) if request.lockfile else None
    workspace = Workspace(request.workspace, origin.root if origin else None)
    venv, wheels = _destination(request), _wheel_folder(request)

    chosen = _choose_lock(request, workspace, origin, venv, wheels, listener)
    match, origin = chosen.match, chosen.origin
    listener.chose(match, venv)
    if match.errors:
        advice = f"{display_path(match.path)} is not installed. `lora-env lock` makes one for this machine."
        raise Refusal(match.errors, [advice])
    stale = origin.findings(workspace.matrix, locked=request.locked)
    if errors_in(stale):
        raise Refusal(stale)
    if paths := _inputs_of_sync(request, workspace, chosen):
        listener.read_inputs(paths)

    common = SyncBase(
        lock_match=match,
        root=workspace.root,
        open_sources=partial(workspace.open_sources, origin.index_url, origin.logins),
        announce=listener.progress,
        wheels=wheels,
        offline=request.workspace.offline,
        reinstall=request.reinstall,
        import_test=request.import_test,
        may_build=not request.no_build,
    )
    if venv is None:
        system_sync = SystemSync(**asdict(common))
        result = system_sync.preview()[0] if request.dry_run else system_sync.run()
    else:

        def settled(standing: list[Finding]) -> None:
            findings = [*workspace.machine.findings, *match.findings, *standing, *stale]
            nothing_to_do = SyncResult(Plan(False, [], [], [], add_pip=False), False, [])
            listener.settled(venv, SyncOutcome(match, venv, nothing_to_do, findings))

        venv_sync = VenvSync(**asdict(common), venv=venv, exact=request.exact)
        result = venv_sync.preview()[0] if request.dry_run else venv_sync.run(settled=settled)
    return SyncOutcome(match, venv, result, [*match.findings, *result.findings, *stale])


def _destination(request: SyncRequest) -> Venv | None:
    """Return the venv to install into, or None for the running Python.

    The venv belongs to the working folder, even if the lock belongs to another project.
    """
    if request.system:
        if request.exact:
            raise UsageError("--exact does not go with --system, which removes nothing", "Drop one of them.")
        if not (request.break_system_packages or request.dry_run):
            refuse_managed_python()
        return None
    here = Workspace(request.workspace)
    venv = Venv((request.venv or here.root / here.settings.venv).resolve())
    venv.refuse_other_folder()
    if here.root.resolve().is_relative_to(venv.path):
        fix = "Leave it, or name another with --venv."
        raise UsageError(f"the working folder is inside the venv {venv.path}", fix)
    return venv


def _wheel_folder(request: SyncRequest) -> WheelFolder | None:
    if request.wheels and not request.wheels.is_dir():
        raise UsageError(f"{request.wheels} is not a folder", "Name one that `lora-env download` filled.")
    return WheelFolder(request.wheels) if request.wheels else None


def _choose_lock(
    request: SyncRequest,
    workspace: Workspace,
    named: LockOrigin | None,
    venv: Venv | None,
    wheels: WheelFolder | None,
    listener: SyncListener,
) -> ChosenLock:
    """Judge the lock that the user named against this machine, or else choose one."""
    gpu_names = request.gpus or (() if named else gpus_in_settings(workspace))
    gpus = named_gpus(gpu_names, workspace.matrix) if gpu_names else None
    selector = Selector(workspace.matrix, workspace.machine, gpus, workspace.settings.target)
    listener.notice(workspace.machine.findings)
    if named:
        paths_read = None if named.paths_read is None else (*named.paths_read, named.path)
        return ChosenLock(selector.fit(named.path, named.lock), named, paths_read)
    return LockChooser(
        workspace=workspace,
        selector=selector,
        listener=listener,
        gpu_names=gpu_names,
        venv=venv,
        wheels=wheels,
        may_lock=not (request.locked or wheels),
        no_build=request.no_build,
        dry_run=request.dry_run,
    ).choose()


def _inputs_of_sync(request: SyncRequest, workspace: Workspace, chosen: ChosenLock) -> list[Path] | None:
    """Return every file and folder outside the venv that decides what this sync does.

    The answer is None if something else decides too: a HIP SDK, or a tool that failed and may work later.
    """
    lock = chosen.match.lock
    detection_failed = any(f.id == finding_ids.DETECTION_FAILED for f in workspace.machine.findings)
    if chosen.paths_read is None or lock.zluda or detection_failed:
        return None
    paths = [*settings_paths(Path.cwd()), *chosen.paths_read]
    for package in lock.packages:
        if package.source == LOCAL:
            paths += folder_paths(workspace.root / package.path)
    for folder in workspace.matrix.folders:
        paths += [folder, *folder.glob("[!.]*"), *folder.glob("[!.]*/**/*")]
    return [*paths, request.wheels] if request.wheels else paths

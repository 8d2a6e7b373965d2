"""The operation behind `lora-env sync`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

from lora_env import finding_ids
from lora_env.environment.venvs import Venv
from lora_env.errors import Refusal, UsageError
from lora_env.files import display_path
from lora_env.findings import Finding, errors_in
from lora_env.install.destination.staging import recover
from lora_env.install.packages.wheel_folder import WheelFolder
from lora_env.install.plan import Plan
from lora_env.install.selection import LockMatch, Selector
from lora_env.install.sync_base import SyncBase, SyncResult, Unproven
from lora_env.install.venv_sync import VenvSync
from lora_env.lockfile.format import read_lock
from lora_env.lockfile.model import LOCAL
from lora_env.machine.targets import named_gpus
from lora_env.operations.changing import Change, changing
from lora_env.operations.steps.choosing import ChoiceListener, ChosenLock, LockChooser, gpus_in_settings
from lora_env.operations.steps.origin import LockOrigin, find_origin, settings_paths
from lora_env.operations.steps.own_choice import additions_left_out, choose_lock
from lora_env.operations.steps.proving import Trial, trainer_of
from lora_env.operations.workspace import Workspace, WorkspaceOptions
from lora_env.own_folder import ADDITIONS
from lora_env.project.local import folder_paths, source_paths
from lora_env.repair.system_sync import SystemSync, refuse_managed_python
from lora_env.values import Struct, asdict, replace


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
    import_check: bool = True
    repair: bool = False
    no_build: bool = False
    trust: tuple[str, ...] = ()
    protect: bool | None = None
    dry_run: bool = False


class SyncOutcome(Struct, frozen=True):
    """The lock, what was done to install it (or would be, in a dry run), and the findings about both."""

    match: LockMatch
    venv: Venv | None
    """The venv, or None for the running Python."""
    result: SyncResult
    findings: list[Finding]
    evidence: str
    """What this sync tried in order to see that the trainer starts, in words."""


class SyncListener(ChoiceListener):
    """A listener that follows a sync. `read_inputs` and `settled` give what a sync stamp needs."""

    def chose(self, match: LockMatch, venv: Venv | None) -> None:
        """Receive the lock and its destination, before the lock is accepted or refused."""

    def read_inputs(self, paths: list[Path]) -> None:
        """Receive the files and folders on which the sync rests, if they are all known."""

    def read_code(self, paths: list[Path]) -> None:
        """Receive the trainer's files on which the proof rests."""

    def settled(self, venv: Venv, repeat: SyncOutcome) -> None:
        """Receive the outcome that the same request would have next time, if no input changes.

        No other sync can change the venv during this call.
        """


def sync(request: SyncRequest, listener: SyncListener) -> SyncOutcome:
    """Make a venv, or the running Python, hold the lock that fits this machine."""
    if request.dry_run or request.system:
        return sync_as_part_of(None, request, listener)
    options = {"--exact": request.exact, "--reinstall": request.reinstall, "--repair": request.repair}
    words = ["sync", *filter(options.get, options), *map(display_path, filter(None, [request.lockfile]))]
    with changing(Path.cwd(), words, listener) as change:
        return sync_as_part_of(change, request, listener)


def sync_as_part_of(change: Change | None, request: SyncRequest, listener: SyncListener) -> SyncOutcome:
    """Sync, and record for `undo` what that changes."""
    _refuse_impossible_repair(request)
    origin = find_origin(request.lockfile, read_lock(request.lockfile)) if request.lockfile else None
    workspace = Workspace(request.workspace, origin.root if origin else None)
    workspace.change = change
    venv, wheels = _destination(request), _wheel_folder(request)

    gpu_names = request.gpus or (() if origin else gpus_in_settings(workspace))
    gpus = named_gpus(gpu_names, workspace.matrix) if gpu_names else None
    selector = Selector(workspace.matrix, workspace.machine, gpus, workspace.settings.target)
    chosen = _choose_lock(request, workspace, selector, gpu_names, origin, venv, wheels, listener)
    match, origin = chosen.match, chosen.origin
    listener.chose(match, venv)
    if match.errors:
        advice = f"{display_path(match.path)} is not installed. `lora-env lock` makes one for this machine."
        raise Refusal(match.errors, [advice])
    stale = origin.findings(workspace.matrix, locked=request.locked)
    if errors_in(stale):
        raise Refusal(stale)
    stale += additions_left_out(origin) if request.lockfile else []
    if paths := _inputs_of_sync(request, workspace, chosen):
        listener.read_inputs(paths)

    def settled(standing: list[Finding]) -> None:
        assert venv
        findings = [*workspace.machine.findings, *match.findings, *standing, *stale]
        nothing_to_do = SyncResult(Plan(False, [], [], [], add_pip=False), False, [])
        listener.read_code([workspace.root / file for file in venv.state().trainer_files])
        listener.settled(venv, _outcome(request, match, venv, nothing_to_do, findings))

    install = partial(install_lock, request, workspace, origin, venv, wheels, listener)
    trial = install(match, settled)
    if trial.failures:
        # It loads the resolver, which a sync that works does without.
        from lora_env.operations.steps.start_repair import StartRepair

        repair = StartRepair(
            workspace, origin, listener, selector.fit, install, import_check=request.import_check
        )
        if request.repair or chosen.is_new:
            trial = repair.run(trial, is_new=chosen.is_new)
        else:
            trial = repair.with_advice(trial, is_forbidden=bool(request.locked or wheels))
        if trial.match is not match:
            listener.chose(trial.match, venv)
            stale = []
    match, result = trial.match, trial.result
    if trial.refusal:
        raise Refusal(result.findings, trial.refusal.details)
    return _outcome(request, match, venv, result, [*match.findings, *result.findings, *stale])


def install_lock(
    request: SyncRequest,
    workspace: Workspace,
    origin: LockOrigin,
    venv: Venv | None,
    wheels: WheelFolder | None,
    listener: SyncListener,
    match: LockMatch,
    settled: Callable[[list[Finding]], None] = lambda findings: None,
) -> Trial:
    """Install one lock and prove it. A failed proof is returned, not raised, since it may be repaired."""
    common = SyncBase(
        lock_match=match,
        root=workspace.root,
        trainer=trainer_of(workspace, origin),
        open_sources=partial(workspace.open_sources, origin.index_url, origin.logins),
        announce=listener.progress,
        wheels=wheels,
        offline=request.workspace.offline,
        reinstall=request.reinstall and match.lock == origin.lock,
        import_test=request.import_test,
        may_build=not request.no_build,
        protect=workspace.settings.protect if request.protect is None and venv else request.protect,
    )
    try:
        if venv is None:
            system_sync = SystemSync(**asdict(common))
            return Trial(match, system_sync.preview()[0] if request.dry_run else system_sync.run())
        venv_sync = VenvSync(**asdict(common), venv=venv, exact=request.exact)
        if change := workspace.change:
            record = partial(change.will_sync, venv, match.path, match.lock)
            venv_sync = replace(venv_sync, before_change=record, must_start=change.entry.is_all_or_nothing)
        return Trial(match, venv_sync.preview()[0] if request.dry_run else venv_sync.run(settled=settled))
    except Unproven as refusal:
        return Trial(match, refusal.result, refusal)


def _outcome(
    request: SyncRequest, match: LockMatch, venv: Venv | None, result: SyncResult, findings: list[Finding]
) -> SyncOutcome:
    if result.proof:
        evidence = result.proof.evidence
    elif request.import_test and not (request.dry_run or result.changed):
        evidence = "nothing was tried again, since nothing has changed"
    else:
        evidence = "nothing was imported or started"
    return SyncOutcome(match, venv, result, findings, evidence)


def _refuse_impossible_repair(request: SyncRequest) -> None:
    obstacles = {
        "--locked, which keeps the lock as it is": request.locked,
        "--wheels, which installs only the files of the present lock": request.wheels,
        "--no-import-test, which skips the start that shows what to repair": not request.import_test,
    }
    if request.repair and (obstacle := next((text for text, given in obstacles.items() if given), None)):
        raise UsageError(f"--repair does not go with {obstacle}", "Drop one of them.")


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
    return venv_to_change(Workspace(request.workspace), request.venv)


def venv_to_change(here: Workspace, named: Path | None) -> Venv:
    """Return the named venv or else the project's, or raise UsageError if it cannot be changed."""
    venv = Venv((named or here.root / here.settings.venv).resolve())
    recover(venv)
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
    selector: Selector,
    gpu_names: tuple[str, ...],
    named: LockOrigin | None,
    venv: Venv | None,
    wheels: WheelFolder | None,
    listener: SyncListener,
) -> ChosenLock:
    """Judge the lock that the user named against this machine, or else choose one."""
    listener.notice(workspace.machine.findings)
    if named:
        paths_read = None if named.paths_read is None else (*named.paths_read, named.path)
        return ChosenLock(selector.fit(named.path, named.lock), named, paths_read)
    chooser = LockChooser(
        workspace=workspace,
        selector=selector,
        listener=listener,
        gpu_names=gpu_names,
        venv=venv,
        wheels=wheels,
        may_lock=not (request.locked or wheels),
        no_build=request.no_build,
        trust=request.trust,
        import_check=request.import_check,
        dry_run=request.dry_run,
    )
    return choose_lock(chooser)


def _inputs_of_sync(request: SyncRequest, workspace: Workspace, chosen: ChosenLock) -> list[Path] | None:
    """Return every file and folder outside the venv that decides what this sync does.

    The answer is None if something else decides too: a HIP SDK, or a tool that failed and may work later.
    """
    lock = chosen.match.lock
    detection_failed = any(f.id == finding_ids.DETECTION_FAILED for f in workspace.machine.findings)
    if chosen.paths_read is None or lock.zluda or detection_failed:
        return None
    paths = [*settings_paths(Path.cwd()), workspace.root / ADDITIONS, *chosen.paths_read]
    for package in lock.packages:
        if package.source == LOCAL:
            paths += folder_paths(workspace.root / package.path)
            paths += [] if package.editable else source_paths(workspace.root / package.path)
    for folder in workspace.matrix.folders:
        paths += [folder, *folder.glob("[!.]*"), *folder.glob("[!.]*/**/*")]
    return [*paths, request.wheels] if request.wheels else paths

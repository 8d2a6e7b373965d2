"""The operation behind `lora-env download`."""

from __future__ import annotations

from pathlib import Path

from lora_env import finding_ids
from lora_env.errors import Refusal, UsageError
from lora_env.files import display_path
from lora_env.findings import Finding, errors_in
from lora_env.install.destination.staging import one_at_a_time
from lora_env.install.export.download import Download
from lora_env.install.packages.wheel_folder import WheelFolder
from lora_env.install.selection import Selector
from lora_env.lockfile.folder import DEFAULT_FOLDER, LockFolder
from lora_env.lockfile.format import read_lock
from lora_env.lockfile.model import Lock
from lora_env.machine.targets import named_gpus
from lora_env.matrix.judge import Judge
from lora_env.operations.listener import Listener
from lora_env.operations.steps.origin import LockOrigin, find_origin
from lora_env.operations.workspace import Workspace, WorkspaceOptions
from lora_env.own_folder import OWN_LOCKS
from lora_env.project.additions import has_additions
from lora_env.values import Struct


class DownloadRequest(Struct, frozen=True, kw_only=True):
    """The folder to fill, and either the lock or the GPUs by which to choose one."""

    workspace: WorkspaceOptions
    output: Path
    lockfile: Path | None = None
    gpus: tuple[str, ...] = ()


class DownloadOutcome(Struct, frozen=True, kw_only=True):
    """What the folder now holds for the lock."""

    lockfile: Path
    lock: Lock
    files: list[Path]
    fetched: list[Path]
    """The files that were not in the folder before."""
    total_bytes: int
    findings: list[Finding]


class DownloadListener(Listener):
    """A listener that also learns which lock is downloaded."""

    def chose(self, path: Path, lock: Lock) -> None:
        """Receive the lock, before it is judged or anything is fetched."""


def download(request: DownloadRequest, listener: DownloadListener) -> DownloadOutcome:
    """Fill a folder with all that installing a lock needs, for a machine with no network."""
    if request.lockfile and request.gpus:
        raise UsageError("--gpu chooses a lock, and one is named", "Drop one of them.")
    if request.output.exists() and not request.output.is_dir():
        raise UsageError(f"{request.output} is a file, not a folder for wheels", "Name a folder.")

    if request.lockfile:
        origin = find_origin(request.lockfile, read_lock(request.lockfile))
    else:
        origin = _choose_lock(Workspace(request.workspace), request.gpus)
    workspace, lock = Workspace(request.workspace, origin.root), origin.lock
    listener.chose(origin.path, lock)
    if errors := errors_in(Judge(workspace.matrix, lock.target).findings(lock.builds, whole=True)):
        raise Refusal(errors, [f"{display_path(origin.path)} is not downloaded. Run `lora-env lock`."])

    with (
        one_at_a_time(request.output.resolve(), "download into", listener.progress),
        workspace.open_sources(origin.index_url, origin.logins) as sources,
    ):
        folder = WheelFolder(request.output)
        downloader = Download(lock, folder, workspace.root, workspace.matrix, sources, listener.progress)
        downloader.run()
    return DownloadOutcome(
        lockfile=origin.path,
        lock=lock,
        files=list(downloader.files),
        fetched=list(downloader.fetched),
        total_bytes=sum(file.stat().st_size for file in downloader.files),
        findings=[*downloader.findings, *origin.findings(workspace.matrix)],
    )


def _choose_lock(workspace: Workspace, gpus: tuple[str, ...]) -> LockOrigin:
    """Choose the project's only lock, whatever it is for, or else the one that `sync` would take here."""
    folder = LockFolder(workspace.root / OWN_LOCKS)
    if not (folder.locks and has_additions(workspace.root)):
        folder = LockFolder(workspace.root / DEFAULT_FOLDER)
    for error in folder.unreadable.values():
        raise error
    if len(folder.locks) == 1 and not gpus:
        return find_origin(*next(iter(folder.locks.items())))
    named = named_gpus(gpus, workspace.matrix) if gpus else None
    selector = Selector(workspace.matrix, workspace.machine, named, workspace.settings.target)
    matches = selector.candidates(folder.locks, "", lambda path, lock: find_origin(path, lock).is_fresh)
    if matches and not matches[0].errors:
        return find_origin(matches[0].path, matches[0].lock)
    message = "no lock of this project fits this machine"
    fix = "Name the lock to download, or run `lora-env lock` first."
    raise Refusal([Finding(finding_ids.NO_LOCK, "error", (), message, fix)])

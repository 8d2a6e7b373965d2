"""Choosing the lock that `sync` installs: the project's own, a shipped one, or one that is made now."""

from __future__ import annotations

from pathlib import Path

from lora_env import finding_ids
from lora_env.environment.venvs import Venv
from lora_env.errors import LoraEnvError, Refusal
from lora_env.files import shipped
from lora_env.findings import Finding
from lora_env.input_options import InputOptions
from lora_env.install.packages.wheel_folder import WheelFolder
from lora_env.install.selection import ONE_CARD, LockMatch, Selector
from lora_env.lockfile.folder import DEFAULT_FOLDER, LockFolder
from lora_env.lockfile.model import Lock
from lora_env.machine.host import host_python
from lora_env.machine.targets import NO_GPU
from lora_env.operations.listener import Listener
from lora_env.operations.steps.backends import job_for
from lora_env.operations.steps.locking import SavedLock, resolve_jobs, save_lock
from lora_env.operations.steps.origin import LockOrigin, origin_in, paths_behind
from lora_env.operations.steps.reading import InputReader
from lora_env.operations.steps.reuse import ReusedEnvironment
from lora_env.operations.steps.targets import target_to_lock
from lora_env.operations.workspace import Workspace
from lora_env.project.choices import offers_no_list
from lora_env.project.python_version import project_python
from lora_env.target import TargetSpec
from lora_env.values import Struct, replace


class ChoiceListener(Listener):
    """A listener that learns where the lock comes from, if the project had none that fits."""

    def using_default_preset(self) -> None:
        """Learn that the folder has no list or lock, so that a shipped lock is installed."""

    def locked(self, saved: SavedLock) -> None:
        """Receive the lock that was made for this machine."""


class ChosenLock(Struct, frozen=True):
    """The lock to install, judged against this machine and compared with its list."""

    match: LockMatch
    origin: LockOrigin
    paths_read: tuple[Path, ...] | None
    """The files and folders on which the choice rests, or None if the next sync must choose afresh."""
    is_new: bool = False
    """This sync has made the lock."""


def gpus_in_settings(workspace: Workspace) -> tuple[str, ...]:
    """Return the settings' GPUs if none is found here. A project that says `cpu` means it in any case."""
    spec = workspace.settings.target
    if NO_GPU in (spec.backend, *spec.gpus):
        return (NO_GPU,)
    return () if workspace.machine.usable else spec.gpus


class LockChooser(Struct, frozen=True, kw_only=True):
    """All that decides which lock a sync installs when the user names none."""

    workspace: Workspace
    selector: Selector
    listener: ChoiceListener
    gpu_names: tuple[str, ...]
    """The GPUs of the command line or the settings. If there are none, this machine's are used."""
    venv: Venv | None
    """The venv to install into, or None for the running Python."""
    wheels: WheelFolder | None
    may_lock: bool
    no_build: bool
    trust: tuple[str, ...] = ()
    import_check: bool
    dry_run: bool

    def choose(self) -> ChosenLock:
        """Return the project's lock that fits, else the shipped one that fits, else a new one."""
        workspace = self.workspace
        folder = LockFolder(workspace.root / DEFAULT_FOLDER)
        for path, error in folder.unreadable.items():
            if path.name.startswith(self.selector.platform):
                raise error
        origins: dict[Path, LockOrigin] = {}

        def origin_of(path: Path, lock: Lock) -> LockOrigin:
            if path not in origins:
                origins[path] = origin_in(workspace.root, path, lock)
            return origins[path]

        def chosen(match: LockMatch, *folders: Path) -> ChosenLock:
            origin, behind = origin_of(match.path, match.lock), paths_behind(list(origins.values()))
            locks = (*folders, *folder.locks, *folder.unreadable, match.path)
            return ChosenLock(match, origin, None if behind is None else (*behind, *locks))

        matches = self.selector.candidates(
            self._usable(folder),
            self._python or project_python(workspace.root),
            lambda path, lock: origin_of(path, lock).is_fresh,
        )
        if matches and not matches[0].errors:
            return chosen(self._with_python_warning(matches[0]), folder.path)

        # The -r files of an existing lock are the project's list. Packages typed on a command line are not.
        locked_options = [lock.inputs.options for lock in folder.locks.values()]
        options = next((one for one in locked_options if one.requirements or one.override), InputOptions())
        has_no_list = options == InputOptions() and offers_no_list(workspace.root, workspace.settings)
        if has_no_list and not folder.locks and (match := self._shipped_match()):
            self.listener.using_default_preset()
            return chosen(match, folder.path, match.path.parent, workspace.root / "requirements")

        if not self.may_lock or (has_no_list and any(options.packages for options in locked_options)):
            raise self._no_lock_fits(folder, matches)
        saved = self._lock_now(folder, options)
        match = self.selector.fit(saved.path, saved.lock)
        return ChosenLock(match, origin_in(workspace.root, saved.path, saved.lock), None, is_new=True)

    @property
    def _python(self) -> str:
        """The version of the Python that is installed into. It is empty if the venv does not exist yet."""
        return self.venv.python_version if self.venv else host_python()

    @property
    def _machine_in_words(self) -> str:
        gpus = self.selector.gpus
        return f"this machine ({gpus[0].name if gpus else 'no GPU'}, {self.selector.platform})"

    def _usable(self, folder: LockFolder) -> dict[Path, Lock]:
        """Return the locks that could be installed. If `--wheels` covers some of them, only those count."""
        locks = folder.locks
        if not self.venv:
            locks = {path: lock for path, lock in locks.items() if lock.target.python == self._python}
        return {
            path: lock for path, lock in locks.items() if self.wheels and self.wheels.covers(lock)
        } or locks

    def _with_python_warning(self, match: LockMatch) -> LockMatch:
        wanted, locked = self.selector.python, match.lock.target.python
        if not self.venv or wanted in ("", locked):
            return match
        message = f"the settings name Python {wanted}, but the lock that fits is for {locked}"
        warning = Finding(finding_ids.PYTHON_CHANGED, "warning", (), message, "Run `lora-env lock`.")
        return replace(match, findings=[*match.findings, warning])

    def _shipped_match(self) -> LockMatch | None:
        """Return the shipped lock of the default preset that fits. The running Python never gets one."""
        if not self.venv:
            return None
        matches = self.selector.candidates(LockFolder(shipped(DEFAULT_FOLDER)).locks, self._python)
        python = self.selector.python or ("" if self._python else project_python(self.workspace.root))
        if matches and not matches[0].errors and python in ("", matches[0].lock.target.python):
            return matches[0]
        return None

    def _no_lock_fits(self, folder: LockFolder, matches: list[LockMatch]) -> Refusal:
        """Return the refusal, with the reasons why the nearest lock does not fit."""
        nearest = matches[:1] or [self.selector.fit(*item) for item in list(folder.locks.items())[:1]]
        message, fix = f"no lock fits {self._machine_in_words}", "Run `lora-env lock` for it."
        reasons = [error for match in nearest for error in match.errors]
        return Refusal([*reasons, Finding(finding_ids.NO_LOCK, "error", (), message, fix)])

    def _lock_now(self, folder: LockFolder, options: InputOptions) -> SavedLock:
        """Lock the project's list for this machine. The running Python keeps its stack if it can."""
        workspace = self.workspace
        resolved = target_to_lock(workspace, self._target_spec())
        options = replace(
            options, no_build=options.no_build or self.no_build, trust=self.trust or options.trust
        )
        job = job_for(
            resolved,
            folder,
            workspace.matrix,
            lambda one: InputReader(workspace, one, self.listener).read(options),
        )
        message = f"no lock fits {self._machine_in_words}, so one is made from {job.inputs.description}"
        self.listener.notice([Finding(finding_ids.NO_LOCK, "note", (), message)])

        installed = None if self.venv else ReusedEnvironment().versions(resolved.target, workspace.matrix)
        (result,) = resolve_jobs(
            workspace, folder, [job], self.listener, installed=installed, import_check=self.import_check
        )
        if isinstance(result, LoraEnvError):
            if self.selector.named is None and len(self.selector.gpus) > 1:
                message = f"one lock was asked to serve the {resolved.target.gpu_names}"
                result.findings += (Finding(finding_ids.NO_LOCK, "note", (), message, ONE_CARD),)
            raise result
        saved = save_lock(workspace, folder, job, result, dry_run=self.dry_run)
        self.listener.locked(saved)
        return saved

    def _target_spec(self) -> TargetSpec:
        """Describe the target of a new lock. The settings' backend counts only for the settings' GPUs."""
        settings, selector = self.workspace.settings.target, self.selector
        machine = self.workspace.machine  # Its platform counts, even for a card that implies another.
        spec = TargetSpec(
            gpus=self.gpu_names,
            os=machine.os,
            arch=machine.arch,
            python=settings.python if self.venv else self._python,
        )
        if self.gpu_names in ((), settings.gpus):
            spec = spec.with_defaults(TargetSpec(backend=self._backend_in_settings(), zluda=settings.zluda))
        detected = {card.gpu for card in self.workspace.machine.gpus}
        if selector.driver and not detected.issuperset(selector.gpus):
            spec = replace(spec, driver=selector.driver)  # `--gpu sm_86` may stand for the card in here.
        return spec

    def _backend_in_settings(self) -> str:
        """Return the settings' backend, unless it is for another vendor's GPU."""
        name, gpus = self.workspace.settings.target.backend, self.selector.gpus
        vendor = self.workspace.matrix.catalog.backends[name].vendor if name else ""
        return "" if vendor and gpus and gpus[0].vendor != vendor else name

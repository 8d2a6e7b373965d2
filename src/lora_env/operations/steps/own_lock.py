"""Making the user's own lock: the project's lock, plus the packages that the user has added."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from lora_env import finding_ids
from lora_env.errors import LoraEnvError, Refusal, UsageError
from lora_env.files import display_path
from lora_env.findings import errors_in
from lora_env.input_options import InputOptions
from lora_env.lockfile.folder import DEFAULT_FOLDER, LockFolder
from lora_env.lockfile.graph import with_dependencies
from lora_env.lockfile.model import Lock
from lora_env.machine.targets import ResolvedTarget
from lora_env.matrix.judge import TORCH
from lora_env.operations.listener import Listener
from lora_env.operations.steps.least_change import with_least_change
from lora_env.operations.steps.locking import LockJob, SavedLock, resolve_jobs, save_lock
from lora_env.operations.steps.locks_in_use import LocksInUse
from lora_env.operations.steps.reading import InputReader
from lora_env.operations.workspace import Workspace
from lora_env.own_folder import OWN_LOCKS, make_own_folder
from lora_env.project.additions import with_additions
from lora_env.project.inputs import Inputs
from lora_env.resolve.additions import refuse_contradiction, refuse_unmet_addition
from lora_env.resolve.request import LockResult
from lora_env.values import Struct, field, replace


class Relocker(Struct, frozen=True, kw_only=True):
    """Locks one target again after its lists have changed, and moves as little as it can."""

    workspace: Workspace
    listener: Listener
    named: frozenset[str] = frozenset()
    """The packages that the user is adding or changing, which may move whatever else does."""
    upgrade: bool = False
    """The named packages are to get their newest versions."""
    import_check: bool = True

    def resolve(self, job: LockJob, start: Lock | None, staying: Lock | None) -> LockResult:
        """Return the job's lock. The versions of `start` are tried first, and those of `staying` are held."""
        folder = LockFolder(self.workspace.root / OWN_LOCKS)
        folder.locks, folder.unreadable = {}, {}
        if start:
            target = replace(job.resolved.as_written, zluda=start.target.zluda)
            folder.locks[Path()] = replace(start, target=target)

        def resolve(inputs: Inputs) -> LockResult | LoraEnvError:
            return resolve_jobs(
                self.workspace,
                folder,
                [replace(job, inputs=inputs)],
                self.listener,
                upgrade_packages=self.named if self.upgrade else frozenset(),
                allow_unlisted=bool(start and start.unlisted),
                import_check=self.import_check,
            )[0]

        # A change of the maintainer's uv.lock is meant to move packages, and so is an upgrade.
        if (
            staying
            and not self.upgrade
            and staying.inputs.maintainers_lock in ("", job.inputs.maintainers_digest)
        ):
            result: LockResult | LoraEnvError = with_least_change(
                resolve, job.inputs, staying, self.named, self.workspace.matrix
            )
        else:
            result = resolve(job.inputs)
        if isinstance(result, LoraEnvError):
            raise result
        if errors := errors_in(result.findings):
            raise Refusal(errors)
        return result


class OwnLock(Struct, frozen=True, kw_only=True):
    """All that the user's lock for one target is made from."""

    relocker: Relocker
    locks: LocksInUse
    resolved: ResolvedTarget
    held: Lock | None = None
    """The lock that the venv holds. It is the start if the project has no lock that fits."""
    allowed: InputOptions = field(default_factory=InputOptions)
    """What the user's command allows, beyond what the project's lock was made with."""
    removed: Collection[str] = ()
    """The additions that have just been removed. What they had moved goes back to the project's versions."""

    @property
    def previous(self) -> Lock | None:
        """The lock that counted until now."""
        origin = self.locks.own or self.locks.project
        return origin.lock if origin else self.held

    def projects_inputs(self) -> Inputs:
        """Read the project's own lists, without the additions."""
        project, options = self.locks.project, self._options()
        if project and (project.list_state == "absent" or (project.inputs and not project.trusted_inputs)):
            raise UsageError(
                f"the list that {display_path(project.path)} was made from is not here, so nothing can be "
                "added to it",
                "Run this in the folder that has the list, or make a new lock with `lora-env lock`.",
                id=finding_ids.LIST_ABSENT,
            )
        if project and project.is_fresh and project.inputs and options == project.lock.inputs.options:
            return project.inputs
        return InputReader(self.relocker.workspace, self.resolved, self.relocker.listener).read(options)

    def make(self, *, dry_run: bool = False) -> SavedLock:
        """Resolve the lock and write it."""
        workspace = self.relocker.workspace
        job = LockJob(self.resolved, with_additions(self.projects_inputs(), self.locks.follows))
        refuse_contradiction(job.inputs, self.resolved.target)
        result = self.relocker.resolve(job, *self._start())
        refuse_unmet_addition(job.inputs, result.lock)
        if not dry_run:
            make_own_folder(workspace.root)
        saved = save_lock(workspace, LockFolder(workspace.root / OWN_LOCKS), job, result, dry_run=dry_run)
        return replace(saved, previous=self.previous)

    def _options(self) -> InputOptions:
        """Return the options that name the project's lists, with all that the user has allowed."""
        locks, own = self.locks, self.locks.own.lock.inputs.options if self.locks.own else InputOptions()
        if locks.project or locks.own:
            options = locks.project.lock.inputs.options if locks.project else own
        else:
            others = LockFolder(self.relocker.workspace.root / DEFAULT_FOLDER).locks.values()
            known = [lock.inputs.options for lock in (*filter(None, [self.held]), *others)]
            usable = (one for one in known if not any("${" in text for text in one.packages))
            options = next((o for o in usable if o.requirements or o.override or o.packages), InputOptions())
        return with_allowances(with_allowances(options, replace(own, no_build=False)), self.allowed)

    def _start(self) -> tuple[Lock | None, Lock | None]:
        """Return the lock whose versions are tried first, and the one whose versions are to stay."""
        project, own = self.locks.project, self.locks.own
        is_users_change = bool(self.relocker.named or self.removed)
        if not (project and own):
            is_settled = is_users_change or (project and project.is_fresh)
            return self.previous, self.previous if is_settled else None
        theirs = {package.name: package for package in project.lock.packages}
        ours = {package.name: package for package in own.lock.packages}
        holds = tuple(dict.fromkeys((*own.lock.holds, *project.lock.holds)))
        if own.lock.inputs.follows != self.locks.follows:
            start = replace(project.lock, packages=tuple((ours | theirs).values()), holds=holds)
            return start, project.lock if project.is_fresh else None
        returning = with_dependencies(own.lock, self.removed) & theirs.keys() if project.is_fresh else set()
        start = replace(
            own.lock, packages=tuple((ours | {name: theirs[name] for name in returning}).values())
        )
        if returning and start.builds.get(TORCH) == project.lock.builds.get(TORCH):
            start = replace(start, stack=project.lock.stack)
        return start, start if is_users_change else None


def with_allowances(options: InputOptions, other: InputOptions) -> InputOptions:
    """Return the options together with what `other` allows."""
    return replace(
        options,
        allow_source_build=tuple(dict.fromkeys((*options.allow_source_build, *other.allow_source_build))),
        trust=tuple(dict.fromkeys((*options.trust, *other.trust))),
        no_build=options.no_build or other.no_build,
    )

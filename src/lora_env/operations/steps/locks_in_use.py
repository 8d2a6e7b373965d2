"""Finding the locks that count for one machine: the project's, and the user's own on top of it."""

from __future__ import annotations

import hashlib
from collections.abc import Callable

from lora_env.environment.venvs import Venv
from lora_env.errors import UsageError
from lora_env.install.selection import LockMatch, Selector
from lora_env.lockfile.folder import DEFAULT_FOLDER, LockFolder
from lora_env.lockfile.format import dumps, loads
from lora_env.lockfile.model import Lock
from lora_env.machine.targets import NO_GPU, ResolvedTarget, named_gpus
from lora_env.operations.steps.origin import LockOrigin, origin_in
from lora_env.operations.steps.targets import target_to_lock
from lora_env.operations.workspace import Workspace
from lora_env.own_folder import OWN_LOCKS
from lora_env.project.python_version import project_python
from lora_env.target import TargetSpec, normalise_arch
from lora_env.values import Struct, replace


class LocksInUse(Struct, frozen=True, kw_only=True):
    """The project's lock and the user's own lock that fit a machine. Either may be missing."""

    project: LockOrigin | None
    own: LockOrigin | None
    resolved: ResolvedTarget | None
    """The target for which those locks are made again. It is None if no lock fits."""

    @property
    def follows(self) -> str:
        """The digest of the project's lock, which the user's lock records."""
        return digest_of(self.project.lock) if self.project else ""

    @property
    def own_is_current(self) -> bool:
        """Whether the user's lock answers both lists, and starts from the project's lock as that is now."""
        return bool(self.own and self.own.is_fresh and self.own.lock.inputs.follows == self.follows)


def digest_of(lock: Lock) -> str:
    """Return a digest of a lock's contents, which git's change of line ends does not alter."""
    return hashlib.sha256(dumps(lock).encode()).hexdigest()


def lock_in(venv: Venv) -> Lock | None:
    """Return the lock that the last sync put into a venv, if the venv records it."""
    try:
        return loads(venv.state().lock, str(venv.path))
    except UsageError:
        return None


def selector_for(workspace: Workspace, spec: TargetSpec) -> Selector:
    """Return a selector for this machine, or for the other platform or GPUs that `spec` names."""
    machine, os = workspace.machine, spec.os or workspace.machine.os
    if os != machine.os or normalise_arch(os, spec.arch or machine.arch) != machine.arch:
        target = workspace.resolve_target(spec, gpu_optional=True).target
        machine = replace(machine, os=target.os, arch=target.arch, gpus=())
    names = (NO_GPU,) if spec.backend == NO_GPU else spec.gpus
    gpus = named_gpus(names, workspace.matrix) if names else None
    return Selector(workspace.matrix, machine, gpus, spec.with_defaults(workspace.settings.target))


def spec_of_venv(workspace: Workspace, given: TargetSpec, held: Lock | None) -> TargetSpec:
    """Fill in a target from the lock that the venv holds, so that a change stays with its kind of GPU."""
    if held is None or given.gpus or given.backend or given.zluda or given.os not in ("", held.target.os):
        return given
    target, table = held.target, workspace.matrix.gpus
    vendor = workspace.matrix.catalog.backends[target.backend].vendor
    if any(card.gpu.vendor == vendor for card in workspace.machine.usable):
        return replace(given, backend=target.backend)
    names = tuple(gpu.name if table.match(gpu.name) == gpu else gpu.arch for gpu in target.gpus)
    return replace(given, backend=target.backend, gpus=names)


def find_locks(
    workspace: Workspace, selector: Selector, given: TargetSpec, held: Lock | None, python: str
) -> LocksInUse:
    """Return the locks that fit. They must agree with `given`, and `python` is that of the venv.

    Of several that fit, the one that the venv holds comes first, or that the user's lock follows.
    """
    root = workspace.root
    projects, owns = LockFolder(root / DEFAULT_FOLDER), LockFolder(root / OWN_LOCKS)
    for path, error in (*projects.unreadable.items(), *owns.unreadable.items()):
        if path.name.startswith(selector.platform):
            raise error

    def best(folder: LockFolder, spec: TargetSpec, is_first: Callable[[Lock], bool]) -> LockMatch | None:
        locks = {path: lock for path, lock in folder.locks.items() if _agrees(lock, spec)}
        for group in ({path: lock for path, lock in locks.items() if is_first(lock)}, locks):
            matches = selector.candidates(
                group, python or project_python(root), lambda path, lock: origin_in(root, path, lock).is_fresh
            )
            if matches and not matches[0].errors:
                return matches[0]
        return None

    def is_held(lock: Lock) -> bool:
        return bool(held and lock.target.python == held.target.python and lock.packages == held.packages)

    own = best(owns, given, is_held)
    if own is None:
        project = best(projects, given, is_held)
    else:
        target, follows = own.lock.target, own.lock.inputs.follows
        same_kind = replace(given, backend=target.backend)
        project = best(projects, replace(same_kind, python=target.python), lambda k: digest_of(k) == follows)
        if project is None and follows:  # The maintainer has moved to another Python.
            project = best(projects, same_kind, is_held)
    match = project or own
    return LocksInUse(
        project=origin_in(root, project.path, project.lock) if project else None,
        own=origin_in(root, own.path, own.lock) if own else None,
        resolved=_target_of(match, own, selector, given) if match else None,
    )


def new_target(workspace: Workspace, given: TargetSpec, python: str, *, is_for_here: bool) -> ResolvedTarget:
    """Return the target to lock if no lock fits. `python` is that of the venv, which it keeps."""
    defaults, machine = workspace.settings.target, workspace.machine
    if is_for_here:
        if machine.usable and not given.gpus:  # The settings' GPUs count only where none is found.
            defaults = TargetSpec(python=defaults.python)
        defaults = replace(defaults, os=machine.os, arch=machine.arch)
    return target_to_lock(workspace, given.with_defaults(defaults).with_defaults(TargetSpec(python=python)))


def _agrees(lock: Lock, spec: TargetSpec) -> bool:
    target = lock.target
    return (
        spec.backend in ("", target.backend)
        and ".".join(spec.python.strip().split(".")[:2]) in ("", target.python)
        and spec.zluda.removeprefix("v") in ("", target.zluda)
    )


def _target_of(
    match: LockMatch, own: LockMatch | None, selector: Selector, given: TargetSpec
) -> ResolvedTarget:
    """Return a lock's target with the user's own GPUs and driver, for which an added package has to work."""
    here = (own or match).judge.target
    written = given.driver or (own or match).lock.target.driver
    target = replace(match.lock.target, gpus=here.gpus, driver=written or selector.driver)
    return ResolvedTarget(target, "as in the lock", False, bool(target.driver and not written), ())

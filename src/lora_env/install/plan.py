"""Compare a venv with a lock, and work out which packages to install and remove."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from pathlib import Path

from lora_env.environment.venvs import Installed, Venv
from lora_env.errors import UsageError
from lora_env.lockfile.model import LOCAL, Lock, LockedPackage
from lora_env.matrix.judge import TORCH
from lora_env.project.local import folder_digest, source_digest
from lora_env.values import Struct

PIP = "pip"
OURSELVES = "lora-env"


class Plan(Struct, frozen=True):
    """A plan lists the changes that make an environment match a lock."""

    fresh: bool
    """This is True if the venv is made anew, because it does not exist or has another Python."""
    install: list[LockedPackage]
    remove: list[Installed]
    by_hand: list[Installed]
    """The user added these packages, or packages that need them. They are not in the lock, but stay."""
    add_pip: bool

    @property
    def torch_extensions(self) -> list[LockedPackage]:
        """Return the packages to compile against torch, with those that the others need first."""
        built = [package for package in self.install if package.builds_with_torch]
        names = {package.name for package in built}
        return sorted(built, key=lambda package: -len(names.intersection(package.needed_by)))

    @property
    def changed_names(self) -> set[str]:
        """Return the names of the packages that are installed, replaced or removed."""
        return {package.name for package in self.install} | {package.name for package in self.remove}

    @property
    def is_empty(self) -> bool:
        return not (self.fresh or self.install or self.remove or self.add_pip)


def origin_of(package: LockedPackage, lock: Lock, root: Path) -> str:
    """Return a string that identifies the exact file, commit or folder that a package is installed from.

    uv cannot tell two builds of the same name and version apart, so the venv's state file records this
    string. For an extension of torch it also covers the torch build and the GPUs. Changing its form would
    make existing venvs install their packages again.
    """
    if package.source == LOCAL:
        folder = local_folder(package, root)
        origin = f"{folder} {package.editable} {folder_digest(folder)}"
        origin += "" if package.editable else f" {source_digest(folder)}"
    else:
        origin = package.files[0].sha256 if package.files else f"{package.commit} {package.path}"
    torch = next((p for p in lock.packages if p.name == TORCH != package.name), None)
    if torch and package.builds_with_torch:
        return f"{origin} {origin_of(torch, lock, root)} {sorted(gpu.arch for gpu in lock.target.gpus)}"
    return origin


def local_folder(package: LockedPackage, root: Path) -> Path:
    """Return the folder of a local project in the lock, or raise an error if that folder is missing."""
    folder = (root / package.path).resolve()
    if not folder.is_dir():
        fix = "Run the command in the project's folder."
        raise UsageError(f"the lock installs {package.name} from {folder}, which does not exist", fix)
    return folder


def make_plan(lock: Lock, venv: Venv, root: Path, *, exact: bool, reinstall: bool) -> Plan:
    """Return the changes that the venv needs in order to match the lock.

    A locked package is installed unless the last sync put the same build there and its files are still in
    place. An unlocked package is removed if a sync installed it, and kept if the user added it, except with
    `exact`. Even then lora-env stays in the venv from which it is running, if it can.
    """
    fresh = not venv.runs(lock.target.python)
    installed, recorded = venv.installed(), venv.state().packages
    locked = {package.name: package for package in lock.packages}
    unlocked = {name: dist for name, dist in installed.items() if name not in locked and name != PIP}
    added = set() if exact else {name for name in unlocked if name not in recorded}
    ours = unlocked.get(OURSELVES) if Path(sys.prefix).resolve() == venv.path.resolve() else None
    if ours and (ours.is_from_an_index or not fresh):
        added.add(OURSELVES)
    kept = _with_dependencies(added, unlocked, lock)
    remove = [dist for name, dist in unlocked.items() if name not in kept]

    if fresh and (not_reinstallable := sorted(name for name in kept if not unlocked[name].is_from_an_index)):
        raise UsageError(
            f"{venv.path} must be made anew for Python {lock.target.python}, and would lose what you added "
            f"from a folder or URL: {', '.join(not_reinstallable)}",
            "Pass --exact and add it again afterwards, or name another folder with --venv.",
        )

    origins = {name: origin_of(package, lock, root) for name, package in locked.items()}
    changed = {
        name
        for name in locked
        if fresh
        or reinstall
        or name not in installed
        or recorded.get(name) != [origins[name], installed[name].record_signature]
        or installed[name].has_lost_a_module
    }
    if not fresh:
        # Two packages may share files, as NVIDIA's cu12 and cu13 libraries do. Uninstalling either deletes
        # those files, so the other must be installed again.
        outgoing = [*remove, *(installed[name] for name in changed if name in installed)]
        deleted_files = {
            file for dist in outgoing for file in dist.files() if not file.endswith("__init__.py")
        }
        changed |= {
            name
            for name in locked.keys() - changed
            if deleted_files and deleted_files & installed[name].files()
        }
    return Plan(
        fresh=fresh,
        install=[package for package in lock.packages if package.name in changed],
        remove=remove,
        by_hand=[dist for name, dist in unlocked.items() if name in kept],
        add_pip=PIP not in locked and (fresh or PIP not in installed),
    )


def _with_dependencies(names: set[str], installed: Mapping[str, Installed], lock: Lock) -> set[str]:
    """Return the names together with all that they need, directly or not, among the installed packages."""
    queue = sorted(names)
    for name in queue:
        queue += sorted(
            ({requirement.name for requirement in installed[name].requires(lock.target)} & installed.keys())
            - set(queue)
        )
    return set(queue)

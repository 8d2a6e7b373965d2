"""What must change for a venv to hold a lock."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from lora_env.environment.venvs import Installed, Venv
from lora_env.errors import UsageError
from lora_env.lockfile.model import LOCAL, Lock, LockedPackage
from lora_env.matrix.judge import TORCH
from lora_env.project.local import folder_digest
from lora_env.values import Struct

PIP = "pip"


class Plan(Struct, frozen=True):
    fresh: bool
    """The venv is made anew, as there is none or it has another Python."""
    install: list[LockedPackage]
    remove: list[Installed]
    by_hand: list[Installed]
    """What the user added, and what that needs. It stays."""
    add_pip: bool

    @property
    def built_with_torch(self) -> list[LockedPackage]:
        """One that another of them needs comes first."""
        built = [package for package in self.install if package.builds_with_torch]
        names = {package.name for package in built}
        return sorted(built, key=lambda package: -len(names.intersection(package.needed_by)))

    @property
    def is_empty(self) -> bool:
        return not (self.fresh or self.install or self.remove or self.add_pip)


def origin_of(package: LockedPackage, lock: Lock, root: Path) -> str:
    """What tells this build from another of the same name and version, which uv would not."""
    if package.source == LOCAL:
        folder = local_folder(package, root)
        origin = f"{folder} {package.editable} {folder_digest(folder)}"
    else:
        origin = package.files[0].sha256 if package.files else f"{package.commit} {package.path}"
    torch = next((p for p in lock.packages if p.name == TORCH != package.name), None)
    if torch and package.builds_with_torch:
        return f"{origin} {origin_of(torch, lock, root)} {sorted(gpu.arch for gpu in lock.target.gpus)}"
    return origin


def local_folder(package: LockedPackage, root: Path) -> Path:
    folder = (root / package.path).resolve()
    if not folder.is_dir():
        fix = "Run the command in the project's folder."
        raise UsageError(f"the lock installs {package.name} from {folder}, which does not exist", fix)
    return folder


def make_plan(lock: Lock, venv: Venv, root: Path, *, exact: bool, reinstall: bool) -> Plan:
    fresh = not venv.runs(lock.target.python)
    installed, synced = venv.installed(), venv.state().packages
    locked = {package.name: package for package in lock.packages}
    others = {name: found for name, found in installed.items() if name not in locked and name != PIP}
    staying = (
        set() if exact else _with_dependencies({name for name in others if name not in synced}, others, lock)
    )
    remove = [found for name, found in others.items() if name not in staying]

    if fresh and (stranded := sorted(name for name in staying if not others[name].is_from_an_index)):
        raise UsageError(
            f"{venv.path} must be made anew for Python {lock.target.python}, and would lose what you added "
            f"from a folder or URL: {', '.join(stranded)}",
            "Pass --exact and add it again afterwards, or name another folder with --venv.",
        )

    origins = {name: origin_of(package, lock, root) for name, package in locked.items()}
    changed = {
        name
        for name in locked
        if fresh
        or reinstall
        or name not in installed
        or synced.get(name) != [origins[name], installed[name].record_signature]
        or installed[name].has_lost_a_module
    }
    if not fresh:
        # Uninstalling takes away files that two packages share, as NVIDIA's cu12 and cu13 ones do.
        going = [*remove, *(installed[name] for name in changed if name in installed)]
        lost = {file for found in going for file in found.files() if not file.endswith("__init__.py")}
        changed |= {name for name in locked.keys() - changed if lost and lost & installed[name].files()}
    return Plan(
        fresh=fresh,
        install=[package for package in lock.packages if package.name in changed],
        remove=remove,
        by_hand=[found for name, found in others.items() if name in staying],
        add_pip=PIP not in locked and (fresh or PIP not in installed),
    )


def _with_dependencies(names: set[str], pool: Mapping[str, Installed], lock: Lock) -> set[str]:
    queue = sorted(names)
    for name in queue:
        queue += sorted(
            ({needed.name for needed in pool[name].requires(lock.target)} & pool.keys()) - set(queue)
        )
    return set(queue)

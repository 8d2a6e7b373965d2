"""New versions for the preinstalled packages that a lock would break, with the lock left as it is."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from lora_env.errors import Refusal
from lora_env.install.packages.installer import is_wheel
from lora_env.lockfile.model import Lock, LockedPackage
from lora_env.matrix.flavours import public
from lora_env.matrix.judge import TORCH
from lora_env.project.inputs import InputOptions, gather
from lora_env.project.settings import Settings
from lora_env.repair.preinstalled import Preinstalled
from lora_env.resolve.locker import Locker, TargetRequest
from lora_env.values import Struct, replace

if TYPE_CHECKING:
    from lora_env.index.sources import Sources


class CompanionUpgrader(Struct):
    have: Preinstalled
    open_sources: Callable[[], Sources]
    announce: Callable[[str], None]

    def moves(self, broken: Iterable[str]) -> list[LockedPackage]:
        """Only for packages that the matrix knows. One that has no fitting release stays behind."""
        matrix = self.have.fit.judge.matrix
        known = [name for name in broken if name in matrix.catalog.packages or name in matrix.rules]
        if not known:
            return []
        roots: list[str] = []
        moved: list[LockedPackage] = []
        with Locker(matrix, self.open_sources, self.announce) as locker:
            for name in known:
                trial = [*roots, *self._with_host(name)]
                solutions = (self._solve(locker, trial, gently=gently) for gently in (True, False))
                if (solution := next((one for one in solutions if one is not None), None)) is not None:
                    roots, moved = trial, solution
        return moved

    def _with_host(self, name: str) -> list[str]:
        """A plugin moves only together with the package that loads it."""
        catalog, installed = self.have.fit.judge.matrix.catalog, self.have.environment.installed
        column = catalog.package(name).column
        hosts = [
            h for h in catalog.plugin_hosts if h in installed and catalog.package(h).plugin_column == column
        ]
        return hosts or [name]

    def _bound_to(self, roots: list[str]) -> set[str]:
        """The roots, and what they hold below some version."""
        installed, names = self.have.environment.installed, list(roots)
        for name in names:
            for needed in installed[name].requires(self.have.fit.judge.target, any_extra=True):
                is_capped = any(bound.operator in ("==", "<=", "<", "~=") for bound in needed.specifier)
                if is_capped and needed.name in installed and needed.name not in names:
                    names.append(needed.name)
        return set(names)

    def _solve(self, locker: Locker, roots: list[str], *, gently: bool) -> list[LockedPackage] | None:
        """`gently` also holds every other installed package where it is."""
        lock, versions = self.have.fit.lock, self.have.inventory.versions
        torch = [f"{TORCH}=={lock.builds[TORCH]}"] if TORCH in lock.builds else []
        free = self._bound_to(roots)
        pins = {**{name: v for name, v in versions.items() if gently and name not in free}, **lock.builds}
        with tempfile.TemporaryDirectory() as scratch:
            held = Path(scratch, "installed.txt")
            held.write_text(
                "".join(f"{name}=={public(version)}\n" for name, version in pins.items()), "utf-8"
            )
            inputs = gather(
                Path(scratch),
                InputOptions(packages=(*torch, *roots), constraints=(held.name,), no_build=True),
                Settings(),
            )
        target = replace(self.have.fit.judge.target, zluda=None)
        try:
            wider = locker.lock(
                TargetRequest(inputs=inputs, target=target, existing=lambda target: lock)
            ).lock
        except Refusal:
            return None
        moved = [p for p in wider.packages if p.name not in lock.builds and not self.have.holds(p)]
        return moved if _same_torch(wider, lock) and all(map(is_wheel, moved)) else None


def _same_torch(wider: Lock, lock: Lock) -> bool:
    return TORCH not in lock.builds or wider.stack == lock.stack

"""Find new versions for the preinstalled packages that a lock would break, without changing the lock."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from lora_env.errors import Refusal
from lora_env.index.sources import Sources
from lora_env.input_options import InputOptions
from lora_env.install.packages.kinds import is_wheel
from lora_env.lockfile.model import Lock, LockedPackage
from lora_env.matrix.flavours import public
from lora_env.matrix.judge import TORCH
from lora_env.project.choices import gather
from lora_env.project.settings import Settings
from lora_env.repair.preinstalled import Preinstalled
from lora_env.resolve.locker import Locker
from lora_env.resolve.request import TargetRequest
from lora_env.values import Struct, replace


class CompanionUpgrader(Struct):
    """The upgrader finds releases of packages such as torchaudio that work with the locked torch.

    Such a release may also be older than the installed one.
    """

    preinstalled: Preinstalled
    open_sources: Callable[[], Sources]
    announce: Callable[[str], None]

    def upgrades_for(self, broken: Iterable[str]) -> list[LockedPackage]:
        """Return the packages to install so that as many as possible of the broken ones work again.

        Only packages that the matrix knows are tried. A package with no suitable release is left as it is.
        """
        matrix = self.preinstalled.match.judge.matrix
        known = [
            name
            for name in broken
            if name in {*matrix.catalog.packages, *matrix.rules, *matrix.extension_names}
        ]
        if not known:
            return []
        roots: list[str] = []
        upgrades: list[LockedPackage] = []
        with Locker(matrix, self.open_sources, self.announce) as locker:
            for name in known:
                more_roots = [*roots, *self._hosts_or_self(name)]
                solution = self._solve(locker, more_roots, hold_others=True)
                if solution is None:
                    solution = self._solve(locker, more_roots, hold_others=False)
                if solution is not None:
                    roots, upgrades = more_roots, solution
        return upgrades

    def _hosts_or_self(self, name: str) -> list[str]:
        """Return the installed packages that load this plugin, or else the package itself.

        A plugin's version can change only together with that of its host, as jax's CUDA plugin does with
        jax.
        """
        catalog, installed = (
            self.preinstalled.match.judge.matrix.catalog,
            self.preinstalled.environment.installed,
        )
        column = catalog.package(name).column
        hosts = [
            host
            for host in catalog.plugin_hosts
            if host in installed and catalog.package(host).plugin_column == column
        ]
        return hosts or [name]

    def _with_capped_dependencies(self, roots: list[str]) -> set[str]:
        """Return the roots and the installed dependencies on which they put an upper bound, at any depth."""
        installed, names = self.preinstalled.environment.installed, list(roots)
        for name in names:
            for requirement in installed[name].requires(self.preinstalled.match.judge.target, any_extra=True):
                is_capped = any(bound.operator in ("==", "<=", "<", "~=") for bound in requirement.specifier)
                if is_capped and requirement.name in installed and requirement.name not in names:
                    names.append(requirement.name)
        return set(names)

    def _solve(self, locker: Locker, roots: list[str], *, hold_others: bool) -> list[LockedPackage] | None:
        """Return the wheels that the roots need beside the lock's own versions, or None if there are none.

        With `hold_others`, every unrelated installed package must also keep its version.
        """
        lock, versions = self.preinstalled.match.lock, self.preinstalled.inventory.versions
        torch = [f"{TORCH}=={lock.builds[TORCH]}"] if TORCH in lock.builds else []
        unpinned = self._with_capped_dependencies(roots)
        pins = {
            **{name: version for name, version in versions.items() if hold_others and name not in unpinned},
            **lock.builds,
        }
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            constraints_file = Path(scratch, "installed.txt")
            demands = (demand.requirement for demand in self.preinstalled.demands_of_the_lock())
            lines = [f"{name}=={public(version)}" for name, version in pins.items()]
            lines += [str(requirement) for requirement in demands if requirement.name in roots]
            constraints_file.write_text("\n".join(lines), "utf-8")
            inputs = gather(
                Path(scratch),
                InputOptions(packages=(*torch, *roots), constraints=(constraints_file.name,), no_build=True),
                Settings(),
            )
        target = replace(self.preinstalled.match.judge.target, zluda=None)
        try:
            extended_lock = locker.lock(
                TargetRequest(inputs=inputs, target=target, existing=lambda target: lock)
            ).lock
        except Refusal:
            return None
        upgrades = [
            p for p in extended_lock.packages if p.name not in lock.builds and not self.preinstalled.holds(p)
        ]
        return upgrades if _same_torch(extended_lock, lock) and all(map(is_wheel, upgrades)) else None


def _same_torch(extended_lock: Lock, lock: Lock) -> bool:
    return TORCH not in lock.builds or extended_lock.stack == lock.stack

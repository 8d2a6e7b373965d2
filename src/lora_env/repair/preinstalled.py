"""A lock laid over a Python that already has packages: what can stay, and what would break."""

from __future__ import annotations

import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from lora_env import finding_ids
from lora_env.environment.environments import Environment
from lora_env.environment.installed import read_environment
from lora_env.environment.inventory import Inventory
from lora_env.environment.venvs import State
from lora_env.findings import Finding, errors_in
from lora_env.install.plan import origin_of
from lora_env.install.selection import LockMatch
from lora_env.lockfile.model import LockedPackage
from lora_env.matrix.flavours import flavour_in, is_foreign, labelled, public
from lora_env.matrix.judge import TORCH, Judge
from lora_env.values import Struct, replace


def running_environment() -> Environment:
    """Its first site is the one that pip installs into."""
    own = Path(sysconfig.get_path("purelib"))
    others = [*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]
    sites = {Path(folder).resolve(): None for folder in others if Path(folder).is_dir()}
    return Environment(Path(sys.prefix).resolve(), tuple({own.resolve(): None, **sites}))


class Preinstalled(Struct, dict=True):
    environment: Environment
    fit: LockMatch
    root: Path

    @cached_property
    def inventory(self) -> Inventory:
        return read_environment(self.environment, self.fit.judge.target, self.fit.judge.matrix)

    @cached_property
    def state(self) -> State:
        return State.read(self.environment.sites[0])

    def holds(self, package: LockedPackage) -> bool:
        """What another tool installed has no hash to compare, so its version and real build decide."""
        found = self.environment.installed.get(package.name)
        if found is None or found.has_lost_a_module:
            return False
        origin, stamp = self.state.packages.get(package.name, ("", None))
        if stamp == found.record_signature:
            return origin == origin_of(package, self.fit.lock, self.root)
        if package.builds_with_torch or not package.files or package.source.startswith("url:"):
            return False
        have = self.inventory.versions[package.name]
        wanted = labelled(package.build, self.fit.judge.flavour(package.name, package.build))
        if is_foreign(have) or is_foreign(wanted):
            return have == wanted
        flavours = {flavour_in(have.local), flavour_in(wanted.local)} - {None}
        return public(have) == public(wanted) and len(flavours) < 2

    def lacking(self, *, reinstall: bool) -> list[LockedPackage]:
        packages, catalog = self.fit.lock.packages, self.fit.judge.matrix.catalog
        names = {package.name for package in packages if reinstall or not self.holds(package)}
        if TORCH in names:
            names |= {package.name for package in packages if catalog.package(package.name).reader}
        return [package for package in packages if package.name in names]

    def broken_by(self, new: Mapping[str, Version]) -> dict[str, Finding]:
        """For each package outside the lock that these versions would break, the reason."""
        before, judge, broken = self.inventory.versions, self.fit.judge, {}
        others = before.keys() - self.fit.lock.builds.keys() - new.keys()
        seen = {name: build for name, build in self.inventory.builds.items() if name not in new}
        old = errors_in(
            Judge(judge.matrix, judge.target, installed_builds=self.inventory.builds).findings(before)
        )
        for error in errors_in(
            Judge(judge.matrix, judge.target, installed_builds=seen).findings({**before, **new})
        ):
            name = next((name for name in error.packages if name in others), None)
            if name and error not in old:
                broken[name] = replace(error, severity="warning")
        for name in sorted(others - broken.keys()):
            if unmet := next(self._unmet(name, new), None):
                broken[name] = unmet
        return broken

    def _unmet(self, name: str, new: Mapping[str, Version]) -> Iterator[Finding]:
        found, before, judge = self.environment.installed[name], self.inventory.versions, self.fit.judge
        # jax's plugin names the CUDA libraries that it was built for only in an extra.
        is_plugin = bool(judge.matrix.catalog.package(name).column)
        for needed in found.requires(judge.target, any_extra=is_plugin):
            if needed.name in new and needed.name in before:
                had, has = (
                    needed.specifier.contains(v[needed.name], prereleases=True) for v in (before, new)
                )
                if had and not has:
                    message = f"it needs {needed.name}{needed.specifier}, not {new[needed.name]}"
                    yield Finding(finding_ids.LIBRARY_MISMATCH, "warning", (name, needed.name), message)

    def shadowed(self) -> Iterator[Finding]:
        """A copy in the user's own site-packages comes before the one that `sync` installs."""
        user = Path(site.getusersitepackages()).resolve()
        for found in self.environment.all_installed:
            wanted = self.fit.lock.builds.get(found.name)
            if found.info.parent == user and wanted and public(found.version) != public(wanted):
                message = f"{found.name} {found.version} in {user} hides the locked {wanted}"
                fix = f"Run `pip uninstall {found.name}` once."
                yield Finding(finding_ids.DUPLICATE_INSTALL, "warning", (found.name,), message, fix)

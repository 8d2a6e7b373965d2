"""Compare a lock with a Python that already has packages: which can stay, and which would break."""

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
from lora_env.matrix.constraints import MatrixConstraint
from lora_env.matrix.flavours import flavour_in, is_foreign, labelled, public
from lora_env.matrix.judge import TORCH, Judge
from lora_env.values import Struct, replace


def running_environment() -> Environment:
    """Return the environment of the running Python. Its first site is the one that pip installs into."""
    main_site = Path(sysconfig.get_path("purelib"))
    other_sites = [*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]
    sites = {Path(folder).resolve(): None for folder in other_sites if Path(folder).is_dir()}
    return Environment(Path(sys.prefix).resolve(), tuple({main_site.resolve(): None, **sites}))


class Preinstalled(Struct, dict=True):
    """This class compares the packages that an environment already has with those of a lock."""

    environment: Environment
    match: LockMatch
    root: Path

    @cached_property
    def inventory(self) -> Inventory:
        return read_environment(self.environment, self.match.judge.target, self.match.judge.matrix)

    @cached_property
    def state(self) -> State:
        return State.read(self.environment.sites[0])

    def holds(self, package: LockedPackage) -> bool:
        """Return whether the locked package is already installed.

        If a sync installed it, the recorded origin decides. A package that another tool installed has no
        hash to compare, so its version and the flavour of its files decide.
        """
        installed = self.environment.installed.get(package.name)
        if installed is None or installed.has_lost_a_module:
            return False
        origin, signature = self.state.packages.get(package.name, ("", None))
        if signature == installed.record_signature:
            return origin == origin_of(package, self.match.lock, self.root)
        if package.builds_with_torch or not package.files or package.source.startswith("url:"):
            return False
        installed_version = self.inventory.versions[package.name]
        locked_version = labelled(package.build, self.match.judge.flavour(package.name, package.build))
        if is_foreign(installed_version) or is_foreign(locked_version):
            return installed_version == locked_version
        flavours = {flavour_in(installed_version.local), flavour_in(locked_version.local)} - {None}
        return public(installed_version) == public(locked_version) and len(flavours) < 2

    def packages_to_install(self, *, reinstall: bool) -> list[LockedPackage]:
        """Return the locked packages that are missing or differ.

        If torch is among them, so are the locked packages whose binaries may depend on torch's build.
        """
        packages, catalog = self.match.lock.packages, self.match.judge.matrix.catalog
        names = {package.name for package in packages if reinstall or not self.holds(package)}
        if TORCH in names:
            names |= {package.name for package in packages if catalog.package(package.name).reader}
        return [package for package in packages if package.name in names]

    def broken_by(self, new: Mapping[str, Version]) -> dict[str, Finding]:
        """Map each unlocked package that the `new` versions would break to a warning that says why."""
        if not new:
            return {}
        before, judge, broken = self.inventory.versions, self.match.judge, {}
        unlocked = before.keys() - self.match.lock.builds.keys() - new.keys()
        kept_builds = {name: build for name, build in self.inventory.builds.items() if name not in new}
        judge_before = Judge(judge.matrix, judge.target, installed_builds=self.inventory.builds)
        judge_after = Judge(judge.matrix, judge.target, installed_builds=kept_builds)
        existing_errors = errors_in(judge_before.findings(before))
        for error in errors_in(judge_after.findings({**before, **new})):
            name = next((name for name in error.packages if name in unlocked), None)
            if name and error not in existing_errors and name not in self.breaking_the_lock(new):
                broken[name] = replace(error, severity="warning")
        for name in sorted(unlocked - broken.keys()):
            if unmet := next(self._newly_unmet_requirements(name, new), None):
                broken[name] = unmet
        return broken

    def demands_of_the_lock(self) -> Iterator[MatrixConstraint]:
        """Yield the bounds that the matrix's rules put on unlocked packages for a locked library's sake."""
        builds = self.match.lock.builds
        for name in sorted(builds.keys() - {TORCH}):
            for demand in self.match.judge.demands(name, builds[name], builds.get(TORCH)):
                is_due = (
                    not demand.beside or demand.beside in builds or demand.beside in self.inventory.versions
                )
                if is_due and not (demand.is_pin or demand.requirement.name in builds):
                    yield demand

    def breaking_the_lock(self, new: Mapping[str, Version]) -> dict[str, Finding]:
        """Map each unlocked package that stops a locked one from working to the error that says how."""
        versions, errors = {**self.inventory.versions, **new}, {}
        for demand in self.demands_of_the_lock():
            name = demand.requirement.name
            if name in versions and (error := demand.judge(versions[name])) and error.severity == "error":
                errors[name] = replace(
                    error, fix=f"Add {demand.requirement} to the list, or uninstall {name}."
                )
        return errors

    def _newly_unmet_requirements(self, name: str, new: Mapping[str, Version]) -> Iterator[Finding]:
        """Yield a warning for each requirement of the package that is met until `new` is installed."""
        installed, before, judge = self.environment.installed[name], self.inventory.versions, self.match.judge
        # jax's plugin names the CUDA libraries that it was built for only in an extra.
        is_plugin = bool(judge.matrix.catalog.package(name).column)
        for requirement in installed.requires(judge.target, any_extra=is_plugin):
            if requirement.name in new and requirement.name in before:
                was_met, is_met = (
                    requirement.specifier.contains(versions[requirement.name], prereleases=True)
                    for versions in (before, new)
                )
                if was_met and not is_met:
                    message = (
                        f"it needs {requirement.name}{requirement.specifier}, not {new[requirement.name]}"
                    )
                    yield Finding(finding_ids.LIBRARY_MISMATCH, "warning", (name, requirement.name), message)

    def shadowing_warnings(self) -> Iterator[Finding]:
        """Yield a warning for each locked package that the user's own site-packages has in another version.

        Python looks there first, so that copy hides the one that `sync` installs.
        """
        user_site = Path(site.getusersitepackages()).resolve()
        for installed in self.environment.all_installed:
            locked_version = self.match.lock.builds.get(installed.name)
            if (
                installed.info.parent == user_site
                and locked_version
                and public(installed.version) != public(locked_version)
            ):
                message = (
                    f"{installed.name} {installed.version} in {user_site} hides the locked {locked_version}"
                )
                fix = f"Run `pip uninstall {installed.name}` once."
                yield Finding(finding_ids.DUPLICATE_INSTALL, "warning", (installed.name,), message, fix)

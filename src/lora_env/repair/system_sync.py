"""Install a lock into the running Python. No other package is removed, and a failure undoes all changes."""

from __future__ import annotations

import os
import sys
import sysconfig
import tempfile
from pathlib import Path

from lora_env import finding_ids
from lora_env.environment.environments import Environment
from lora_env.environment.venvs import STATE, State, Venv
from lora_env.errors import OutsideError, Refusal, UsageError
from lora_env.findings import Finding
from lora_env.install.destination import protection, staging
from lora_env.install.destination.in_place import in_place, restore
from lora_env.install.gpu.setup import GpuSetup
from lora_env.install.plan import Plan
from lora_env.install.sync_base import SyncBase, SyncResult, Unproven
from lora_env.lockfile.model import LockedPackage
from lora_env.machine.host import host_python
from lora_env.repair.preinstalled import Preinstalled, running_environment
from lora_env.values import replace

_OVERRIDE_VARIABLES = ("PIP_BREAK_SYSTEM_PACKAGES", "UV_BREAK_SYSTEM_PACKAGES")


def refuse_managed_python() -> None:
    """Raise an error if another tool manages this Python (PEP 668), unless a variable overrides that."""
    marker = Path(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED")
    allowed = any(
        os.environ.get(name, "").lower() in ("1", "true", "yes", "on") for name in _OVERRIDE_VARIABLES
    )
    if sys.prefix == sys.base_prefix and marker.is_file() and not allowed:
        raise UsageError(
            f"the packages of {sys.executable} are managed by another tool, which this could break",
            "Drop --system to get a venv, or pass --break-system-packages.",
        )


class SystemSync(SyncBase, frozen=True, kw_only=True):
    """A system sync installs a lock in place, over the packages that a notebook or an image came with."""

    def preview(self) -> tuple[SyncResult, GpuSetup]:
        """Return what `run` would do, without changing the environment."""
        lock = self.lock_match.lock
        preinstalled = Preinstalled(running_environment(), self.lock_match, self.root)
        if lock.target.python != host_python():
            message = f"the lock is for Python {lock.target.python}, and this is {host_python()}"
            fix = f"Lock with --python {host_python()}, or drop --system."
            raise Refusal([Finding(finding_ids.WRONG_PLATFORM, "error", (), message, fix)])
        if lock.zluda:
            raise UsageError("ZLUDA is set up only in a venv", "Drop --system.")
        plan = Plan(
            fresh=False,
            install=preinstalled.packages_to_install(reinstall=self.reinstall),
            remove=[],
            by_hand=[],
            add_pip=False,
        )
        setup = self.check_prerequisites(plan)
        upgrades, findings = self._companion_upgrades(preinstalled, plan.install)
        plan = replace(plan, install=[*plan.install, *upgrades])
        site = preinstalled.environment.sites[0]
        has_hook = all(
            (site / name).is_file() and (site / name).read_bytes() == content
            for name, content in setup.hook.items()
        )
        findings = [
            *setup.findings,
            *self.system_warnings(plan),
            *findings,
            *preinstalled.shadowing_warnings(),
        ]
        return SyncResult(plan, bool(plan.install) or not has_hook, findings), setup

    def _companion_upgrades(
        self, preinstalled: Preinstalled, install: list[LockedPackage]
    ) -> tuple[list[LockedPackage], list[Finding]]:
        """Return new versions for the preinstalled packages that clash with the lock.

        The findings list those changes, and warn of each package for which no version was found.
        """
        new = {package.name: package.build for package in install}
        if not (broken := {**preinstalled.broken_by(new), **preinstalled.breaking_the_lock(new)}):
            return [], []
        # The upgrader loads resolvelib, which most syncs do not need.
        from lora_env.repair.companion_upgrades import CompanionUpgrader

        upgrades: list[LockedPackage] = []
        fix = "If you use it, add it to the list and lock again."
        try:
            if not self.wheels:
                upgrades = CompanionUpgrader(preinstalled, self.open_sources, self.announce).upgrades_for(
                    broken
                )
        except OutsideError as error:
            fix = f"No other version could be looked up: {error}. {fix}"
        versions = {package.name: package.build for package in upgrades}
        before = preinstalled.inventory.versions
        findings = [
            replace(
                reason,
                id=finding_ids.LEFT_BROKEN,
                message=f"{name} may no longer work: {reason.message}",
                fix=fix,
            )
            for name, reason in preinstalled.broken_by({**new, **versions}).items()
        ]
        findings += preinstalled.breaking_the_lock({**new, **versions}).values()
        if upgrades:
            steps = (
                f"{name} {before[name]} -> {version}" if name in before else f"{name} {version}"
                for name, version in versions.items()
            )
            message = (
                f"these preinstalled packages change too, so that they work with the lock: {', '.join(steps)}"
            )
            findings.insert(0, Finding(finding_ids.MOVED_IN_STEP, "note", tuple(versions), message))
        return upgrades, findings

    def run(self) -> SyncResult:
        """Install what the running Python lacks, and prove it unless the last proof still stands."""
        environment = running_environment()
        with staging.only_sync_of(Venv(environment.root), self.announce):
            restore(environment.sites[0])
            result, setup = self.preview()
            state = State.read(environment.sites[0])
            if result.changed or (self.import_test and not self.is_proven(state, running_environment())):
                with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
                    self._apply(environment, result, setup, Path(scratch))
            site = environment.sites[0]
            result.findings += self.set_protection(site, None, protection.is_protected(site))
        return result

    def _apply(self, environment: Environment, result: SyncResult, setup: GpuSetup, scratch: Path) -> None:
        """Carry out the plan, make the proof and save the state, as one change that can be undone."""
        plan, python = result.plan, Path(sys.executable)
        self.announce_addresses(plan)
        with (
            in_place(environment.root, environment.sites[0]) as change,
            self.open_installer(python, scratch) as installer,
        ):
            packages = [package for package in plan.install if not package.builds_with_torch]
            prefix = change.new_prefix()
            installer.with_prefix(prefix).install(packages)
            change.replace((package.name for package in packages), prefix)
            for package in plan.torch_extensions:
                prefix = change.new_prefix()
                self.build_torch_extension(installer.with_prefix(prefix), package)
                change.replace([package.name], prefix)
            change.write(setup.hook)
            if self.import_test and not self.prove(python, running_environment(), result, scratch):
                raise Unproven(result, python)
            synced_names = {*State.read(change.site).packages, *(package.name for package in plan.install)}
            states = self.package_states(running_environment().installed)
            state = result.state({name: states[name] for name in states if name in synced_names})
            change.write({STATE: state.encoded()})
        result.findings += change.findings

"""Make the running Python hold a lock. Nothing else in it is removed, and a failure undoes every change."""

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
from lora_env.install.destination import staging
from lora_env.install.destination.in_place import in_place, restore
from lora_env.install.gpu.setup import GpuSetup
from lora_env.install.plan import Plan
from lora_env.install.sync_base import SyncBase, SyncResult
from lora_env.lockfile.model import LockedPackage
from lora_env.machine.host import host_python
from lora_env.repair.preinstalled import Preinstalled, running_environment
from lora_env.values import replace

_OVERRIDES = ("PIP_BREAK_SYSTEM_PACKAGES", "UV_BREAK_SYSTEM_PACKAGES")


def refuse_managed_python() -> None:
    """PEP 668."""
    marker = Path(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED")
    allowed = any(os.environ.get(name, "").lower() in ("1", "true", "yes", "on") for name in _OVERRIDES)
    if sys.prefix == sys.base_prefix and marker.is_file() and not allowed:
        raise UsageError(
            f"the packages of {sys.executable} are managed by another tool, which this could break",
            "Drop --system to get a venv, or pass --break-system-packages.",
        )


class SystemSync(SyncBase, frozen=True, kw_only=True):
    def preview(self) -> tuple[SyncResult, GpuSetup]:
        lock, have = self.fit.lock, Preinstalled(running_environment(), self.fit, self.root)
        if lock.target.python != host_python():
            message = f"the lock is for Python {lock.target.python}, and this is {host_python()}"
            fix = f"Lock with --python {host_python()}, or drop --system."
            raise Refusal([Finding(finding_ids.WRONG_PLATFORM, "error", (), message, fix)])
        if lock.zluda:
            raise UsageError("ZLUDA is set up only in a venv", "Drop --system.")
        plan = Plan(False, have.lacking(reinstall=self.reinstall), [], [], add_pip=False)
        setup = self.checked_setup(plan)
        moved, findings = self._in_step(have, plan.install)
        plan, site = replace(plan, install=[*plan.install, *moved]), have.environment.sites[0]
        is_hooked = all((site / n).is_file() and (site / n).read_bytes() == d for n, d in setup.hook.items())
        findings = [*setup.findings, *findings, *have.shadowed()]
        return SyncResult(plan, bool(plan.install) or not is_hooked, findings), setup

    def _in_step(
        self, have: Preinstalled, install: list[LockedPackage]
    ) -> tuple[list[LockedPackage], list[Finding]]:
        new = {package.name: package.build for package in install}
        if not (new and (broken := have.broken_by(new))):
            return [], []
        from lora_env.repair.companion_upgrades import CompanionUpgrader

        moved, fix = [], "If you use it, add it to the list and lock again."
        try:
            moved = (
                [] if self.wheels else CompanionUpgrader(have, self.open_sources, self.announce).moves(broken)
            )
        except OutsideError as error:
            fix = f"No other version could be looked up: {error}. {fix}"
        versions, before = {package.name: package.build for package in moved}, have.inventory.versions
        findings = [
            replace(
                reason,
                id=finding_ids.LEFT_BROKEN,
                message=f"{name} may no longer work: {reason.message}",
                fix=fix,
            )
            for name, reason in have.broken_by({**new, **versions}).items()
        ]
        if moved:
            steps = (f"{n} {before[n]} -> {v}" if n in before else f"{n} {v}" for n, v in versions.items())
            message = f"preinstalled packages move in step with the lock: {', '.join(steps)}"
            findings.insert(0, Finding(finding_ids.MOVED_IN_STEP, "note", tuple(versions), message))
        return moved, findings

    def run(self) -> SyncResult:
        environment = running_environment()
        with staging.only_sync_of(Venv(environment.root), self.announce):
            restore(environment.sites[0])
            synced, setup = self.preview()
            if synced.changed or (self.import_test and not State.read(environment.sites[0]).imports_passed):
                with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
                    self._change(environment, synced, setup, Path(scratch))
        return synced

    def _change(self, environment: Environment, synced: SyncResult, setup: GpuSetup, scratch: Path) -> None:
        plan, python = synced.plan, Path(sys.executable)
        self.name_addresses(plan)
        with (
            in_place(environment.root, environment.sites[0]) as change,
            self.installer(python, scratch) as installer,
        ):
            plain = [package for package in plan.install if not package.builds_with_torch]
            installer.into(prefix := change.new_prefix()).install(plain)
            change.replace((package.name for package in plain), prefix)
            for package in plan.built_with_torch:
                self.build_with_torch(installer.into(prefix := change.new_prefix()), package)
                change.replace([package.name], prefix)
            change.write(setup.hook)
            versions = {**self.fit.lock.builds, **{package.name: package.build for package in plan.install}}
            if self.import_test and not self.test_imports(python, versions, synced, scratch):
                advice = f"{python} is left as it was. --no-import-test installs anyway."
                raise Refusal(synced.findings, [advice])
            ours = {*State.read(change.site).packages, *(package.name for package in plan.install)}
            origins = self.origins(running_environment().installed)
            state = State({name: origins[name] for name in origins if name in ours}, self.import_test)
            change.write({STATE: state.encoded()})

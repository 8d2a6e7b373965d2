"""Make a venv hold a lock. Whatever fails on the way, the previous venv stays as it was."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from lora_env import finding_ids
from lora_env.environment.venvs import State, Venv
from lora_env.errors import Refusal
from lora_env.findings import Finding, errors_in
from lora_env.install.destination import staging, user_files
from lora_env.install.destination.pythons import create_venv
from lora_env.install.destination.startup import write_hook
from lora_env.install.gpu import zluda
from lora_env.install.gpu.setup import GpuSetup
from lora_env.install.packages.installer import Installer
from lora_env.install.plan import PIP, Plan, make_plan
from lora_env.install.sync_base import SyncBase, SyncResult
from lora_env.lockfile.model import LockedZluda
from lora_env.values import replace


class VenvSync(SyncBase, frozen=True, kw_only=True):
    venv: Venv
    exact: bool = False

    def preview(self) -> tuple[SyncResult, GpuSetup]:
        """What `run` would do. Nothing is written or fetched."""
        self.venv.refuse_other_folder()
        plan = make_plan(self.fit.lock, self.venv, self.root, exact=self.exact, reinstall=self.reinstall)
        setup = self.checked_setup(plan)
        changed = not (plan.is_empty and setup.is_in(self.venv))
        return SyncResult(plan, changed, [*setup.findings, *self._by_hand(plan)]), setup

    def run(
        self,
        reading: Callable[[], AbstractContextManager[None]] = nullcontext,
        settled: Callable[[list[Finding]], None] = lambda findings: None,
    ) -> SyncResult:
        """The inputs are read inside `reading`.

        If all is well, `settled` is told what another sync would find, while none can change the venv.
        """
        with staging.only_sync_of(self.venv, self.announce):
            with reading():
                synced, setup = self.preview()
            standing = list(synced.findings)
            test = self.import_test and setup.can_import
            if synced.changed or (test and not self.venv.state().imports_passed):
                with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
                    if synced.changed:
                        self._rebuild(synced, setup, Path(scratch), test)
                    else:
                        self._finish(self.venv, synced, Path(scratch), test)
            if not errors_in(synced.findings):
                settled(standing)
        return synced

    def _rebuild(self, synced: SyncResult, setup: GpuSetup, scratch: Path, test: bool) -> None:
        plan, lock = synced.plan, self.fit.lock
        self.name_addresses(plan)
        with staging.staged(self.venv) as stage, self.installer(stage.python, scratch) as installer:
            if plan.fresh:
                create_venv(stage, lock.target.python, self.root.name, scratch, offline=installer.pip.offline)
            else:
                staging.clone(self.venv, stage)
                write_hook(stage, {})
                self._drop_links(stage, plan)
            staging.remove_tree(stage.zluda)
            if lock.zluda:
                zluda.unpack(self.fit.judge.matrix.zluda, self._zluda(lock.zluda, installer, synced), stage)
            # All at once, since a later removal could take a file that a new package shares.
            names = {package.name for package in plan.install}
            replaced = [
                found for name, found in stage.installed().items() if name in names and found.record_signature
            ]
            if not plan.fresh and (
                going := [found for found in (*plan.remove, *replaced) if not found.is_linked]
            ):
                installer.uninstall(going)
            self._install(installer, plan)
            for package in plan.built_with_torch:
                self.build_with_torch(installer, package)
            if plan.by_hand and plan.fresh:
                installer.bring_along(plan.by_hand)
            if plan.fresh:
                synced.findings += user_files.carry_over(self.venv, stage)
                self._drop_links(stage, plan)
            write_hook(stage, setup.hook)
            worked_before = self.venv.runs(self.venv.python_version)
            if not self._finish(stage, synced, scratch, test) and worked_before:
                raise Refusal(
                    synced.findings,
                    [f"{self.venv.path} is left as it was. --no-import-test installs anyway."],
                )
            users = staging.users_of(self.venv)
            staging.swap(self.venv, stage)
        if users:
            message = (
                f"process {', '.join(map(str, users))} runs from the venv, and may now mix old and new code"
            )
            synced.findings.append(Finding(finding_ids.RESTART_NEEDED, "warning", (), message, "Restart it."))

    def _install(self, installer: Installer, plan: Plan) -> None:
        """All but what is built against torch."""
        packages = [package for package in plan.install if not package.builds_with_torch]
        pip = installer.bundled_pip(self.fit.lock.target.python) if plan.add_pip else None
        done = installer.fill_from_cache(packages, pip) if plan.fresh and not self.reinstall else set()
        if plan.add_pip and PIP not in done:
            installer.add_pip(pip)  # First: starting Python would run a locked package's .pth file.
        installer.install([package for package in packages if package.name not in done])

    def _zluda(self, locked: LockedZluda, installer: Installer, synced: SyncResult) -> Path:
        from lora_env.index.client import download

        def fetch(url: str, destination: Path) -> None:
            http = installer.sources().http
            download(http, http.remember_login(url), destination)

        if self.wheels:
            self.wheels.check([self.wheels.zluda(locked)])
        copy = self.wheels.zluda(locked) if self.wheels else None
        archive, findings = zluda.fetch(self.fit.judge.matrix.zluda, locked, fetch, copy)
        synced.findings += findings
        return archive

    def _drop_links(self, stage: Venv, plan: Plan) -> None:
        names = {package.name for package in plan.install} | {found.name for found in plan.remove}
        for found in self.venv.installed().values():
            if found.is_linked and found.name in names:
                user_files.unlink_project(stage.site_packages, found)

    def _finish(self, venv: Venv, synced: SyncResult, scratch: Path, test: bool) -> bool:
        """False if an import failed."""
        passed = test and self.test_imports(venv.python, self.fit.lock.builds, synced, scratch)
        before = self.venv.state().packages
        # What only a hand-added package still needs stays ours, so that it goes when that package does.
        packages = {found.name: before[found.name] for found in synced.plan.by_hand if found.name in before}
        venv.save_state(State({**packages, **self.origins(venv.installed())}, imports_passed=passed))
        return passed or not test

    def _by_hand(self, plan: Plan) -> list[Finding]:
        added = {found.name: found.version for found in plan.by_hand}
        if not added:
            return []
        versions = {**self.fit.lock.builds, **added}
        findings = [
            f for f in self.fit.judge.findings(versions, whole=True) if added.keys() & set(f.packages)
        ]
        for found in plan.by_hand:
            for needed in found.requires(self.fit.lock.target):
                pair, have = (found.name, needed.name), versions.get(needed.name)
                told = any(set(pair) == set(finding.packages) for finding in findings)
                if have and not told and not needed.specifier.contains(have, prereleases=True):
                    message = (
                        f"{found.name} {found.version} needs {needed.name}{needed.specifier}, not {have}"
                    )
                    findings.append(Finding(finding_ids.LIBRARY_MISMATCH, "warning", pair, message))
        removal = "It was added by hand; `lora-env sync --exact` removes it."
        findings = [replace(finding, fix=f"{finding.fix} {removal}".strip()) for finding in findings]
        listed = ", ".join(f"{name} {version}" for name, version in added.items())
        return [
            Finding(
                finding_ids.ADDED_BY_HAND, "note", tuple(added), f"kept, though not in the lock: {listed}"
            ),
            *findings,
        ]

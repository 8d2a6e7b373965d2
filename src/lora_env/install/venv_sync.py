"""Make a venv match a lock. Whatever fails on the way, the previous venv stays as it was."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from pathlib import Path

from lora_env import finding_ids
from lora_env.environment.environments import Environment
from lora_env.environment.venvs import Venv
from lora_env.files import relative_to
from lora_env.findings import Finding, errors_in
from lora_env.install.added_by_hand import findings_about_added
from lora_env.install.destination import in_use, protection, staging, swapping, user_files
from lora_env.install.destination.pythons import bundled_pip, create_venv
from lora_env.install.destination.startup import write_hook
from lora_env.install.gpu.setup import GpuSetup
from lora_env.install.packages.installer import Installer
from lora_env.install.plan import PIP, Plan, make_plan
from lora_env.install.sync_base import SyncBase, SyncResult, Unproven
from lora_env.lockfile.format import dumps
from lora_env.lockfile.model import LockedZluda
from lora_env.trees import remove_tree
from lora_env.values import replace


class VenvSync(SyncBase, frozen=True, kw_only=True):
    """A venv sync installs a lock into a staged copy of a venv, tests the copy, and then swaps it in."""

    venv: Venv
    exact: bool = False
    """If this is True, the packages that the user added by hand are removed."""
    must_start: bool = False
    """If this is True, a venv that fails the proof is dropped even if there is no working one to lose."""
    before_change: Callable[[Plan], None] = lambda plan: None
    """This function is called with the plan while the venv is locked and still unchanged."""

    def preview(self) -> tuple[SyncResult, GpuSetup]:
        """Return what `run` would do, without writing or fetching anything."""
        self.venv.refuse_other_folder()
        plan = make_plan(
            self.lock_match.lock, self.venv, self.root, exact=self.exact, reinstall=self.reinstall
        )
        setup = self.check_prerequisites(plan)
        changed = not (plan.is_empty and setup.is_installed_in(self.venv))
        findings = [
            *setup.findings,
            *self.system_warnings(plan),
            *findings_about_added(plan.by_hand, self.lock_match),
        ]
        return SyncResult(plan, changed, findings), setup

    def run(self, settled: Callable[[list[Finding]], None] = lambda findings: None) -> SyncResult:
        """Bring the venv up to date, and prove it unless the last proof still stands.

        If there is no error, `settled` is called with the findings that a repeated sync would report.
        The venv is still locked during that call, so no other sync can have changed it.
        """
        with staging.only_sync_of(self.venv, self.announce):
            result, setup = self.preview()
            was_protected = protection.is_protected(self.venv.site_packages)
            lasting_findings = [f for f in result.findings if f.id != finding_ids.RUNTIME_MISSING]
            test_imports = self.import_test and setup.can_import
            if result.changed or (
                test_imports and not self.is_proven(self.venv.state(), Environment.at(self.venv.path))
            ):
                with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
                    if result.changed:
                        self._rebuild(result, setup, Path(scratch), test_imports)
                    else:
                        self._test_and_save_state(self.venv, result, Path(scratch), test_imports)
            result.findings += self.set_protection(self.venv.site_packages, self.venv, was_protected)
            if not (errors_in(result.findings) or swapping.has_leftovers(self.venv)):
                settled(lasting_findings)
        return result

    def _rebuild(self, result: SyncResult, setup: GpuSetup, scratch: Path, test_imports: bool) -> None:
        """Carry the plan out in a staged venv, and put that venv in the place of the current one.

        A venv that fails the proof is swapped in only if there is no working venv to lose.
        """
        plan, lock = result.plan, self.lock_match.lock
        with staging.staged(self.venv) as stage, self.open_installer(stage.python, scratch) as installer:
            self.before_change(plan)
            for warning in in_use.restart_warnings(self.venv):
                self.announce(f"{warning.message}. {warning.fix}")
            self.announce_addresses(plan)
            if plan.fresh:
                create_venv(stage, lock.target.python, self.root.name, scratch, offline=installer.pip.offline)
            else:
                user_files.clone(self.venv, stage, without=plan.changed_names)
                write_hook(stage, {})  # The old hook must not run in the builds below.
            remove_tree(stage.zluda)
            if lock.zluda:
                result.findings += self._install_zluda(lock.zluda, stage, installer)
            self._install_packages(plan, installer)
            user_files.carry_over(self.venv, stage)
            self._unlink_projects(stage, plan)
            write_hook(stage, setup.hook)
            may_not_fail = self.must_start or self.venv.runs(self.venv.python_version)
            if not self._test_and_save_state(stage, result, scratch, test_imports) and may_not_fail:
                raise Unproven(result, self.venv.path)
            result.findings += in_use.restart_warnings(self.venv)
            result.findings += swapping.swap(self.venv, stage)

    def _install_zluda(self, locked: LockedZluda, stage: Venv, installer: Installer) -> list[Finding]:
        """Unpack the locked ZLUDA release into the stage, and return any warning about its hash."""
        from lora_env.install.gpu import zluda_release  # It loads tarfile and zipfile, and few locks need it.

        facts, local_copy = self.lock_match.judge.matrix.zluda, None
        if self.wheels:
            local_copy = self.wheels.zluda_path(locked)
            self.wheels.verify([local_copy])
        archive, findings = zluda_release.fetch(facts, locked, installer.locator.sources, local_copy)
        zluda_release.unpack(facts, archive, stage)
        return findings

    def _install_packages(self, plan: Plan, installer: Installer) -> None:
        """Install pip, the locked packages, the extensions of torch and what the user added, in turn."""
        packages = [package for package in plan.install if not package.builds_with_torch]
        pip_wheel = (
            bundled_pip(installer.pip.python, self.lock_match.lock.target.python) if plan.add_pip else None
        )
        use_cache = plan.fresh and not self.reinstall
        from_cache = installer.fill_from_cache(packages, pip_wheel) if use_cache else set()
        if plan.add_pip and PIP not in from_cache:
            # pip comes first because uv starts the venv's Python, which runs any package's .pth file.
            installer.install_pip(pip_wheel)
        installer.install([package for package in packages if package.name not in from_cache])
        for package in plan.torch_extensions:
            self.build_torch_extension(installer, package)
        if plan.by_hand and plan.fresh:
            installer.reinstall_added_by_hand(plan.by_hand)

    def _unlink_projects(self, stage: Venv, plan: Plan) -> None:
        """Remove from the stage the `setup.py develop` links of the packages that the plan changes."""
        for package in self.venv.installed().values():
            if package.is_linked and package.name in plan.changed_names:
                user_files.unlink_project(stage.site_packages, package)

    def _test_and_save_state(self, venv: Venv, result: SyncResult, scratch: Path, test_imports: bool) -> bool:
        """Make the proof if asked, and write the venv's state file. Return False if the proof failed."""
        failed = test_imports and not self.prove(venv.python, Environment.at(venv.path), result, scratch)
        previous = self.venv.state().packages
        # A package that a sync installed and that only a hand-added package still needs stays in the
        # state, so that it is removed once the hand-added package is gone.
        kept = {p.name: previous[p.name] for p in result.plan.by_hand if p.name in previous}
        state = result.state({**kept, **self.package_states(venv.installed())})
        project = relative_to(self.root.resolve(), self.venv.path)
        venv.save_state(replace(state, lock=dumps(self.lock_match.lock), project=project))
        return not failed

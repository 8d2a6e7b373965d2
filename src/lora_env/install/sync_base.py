"""Provide the options and the steps that a sync into a venv and a sync into the running Python share."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from lora_env import finding_ids
from lora_env.environment.environments import Environment
from lora_env.environment.system_parts import missing_system_parts
from lora_env.environment.venvs import Installed, State, Venv
from lora_env.environment.visual_cpp import runtime_fault
from lora_env.errors import Refusal
from lora_env.findings import Finding, errors_in
from lora_env.index.sources import Sources
from lora_env.install.destination import protection
from lora_env.install.destination.pythons import find_python
from lora_env.install.gpu.setup import GpuSetup, gpu_setup
from lora_env.install.packages.installer import Installer
from lora_env.install.packages.locator import PackageLocator
from lora_env.install.packages.pip_commands import UvPip
from lora_env.install.packages.wheel_folder import WheelFolder
from lora_env.install.plan import Plan, origin_of
from lora_env.install.proof.result import Proof
from lora_env.install.proof.trainer import Trainer
from lora_env.install.selection import LockMatch
from lora_env.install.source_builds.preflight import build_obstacles
from lora_env.install.source_builds.torch_extensions import build_extension
from lora_env.lockfile.model import LockedPackage
from lora_env.matrix.stacks import PYPI
from lora_env.values import Struct, replace


class SyncResult(Struct):
    """A sync result says what a sync changed, or would change, and what the sync found."""

    plan: Plan
    changed: bool
    findings: list[Finding]
    proof: Proof | None = None
    """The proof, if this sync made one."""

    @property
    def imported(self) -> dict[str, str]:
        """Map each package of the stack that was imported to the version that it reported."""
        return self.proof.imported if self.proof else {}

    def state(self, packages: dict[str, list[str]]) -> State:
        """Return the state to save. It records a proof only if that passed."""
        if self.proof and self.proof.passed:
            return State(packages, True, self.proof.digest, self.proof.trainer_files)
        return State(packages)


class Unproven(Refusal):
    """The refusal of a sync whose proof failed, and which therefore left the environment as it was."""

    def __init__(self, result: SyncResult, destination: Path) -> None:
        advice = f"{destination} is left as it was. --no-import-test installs anyway."
        super().__init__(result.findings, [advice])
        self.result = result


class SyncBase(Struct, frozen=True, kw_only=True):
    """This base class of `VenvSync` and `SystemSync` holds the lock to install and the user's options."""

    lock_match: LockMatch
    """This is the lock to install, as judged against this machine."""
    root: Path
    """The lock's local paths are relative to this folder."""
    trainer: Trainer
    """This is what the proof tries to start."""
    open_sources: Callable[[], Sources]
    """This function opens the package indexes. It is called only if an index is needed."""
    announce: Callable[[str], None]
    """This function shows the user a line of progress."""
    wheels: WheelFolder | None = None
    """If this folder is given, every file comes from it and nothing is downloaded."""
    offline: bool = False
    reinstall: bool = False
    import_test: bool = True
    may_build: bool = True
    protect: bool | None = None
    """Whether to protect the stack from a later `pip install`. None keeps it as protected as it is."""

    def check_prerequisites(self, plan: Plan) -> GpuSetup:
        """Return the GPU's setup, or refuse if this machine lacks what the GPU or the plan's builds need."""
        setup = gpu_setup(
            self.lock_match.lock, self.lock_match.judge, gpu_is_here=self.lock_match.gpu_is_here
        )
        obstacles = build_obstacles(
            self.lock_match, plan.install, may_build=self.may_build, needs_git=not self.wheels
        )
        if errors := errors_in([*setup.findings, *obstacles]):
            raise Refusal(errors)
        return setup

    def system_warnings(self, plan: Plan) -> list[Finding]:
        """Return a warning for each system part that the plan's wheels need and this machine lacks.

        Each is announced at once too, so that the user can install the part while the wheels download.
        """
        target, versions = self.lock_match.lock.target, {one.name: one.build for one in plan.install}

        def python() -> Path | None:
            found = find_python(target.python, self.root)
            return Path(found) if found else None

        warnings = list(missing_system_parts(self.lock_match.judge.matrix, versions, target, python))
        if target.os == "windows" and versions:
            fault = runtime_fault(self.lock_match.judge.matrix.catalog.visual_cpp, versions, python())
            warnings += [replace(fault, severity="warning")] if fault else []
        for warning in warnings:
            self.announce(f"{warning.message}. {warning.fix}")
        return warnings

    @contextmanager
    def open_installer(self, python: Path, scratch: Path) -> Iterator[Installer]:
        """Provide an installer for `python`, and afterwards close any indexes that it has opened."""
        with ExitStack() as stack:
            sources = cache(lambda: stack.enter_context(self.open_sources()))
            pip = UvPip(python, scratch, self.offline or bool(self.wheels))
            locator = PackageLocator(sources, self.root, scratch, self.wheels)
            yield Installer(pip, locator, self.announce, thorough=self.reinstall)

    def set_protection(self, site: Path, venv: Venv | None, was_protected: bool) -> list[Finding]:
        """Protect the installed stack or lift its protection, and return any note about that."""
        if self.protect or (was_protected and self.protect is None):
            return protection.protect(site, venv, self.root, self.lock_match.judge.matrix.catalog)
        if was_protected:
            protection.lift(site, venv)
            self.announce("The stack is no longer protected from pip")
        return []

    def announce_addresses(self, plan: Plan) -> None:
        """Tell the user of each index or URL that the lock itself names for the plan's packages.

        A lock may take packages from anywhere, and whoever installs it may not have read it.
        """
        lock = self.lock_match.lock
        names_by_address: dict[str, list[str]] = {}
        for package in () if self.wheels else plan.install:
            address = lock.inputs.index_url if package.source == PYPI else package.source.partition(":")[2]
            names_by_address.setdefault(address, []).append(package.name)
        for address, names in names_by_address.items():
            if "://" in address:
                what = names[0] if len(names) == 1 else f"{len(names)} packages"
                self.announce(f"The lock takes {what} from {address}")

    def build_torch_extension(self, installer: Installer, package: LockedPackage) -> None:
        """Compile and install a package for both the lock's GPUs and the GPUs that the venv is for."""
        gpus = (*self.lock_match.lock.target.gpus, *self.lock_match.judge.target.gpus)
        build_extension(installer, package, self.lock_match.lock.builds, gpus)

    def prove(self, python: Path, environment: Environment, result: SyncResult, scratch: Path) -> bool:
        """Make the proof in an environment, add it to `result`, and return whether it passed."""
        from lora_env.install.proof.prover import Prover  # It loads the readers of imports and logs.

        prover = Prover(
            match=self.lock_match,
            trainer=self.trainer,
            python=python,
            environment=environment,
            versions={**self.lock_match.lock.builds, **{p.name: p.build for p in result.plan.install}},
            scratch=scratch,
            offline=self.offline or bool(self.wheels),
            announce=self.announce,
        )
        result.proof = prover.run()
        # The proof shows whether the runtime is there by now.
        earlier = [finding for finding in result.findings if finding.id != finding_ids.RUNTIME_MISSING]
        result.findings = [*earlier, *result.proof.findings]
        return result.proof.passed

    def is_proven(self, state: State, environment: Environment) -> bool:
        """Return whether a proof has passed, and nothing on which it rested has changed since."""
        return state.imports_passed and state.proof == self.trainer.digest(
            state.trainer_files, environment, self.lock_match
        )

    def package_states(self, installed: Mapping[str, Installed]) -> dict[str, list[str]]:
        """Map each locked package to its origin and the signature of its installed RECORD.

        The environment's state file keeps this, so that the next sync can tell what has changed.
        """
        lock = self.lock_match.lock
        return {
            package.name: [
                origin_of(package, lock, self.root),
                installed[package.name].record_signature if package.name in installed else "",
            ]
            for package in lock.packages
        }

"""The steps that every sync takes, whatever it installs into."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.version import Version

from lora_env import finding_ids
from lora_env.environment.probes.import_test import Imports, modules_of, try_imports
from lora_env.environment.venvs import Installed
from lora_env.errors import Refusal
from lora_env.findings import Finding, errors_in
from lora_env.install.gpu.setup import GpuSetup, gpu_setup
from lora_env.install.packages.installer import Installer
from lora_env.install.packages.pip_commands import UvPip
from lora_env.install.packages.wheel_folder import WheelFolder
from lora_env.install.plan import Plan, origin_of
from lora_env.install.selection import LockMatch
from lora_env.install.source_builds.preflight import against_building
from lora_env.lockfile.model import LockedPackage
from lora_env.matrix.stacks import PYPI
from lora_env.values import Struct, field, replace

if TYPE_CHECKING:
    from lora_env.index.sources import Sources


def _without_a_driver(finding: Finding) -> Finding:
    """Some releases call the GPU's driver as they are imported, which in a `docker build` is not there."""
    if not re.search(r"libcuda\.so|nvcuda\.dll|\bcu(Init|DeviceGet\w*)\b|no NVIDIA driver", finding.message):
        return finding
    fix = "It needs the GPU's driver. Run `lora-env check --run` on the machine that has one."
    return replace(finding, severity="warning", fix=fix)


class SyncResult(Struct):
    plan: Plan
    changed: bool
    findings: list[Finding]
    imported: dict[str, str] = field(default_factory=dict)


class SyncBase(Struct, frozen=True, kw_only=True):
    fit: LockMatch
    root: Path
    open_sources: Callable[[], Sources]
    announce: Callable[[str], None]
    wheels: WheelFolder | None = None
    offline: bool = False
    reinstall: bool = False
    import_test: bool = True
    may_build: bool = True

    def checked_setup(self, plan: Plan) -> GpuSetup:
        setup = gpu_setup(self.fit.lock, self.fit.judge, gpu_is_here=self.fit.gpu_is_here)
        against = against_building(self.fit, plan.install, allowed=self.may_build, needs_git=not self.wheels)
        if errors := errors_in([*setup.findings, *against]):
            raise Refusal(errors)
        return setup

    @contextmanager
    def installer(self, python: Path, scratch: Path) -> Iterator[Installer]:
        with ExitStack() as stack:
            sources = cache(lambda: stack.enter_context(self.open_sources()))
            pip = UvPip(python, scratch, self.offline or bool(self.wheels))
            yield Installer(pip, sources, self.root, self.announce, self.wheels)

    def name_addresses(self, plan: Plan) -> None:
        """A lock may take packages from anywhere, and its reader may not have looked."""
        lock, by_address = self.fit.lock, dict[str, list[str]]()
        for package in () if self.wheels else plan.install:
            address = lock.inputs.index_url if package.source == PYPI else package.source.partition(":")[2]
            by_address.setdefault(address, []).append(package.name)
        for address, names in by_address.items():
            if "://" in address:
                what = names[0] if len(names) == 1 else f"{len(names)} packages"
                self.announce(f"The lock takes {what} from {address}")

    def build_with_torch(self, installer: Installer, package: LockedPackage) -> None:
        from lora_env.install.source_builds.toolchain import architectures

        gpus = (*self.fit.lock.target.gpus, *self.fit.judge.target.gpus)
        installer.build_with_torch(package, self.fit.lock.builds, architectures(gpus))

    def test_imports(
        self, python: Path, versions: Mapping[str, Version], synced: SyncResult, scratch: Path
    ) -> bool:
        catalog, imports = self.fit.judge.matrix.catalog, Imports()
        if modules := modules_of(versions, catalog):
            self.announce(f"Importing {', '.join(modules)}")
            imports = try_imports(python, versions, self.fit.lock.target.backend, catalog, scratch)
        if not self.fit.gpu_is_here and self.fit.lock.target.backend != "cpu":
            imports.findings = list(map(_without_a_driver, imports.findings))
        synced.imported = imports.versions
        synced.findings += imports.findings
        if self.fit.gpu_is_here and imports.sees_gpu is False:
            message = f"torch imports, but it does not see the {self.fit.judge.target.gpu_names}"
            synced.findings.append(
                Finding(finding_ids.GPU_NOT_SEEN, "warning", ("torch",), message, "Check the GPU's driver.")
            )
        return not errors_in(imports.findings)

    def origins(self, installed: Mapping[str, Installed]) -> dict[str, list[str]]:
        """For a `State`."""
        lock = self.fit.lock
        return {
            p.name: [
                origin_of(p, lock, self.root),
                installed[p.name].record_signature if p.name in installed else "",
            ]
            for p in lock.packages
        }

"""This module reads what each installed binary was really built for, whatever its version label says.

Only files are read. Nothing is imported, so a broken package does no harm.
"""

from __future__ import annotations

import contextlib
import json
import os
import zipfile

from packaging.version import Version

from lora_env import finding_ids
from lora_env.distributions.binaries.readers import READERS, Wheel, assignments
from lora_env.environment.environments import Environment
from lora_env.environment.hook_settings import installed_settings
from lora_env.environment.installed_extensions import installed_build
from lora_env.environment.inventory import Inventory
from lora_env.environment.venvs import Installed
from lora_env.errors import UsageError
from lora_env.findings import Finding
from lora_env.matrix.builds import Build, read_build
from lora_env.matrix.flavours import is_foreign, labelled, public
from lora_env.matrix.load import Matrix
from lora_env.tables import Table
from lora_env.target import Target
from lora_env.values import Struct, replace

_OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


class _InstalledFiles(Struct, frozen=True):
    """An installed package's files, presented as a wheel's so that the wheel readers work on them."""

    package: Installed

    def namelist(self) -> list[str]:
        """Return the files directly inside the package's own folder, and a name for its METADATA."""
        folder = self.package.info.parent / self.package.name
        return [*(f"{folder.name}/{path.name}" for path in folder.glob("*")), "this.dist-info/METADATA"]

    def read(self, name: str, /) -> bytes:
        if name.endswith(".dist-info/METADATA"):
            return self.package.metadata_text.encode()
        try:
            return (self.package.info.parent / name).read_bytes()
        except OSError:
            raise KeyError(name) from None


def _version_in_files(wheel: Wheel) -> Version | None:
    """Return the `__version__` in the package's `version.py`, or None."""
    with contextlib.suppress(SyntaxError, ValueError, KeyError):
        return Version(str(assignments(wheel.text(f"{wheel.package}/version.py"))["__version__"]))
    return None


def _read_build(
    package: Installed, reader: str, target: Target, matrix: Matrix
) -> tuple[Version, Build | None]:
    """Return the package's real version, and its build if its files say what that is."""
    filename = (
        "-".join([package.name, str(package.version), *(package.tags or ["py3-none-unknown"])[:1]]) + ".whl"
    )
    wheel = Wheel(
        package.name, package.version, filename, _InstalledFiles(package), target, lambda requirement: ()
    )
    file_version = _version_in_files(wheel)
    version = (
        file_version if file_version and public(file_version) != public(package.version) else package.version
    )
    if (file_version is None and reader in ("torch", "domain-library")) or not (
        package.info.parent / package.name
    ).is_dir():
        return version, None
    try:
        facts = READERS[reader](wheel)
        row = {"version": str(version), "platform": target.platform, "pythons": "", **(facts or {})}
        build = read_build(
            package.name,
            Table({key: value for key, value in row.items() if value != "" or key == "pythons"}, ""),
        )
    except (
        SyntaxError,
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        zipfile.BadZipFile,
        UsageError,
        json.JSONDecodeError,
    ):
        return version, None
    if facts is None:
        return version, None
    if build.flavour:
        version = labelled(public(version), build.flavour)
    known = matrix.builds(package.name).get(public(version), {}).get(target.platform)
    if known and not is_foreign(file_version or package.version):
        # The matrix fills in what the files leave out: the metadata of conda and of some hand-made builds
        # names no torch, and not every wheel ships the headers that list its architectures.
        names_torch = reader != "domain-library" or wheel.required_torch()
        same_flavour = known.flavour == build.flavour
        build = replace(
            build,
            torch=build.torch if names_torch else known.torch,
            architectures=build.architectures or (known.architectures if same_flavour else ()),
            same_runtime=build.same_runtime or known.same_runtime,
        )
    elif reader == "domain-library" and not wheel.required_torch():
        build = replace(build, torch=None)
    return version, replace(build, version=version)


def read_environment(environment: Environment, target: Target, matrix: Matrix) -> Inventory:
    """Return the versions and builds that are installed. Only the platform and Python of `target` matter."""
    settings = installed_settings(environment.sites[0])
    inventory = Inventory(
        facts=replace(environment.facts, zluda=(settings.get("zluda") or {}).get("version", "")),
        borrows_kernels=bool(os.environ.get(_OVERRIDE) or settings.get("environment", {}).get(_OVERRIDE)),
    )
    for name, package in environment.installed.items():
        reader = matrix.catalog.package(name).reader
        version, build = (
            _read_build(package, reader, target, matrix)
            if reader in READERS
            else (package.version, installed_build(package, matrix, target.platform))
        )
        inventory.versions[name] = version
        if build:
            inventory.builds[name] = build
        if version.base_version != package.version.base_version:
            message = f"{name} is recorded as {package.version}, but its files are those of {version}"
            inventory.findings.append(
                Finding(finding_ids.DUPLICATE_INSTALL, "error", (name,), message, f"Reinstall {name}.")
            )
    return inventory

"""What each installed binary was really built for, whatever its version label says. Nothing is imported."""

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


class _OnDisk(Struct, frozen=True):
    found: Installed

    def namelist(self) -> list[str]:
        folder = self.found.info.parent / self.found.name
        return [*(f"{folder.name}/{path.name}" for path in folder.glob("*")), "this.dist-info/METADATA"]

    def read(self, name: str, /) -> bytes:
        if name.endswith(".dist-info/METADATA"):
            return self.found.metadata_text.encode()
        try:
            return (self.found.info.parent / name).read_bytes()
        except OSError:
            raise KeyError(name) from None


def _version_inside(wheel: Wheel) -> Version | None:
    with contextlib.suppress(SyntaxError, ValueError, KeyError):
        return Version(str(assignments(wheel.text(f"{wheel.package}/version.py"))["__version__"]))
    return None


def _read(found: Installed, reader: str, target: Target, matrix: Matrix) -> tuple[Version, Build | None]:
    """The real version, and the build if its files say what that is."""
    name = "-".join([found.name, str(found.version), *(found.tags or ["py3-none-unknown"])[:1]]) + ".whl"
    wheel = Wheel(found.name, found.version, name, _OnDisk(found), target, lambda requirement: ())
    inside = _version_inside(wheel)
    version = inside if inside and public(inside) != public(found.version) else found.version
    if (inside is None and reader in ("torch", "domain-library")) or not (
        found.info.parent / found.name
    ).is_dir():
        return version, None
    try:
        facts = READERS[reader](wheel)
        row = {"version": str(version), "platform": target.platform, "pythons": "", **(facts or {})}
        build = read_build(
            found.name,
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
    known = matrix.builds(found.name).get(public(version), {}).get(target.platform)
    if known and not is_foreign(inside or found.version):
        # conda's and some hand-made metadata name no torch, and not every wheel ships its headers.
        declared = reader != "domain-library" or wheel.required_torch()
        same = known.flavour == build.flavour
        build = replace(
            build,
            torch=build.torch if declared else known.torch,
            architectures=build.architectures or (known.architectures if same else ()),
            same_runtime=build.same_runtime or known.same_runtime,
        )
    elif reader == "domain-library" and not wheel.required_torch():
        build = replace(build, torch=None)
    return version, replace(build, version=version)


def read_environment(environment: Environment, target: Target, matrix: Matrix) -> Inventory:
    """Only the platform and Python of `target` count."""
    settings = installed_settings(environment.sites[0])
    inventory = Inventory(
        facts=replace(environment.facts, zluda=(settings.get("zluda") or {}).get("version", "")),
        borrows_kernels=bool(os.environ.get(_OVERRIDE) or settings.get("environment", {}).get(_OVERRIDE)),
    )
    for name, found in environment.installed.items():
        reader = matrix.catalog.package(name).reader
        version, build = _read(found, reader, target, matrix) if reader in READERS else (found.version, None)
        inventory.versions[name] = version
        if build:
            inventory.builds[name] = build
        if version.base_version != found.version.base_version:
            message = f"{name} is recorded as {found.version}, but its files are those of {version}"
            inventory.findings.append(
                Finding(finding_ids.DUPLICATE_INSTALL, "error", (name,), message, f"Reinstall {name}.")
            )
    return inventory

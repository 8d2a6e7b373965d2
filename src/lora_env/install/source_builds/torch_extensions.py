"""Compile a package, such as flash-attn, against the torch that the lock has installed."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from lora_env.errors import OutsideError
from lora_env.install.packages.installer import Installer
from lora_env.install.packages.pip_commands import ENVIRONMENT_UNCHANGED, uv_failure
from lora_env.install.source_builds.build_requirements import extension_build_requirements
from lora_env.install.source_builds.toolchain import architecture_variables
from lora_env.lockfile.model import LockedPackage
from lora_env.target import Gpu


def build_extension(
    installer: Installer, package: LockedPackage, locked_names: Collection[str], gpus: Iterable[Gpu]
) -> None:
    """Build the package for these GPUs inside the installer's environment, and install it there.

    The build tools go into a scratch folder, so that they do not stay in the environment. Neither uv's
    cache nor setuptools' `build` folder knows which torch a binary was made for, so neither is used.
    """
    (entry,) = installer.locator.entries([package])
    tools = installer.locator.unused_path()
    tools.mkdir()
    project = installer.locator.project_folder(package, entry)
    if requirements := extension_build_requirements(project, locked_names):
        excludes = tools.with_name("locked.txt")
        excludes.write_text("\n".join(locked_names), "utf-8")
        flags = ("--quiet", "--target", tools, "--excludes", excludes)
        if not installer.install_unlocked(*flags, "--", *requirements):
            raise uv_failure(f"fetch the build tools of {package.name}")
    environment = {
        **{name: os.environ.get(name) or value for name, value in architecture_variables(gpus).items()},
        "DIST_EXTRA_CONFIG": str(_write_setuptools_config(tools.parent)),
        "PATH": os.pathsep.join([str(tools / "bin"), os.environ.get("PATH", "")]),
        "PYTHONPATH": str(tools),
    }
    failure = OutsideError(
        f"{package.name} {package.version} could not be built against the locked torch",
        f"See the compiler's message above, or list a ready-made wheel. {ENVIRONMENT_UNCHANGED}",
    )
    installer.build(
        [package], [entry], "--no-build-isolation", "--no-cache", failure=failure, env=environment
    )


def _write_setuptools_config(scratch: Path) -> Path:
    """Write a file that makes setuptools compile everything again under `scratch`, and return its path."""
    build_base = str(scratch / "build").replace("%", "%%")
    config = scratch / "extra.cfg"
    config.write_text(f"[build]\nbuild_base = {build_base}\nforce = 1\n", "utf-8")
    return config

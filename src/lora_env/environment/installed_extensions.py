"""This module reads what an installed extension was built for from its files, which outrank its label."""

from __future__ import annotations

import contextlib
import re

from lora_env.distributions.binaries.bound import flavour_in_version_file, flavour_linked
from lora_env.distributions.binaries.linking import Binary, is_shared_library
from lora_env.environment.venvs import Installed
from lora_env.files import decode
from lora_env.matrix.builds import Build
from lora_env.matrix.flavours import Flavour
from lora_env.matrix.labels import Label, read_label
from lora_env.matrix.load import Matrix


def installed_build(package: Installed, matrix: Matrix, platform: str) -> Build | None:
    """Return the build of an extension or a labelled package, or None unless its binaries link to torch."""
    if package.name in matrix.built_packages or (
        package.name not in matrix.extension_names and read_label(package.version.local) == Label()
    ):
        return None
    extension = matrix.extension(package.name)
    if extension and not extension.has_builds:
        return None
    site, files = package.info.parent, sorted(package.files())
    libraries = {name for file in files if is_shared_library(file) for name in Binary(site / file).may_need}
    if not any(matrix.catalog.is_library("torch", library) for library in libraries):
        return None
    flavour = flavour_linked(libraries) or _stated_flavour(package, files)
    return Build(
        package=package.name, version=package.version, platform=platform, pythons=(), flavour=flavour
    )


def _stated_flavour(package: Installed, files: list[str]) -> Flavour | None:
    for file in files:
        with contextlib.suppress(OSError):
            if re.fullmatch(r"\w+/_?version\.py", file):
                return flavour_in_version_file(decode((package.info.parent / file).read_bytes()))
    return None

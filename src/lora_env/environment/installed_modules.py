"""Open the packages of an installed environment for the import reader. Nothing in them is run."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Collection
from pathlib import Path

from lora_env.environment.environments import Environment
from lora_env.environment.venvs import Installed
from lora_env.files import path_of
from lora_env.imports.distributions import Distribution, FilesOnDisk, Reading, source_folders
from lora_env.imports.walk import Packages


def installed_packages(
    environment: Environment, listed: Collection[str], typed: Collection[str] = ()
) -> Packages:
    """Return the environment's packages, of which the trainer's list names `listed`."""
    distributions: list[Distribution] = []
    unread = {}
    for name, package in sorted(environment.installed.items()):
        version = package.version.public
        if project := _editable_project(package):
            distributions += source_folders(project, name, version)
        elif files := package.files():
            distributions.append(FilesOnDisk(name, version, Reading.of_files(files), package.info.parent))
        else:
            unread[name] = "no list of its files"
    return Packages(distributions=distributions, unread=unread, listed=listed, typed=typed)


def _editable_project(package: Installed) -> Path | None:
    """Return the folder of an editable install, or None if the package's code is in site-packages."""
    if package.linked_metadata:
        return package.linked_metadata.parents[1]
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        origin = json.loads((package.info / "direct_url.json").read_bytes())
        return path_of(origin["url"]) if origin["dir_info"]["editable"] else None
    return None

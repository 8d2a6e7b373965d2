"""This module looks at CUDA libraries outside the environment, which can supply or hide one inside it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from lora_env import finding_ids
from lora_env.environment.environments import Environment
from lora_env.findings import Finding, MachineFault
from lora_env.machine.host import host_os
from lora_env.matrix.catalog import Catalog
from lora_env.target import numbers


def _folders(variable: str) -> list[Path]:
    """Return the folders that a search path variable lists."""
    return [Path(folder) for folder in os.environ.get(variable, "").split(os.pathsep) if folder]


@cache
def _loader_cache() -> bytes:
    """Return the raw index of the libraries that Linux's loader knows, or nothing if there is none."""
    try:
        return Path("/etc/ld.so.cache").read_bytes()
    except OSError:
        return b""


def system_has(library: str, os_name: str) -> bool:
    """Return whether this machine has the library outside the environment. For another OS it never has."""
    if os_name != host_os():
        return False
    if os_name == "windows":
        return any(os.path.isfile(folder / "bin" / library) for folder in _folders("CUDA_PATH"))  # noqa: PTH113
    on_path = any(os.path.isfile(folder / library) for folder in _folders("LD_LIBRARY_PATH"))  # noqa: PTH113
    return on_path or f"/{library}\0".encode() in _loader_cache()


def shadowing(environment: Environment, catalog: Catalog, os_name: str) -> Iterator[Finding]:
    """Yield a finding for each package whose CUDA library is hidden by a copy on LD_LIBRARY_PATH.

    Linux's loader looks there before the folders that NVIDIA's wheels name. An older copy lacks what its
    callers need, which is an error; any other copy is a warning. On Windows torch loads its libraries by
    their full paths, so nothing can hide them.
    """
    folders = _folders("LD_LIBRARY_PATH") if os_name == host_os() == "linux" else []
    for name, package in sorted(environment.installed.items()) if folders else ():
        for file in sorted(package.files()):
            own = package.info.parent / file
            if not catalog.is_library("runtime", own.name) or not own.is_file():
                continue
            outside = next(filter(os.path.isfile, (folder / own.name for folder in folders)), None)
            if outside is None or outside.samefile(own):
                continue
            version = re.search(r"\.so\.(\d+\.\d+)", outside.resolve().name)
            older = bool(
                version and name.startswith("nvidia-") and numbers(version[1]) < package.version.release[:2]
            )
            version_note = f" ({version[1]})" if version else ""
            yield MachineFault(
                finding_ids.CUDA_MISMATCH,
                "error" if older else "warning",
                (name,),
                f"{outside}{version_note} shadows the environment's own, from {name} {package.version}",
                f"Take {outside.parent} out of LD_LIBRARY_PATH.",
            )
            break

"""CUDA libraries outside the environment: which may stand in for a missing one, or shadow one."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from lora_env import finding_ids
from lora_env.environment.environments import Environment
from lora_env.findings import Finding
from lora_env.machine.host import host_os
from lora_env.matrix.catalog import Catalog
from lora_env.target import numbers


def _folders(variable: str) -> list[Path]:
    return [Path(folder) for folder in os.environ.get(variable, "").split(os.pathsep) if folder]


@cache
def _loader_cache() -> bytes:
    try:
        return Path("/etc/ld.so.cache").read_bytes()
    except OSError:
        return b""


def system_has(library: str, os_name: str) -> bool:
    if os_name != host_os():
        return False
    if os_name == "windows":
        return any(os.path.isfile(folder / "bin" / library) for folder in _folders("CUDA_PATH"))  # noqa: PTH113
    on_path = any(os.path.isfile(folder / library) for folder in _folders("LD_LIBRARY_PATH"))  # noqa: PTH113
    return on_path or f"/{library}\0".encode() in _loader_cache()


class ShadowedLibrary(Finding):
    """A finding that a library on LD_LIBRARY_PATH hides the environment's own.

    It has its own type because the fault lies outside the environment, where no change of packages mends it.
    """


def shadowing(environment: Environment, catalog: Catalog, os_name: str) -> Iterator[Finding]:
    """Linux's loader looks in LD_LIBRARY_PATH before the folders that NVIDIA's wheels name.

    An older library lacks what its callers need, which is an error; any other is a warning. On
    Windows torch loads its own by their full paths, so nothing can shadow them.
    """
    folders = _folders("LD_LIBRARY_PATH") if os_name == host_os() == "linux" else []
    for name, found in sorted(environment.installed.items()) if folders else ():
        for file in sorted(found.files()):
            own = found.info.parent / file
            if not catalog.is_library("runtime", own.name) or not own.is_file():
                continue
            other = next((folder / own.name for folder in folders if os.path.isfile(folder / own.name)), None)  # noqa: PTH113
            if other is None or other.samefile(own):
                continue
            version = re.search(r"\.so\.(\d+\.\d+)", other.resolve().name)
            older = bool(
                version and name.startswith("nvidia-") and numbers(version[1]) < found.version.release[:2]
            )
            which = f" ({version[1]})" if version else ""
            yield ShadowedLibrary(
                finding_ids.CUDA_MISMATCH,
                "error" if older else "warning",
                (name,),
                f"{other}{which} shadows the environment's own, from {name} {found.version}",
                f"Take {other.parent} out of LD_LIBRARY_PATH.",
            )
            break

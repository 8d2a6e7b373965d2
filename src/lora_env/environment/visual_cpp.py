"""This module looks for Microsoft's Visual C++ runtime, which torch needs and Windows does not come with."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from packaging.version import Version

from lora_env import finding_ids
from lora_env.environment.venvs import Venv
from lora_env.findings import Finding, MachineFault
from lora_env.matrix.visual_cpp import VisualCpp


def runtime_fault(facts: VisualCpp, versions: Mapping[str, Version], python: Path | None) -> Finding | None:
    """Return an error if this machine's runtime is missing, or too old for one of these packages.

    `python` is the environment's own, or None if that is still to be downloaded.
    """
    if sys.platform != "win32":
        return None
    system = Path(os.environ.get("SYSTEMROOT", "C:\\Windows"), "System32")
    return fault_in_folders(facts, versions, *_search_order(python), system)


def _search_order(python: Path | None) -> tuple[list[Path], list[Path]]:
    """Return the folders in which a library is looked for before Windows' own, and those after it."""
    on_path = [Path(folder) for folder in os.environ.get("PATH", "").split(os.pathsep) if folder]
    if python is None:
        return [], on_path
    prefix = python.parents[1] if python.parent.name == "Scripts" else python.parent
    base = Path(Venv(prefix).setting("home") or prefix)
    return [base, prefix / "Library" / "bin", base / "Library" / "bin"], [python.parent, *on_path]


def fault_in_folders(
    facts: VisualCpp, versions: Mapping[str, Version], before: list[Path], after: list[Path], system: Path
) -> Finding | None:
    """Return the fault of the first copy of the runtime in `before`, `system` and `after`, if it has one."""
    if not (needs := facts.needs(versions)):
        return None
    name, too_old = max(needs.items(), key=lambda need: need[1])

    def fault(problem: str, fix: str) -> Finding:
        message = f"{name} {versions[name]} needs Microsoft's Visual C++ runtime, and {problem}"
        return MachineFault(finding_ids.RUNTIME_MISSING, "error", (name,), message, fix)

    def is_too_old(copy: Path) -> bool:
        version = _version_of(copy) if too_old.major else None
        return version is not None and version <= too_old

    copies = _copies(facts.library, [*before, system, *after])
    if not copies:
        return fault(
            f"this machine has no {facts.library}", f"Install it from {facts.installer}, and try again."
        )
    if not is_too_old(copies[0]):
        # Only a copy that this Python would load anyway is tried, since `check` runs nothing of a stranger's.
        if copies[0].parent in (system, Path(sys.base_prefix)) and not _loads(copies[0]):
            return fault(f"{copies[0]} does not load", f"Install it from {facts.installer}, and try again.")
        return None
    problem = f"{copies[0]} is of version {_version_of(copies[0])}, which is too old for it"
    hiding = " and ".join(str(copy) for copy in copies if copy.parent in before and is_too_old(copy))
    if not hiding:
        return fault(problem, f"Install the newest from {facts.installer}, and try again.")
    is_other_good = any(copy.parent == system and not is_too_old(copy) for copy in copies)
    further = "" if is_other_good else f", and run {facts.installer} for the newest"
    return fault(problem, f"Rename {hiding}, which Windows loads in place of its own copy{further}.")


def _copies(library: str, folders: Iterable[Path]) -> list[Path]:
    return list(filter(os.path.isfile, dict.fromkeys(folder / library for folder in folders)))


def _loads(library: Path) -> bool:
    import ctypes  # Only Windows gets here.

    try:
        ctypes.CDLL(str(library))
    except OSError:
        return False
    return True


def _version_of(library: Path) -> Version | None:
    """Return the major and minor version that a DLL states, or None if it states none."""
    import pefile  # Slow to import.

    with suppress(OSError, AttributeError, IndexError, pefile.PEFormatError):
        parsed = pefile.PE(data=library.read_bytes(), fast_load=True)
        parsed.parse_data_directories([pefile.DIRECTORY_ENTRY["IMAGE_DIRECTORY_ENTRY_RESOURCE"]])
        return Version("{}.{}".format(*divmod(parsed.VS_FIXEDFILEINFO[0].FileVersionMS, 1 << 16)))
    return None

"""This module looks on this machine for what wheels need from outside their environment, such as FFmpeg."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from packaging.version import Version

from lora_env import finding_ids
from lora_env.environment.system_libraries import system_has
from lora_env.findings import Finding
from lora_env.machine.host import host_os
from lora_env.matrix.load import Matrix
from lora_env.matrix.system_parts import SystemPart
from lora_env.target import Target

_MACOS_LIBRARY_FOLDERS = ("/opt/homebrew/lib", "/usr/local/lib", "/opt/local/lib")
_SEARCH_PATHS = {"windows": "PATH", "macos": "DYLD_LIBRARY_PATH"}


def missing_system_parts(
    matrix: Matrix,
    versions: Mapping[str, Version],
    target: Target,
    find_python: Callable[[], Path | None],
    library_folders: Sequence[Path] = (),
) -> Iterator[Finding]:
    """Yield a warning for each part that these packages need and this machine lacks.

    It is no error, since a trainer may never use the code that needs the part. `find_python` returns the
    environment's Python, or None if that is still to be downloaded. `library_folders` are a conda
    environment's own.
    """
    for name in sorted(matrix.extension_names.intersection(versions)) if target.os == host_os() else ():
        extension = matrix.extension(name)
        for part in extension.system_parts if extension else ():
            applies = part.os == target.os and part.versions.contains(versions[name], prereleases=True)
            if applies and not _is_here(part, target, find_python, library_folders):
                message = f"{name} needs {part.name} to {part.needed_for}, and this machine has none"
                yield Finding(finding_ids.TOOL_MISSING, "warning", (name,), message, _fix(part, target))


def _is_here(
    part: SystemPart, target: Target, find_python: Callable[[], Path | None], library_folders: Sequence[Path]
) -> bool:
    if part.python_header:
        python = find_python()
        pattern = f"include/python{target.python}*/{part.python_header}"
        return python is None or any(python.resolve().parent.parent.glob(pattern))
    if (part.variable and os.environ.get(part.variable)) or any(map(shutil.which, part.programs)):
        return True
    folders: list[str | Path] = [
        *library_folders,
        *os.environ.get(_SEARCH_PATHS.get(target.os, "LD_LIBRARY_PATH"), "").split(os.pathsep),
        *(_MACOS_LIBRARY_FOLDERS if target.os == "macos" else ()),
    ]
    return any(
        system_has(library, target.os) or any(os.path.isfile(Path(one, library)) for one in folders if one)  # noqa: PTH113
        for library in part.libraries
    )


def _fix(part: SystemPart, target: Target) -> str:
    """Return the command for this machine's package manager, or every command if it has none of them."""
    commands = [command for program, command in part.install.items() if shutil.which(program)][:1]
    text = " or ".join(f"`{command}`" for command in commands or part.install.values())
    if not shutil.which("sudo") and commands:
        text = text.replace("`sudo ", "`")
    return f"Run {text.replace('{python}', target.python)}."

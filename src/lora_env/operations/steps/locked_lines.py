"""Matching the lines of a list with the packages of a lock."""

from __future__ import annotations

from pathlib import Path

from lora_env.files import relative_to
from lora_env.lockfile.model import GIT, LOCAL, Lock
from lora_env.project.lines import Line


def locked_name(line: Line, lock: Lock, root: Path) -> str:
    """Return the locked package that a line asks for, or an empty string if the lock has none.

    A folder, an archive or a repository need not say its package's name, and is then matched by its place.
    """
    if line.name or not line.is_direct:
        name = line.name or next(
            # The line cannot be read, which it could while its folder was there.
            (p.name for p in lock.packages if p.source == LOCAL and Path(p.path) == Path(line.text)),
            "",
        )
        return name if name in lock.builds else ""
    if line.folder:
        place = LOCAL, "", relative_to(line.folder, root)
    elif line.git:
        place = GIT, line.git.url, line.subdirectory
    else:
        place = f"url:{line.file}", "", line.subdirectory
    return next((p.name for p in lock.packages if (p.source, p.repository, p.path) == place), "")

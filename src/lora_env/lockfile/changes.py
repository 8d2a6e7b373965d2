"""This module describes how two sets of locked packages differ."""

from __future__ import annotations

from collections.abc import Iterable

from lora_env.lockfile.model import LockedPackage


def changes(before: Iterable[LockedPackage], after: Iterable[LockedPackage]) -> list[str]:
    """Return a line for each package that was added (`+`), removed (`-`) or changed (`~`), sorted by name."""
    old = {package.name: package for package in before}
    new = {package.name: package for package in after}
    lines = []
    for name in sorted(old.keys() | new.keys()):
        if name not in new:
            lines.append(f"- {name} {old[name].build}")
        elif name not in old:
            lines.append(f"+ {name} {new[name].build}")
        elif old[name].build != new[name].build:
            lines.append(f"~ {name} {old[name].build} -> {new[name].build}")
        elif old[name].commit != new[name].commit and new[name].commit:
            lines.append(f"~ {name} {new[name].build} (commit {new[name].commit[:12]})")
        elif [file.sha256 for file in old[name].files] != [file.sha256 for file in new[name].files]:
            lines.append(f"~ {name} {new[name].build} (another file)")
    return lines

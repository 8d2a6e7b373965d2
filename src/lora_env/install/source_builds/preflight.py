"""What stands against building a lock's sources here, said before anything is downloaded."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lora_env import finding_ids
from lora_env.findings import Finding
from lora_env.install.packages.installer import is_wheel, source_in_words
from lora_env.install.selection import LockMatch
from lora_env.lockfile.model import LockedPackage
from lora_env.matrix.judge import TORCH


def against_building(
    fit: LockMatch, packages: Sequence[LockedPackage], *, allowed: bool, needs_git: bool
) -> Iterator[Finding]:
    if not (sources := [package for package in packages if not is_wheel(package)]):
        return
    from lora_env.install.source_builds.toolchain import missing_git, missing_tools

    if not allowed:
        for package in sources:
            message = f"{package.name} must be built from {source_in_words(package)}, which runs its code"
            fix = "Drop --no-build if you trust it, or lock a release that has a wheel."
            yield Finding(finding_ids.SOURCE_BUILD, "error", (package.name,), message, fix)
        return
    yield from missing_git(sources if needs_git else ())
    if names := tuple(package.name for package in sources if package.builds_with_torch):
        if torch := fit.lock.builds.get(TORCH):
            yield from missing_tools(names, fit.judge.flavour(TORCH, torch))
        else:
            message = f"{', '.join(names)} is built against torch, which the lock does not hold"
            yield Finding(
                finding_ids.TOOL_MISSING, "error", names, message, "Add torch to the list, and lock again."
            )

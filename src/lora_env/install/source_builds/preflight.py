"""Check that a lock's source packages can be built on this machine, before anything is downloaded."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lora_env import finding_ids
from lora_env.distributions.source_trees import CPP_ONLY, NOTHING
from lora_env.findings import Finding
from lora_env.install.packages.kinds import describe_source, is_wheel
from lora_env.install.selection import LockMatch
from lora_env.install.source_builds.toolchain import missing_compilers, missing_git
from lora_env.lockfile.model import LockedPackage
from lora_env.matrix.judge import TORCH


def build_obstacles(
    match: LockMatch, packages: Sequence[LockedPackage], *, may_build: bool, needs_git: bool
) -> Iterator[Finding]:
    """Yield an error for each thing that would stop these packages' builds: --no-build, or a missing tool.

    `needs_git` is False if the commits come from a folder of downloads, and not from their repositories.
    """
    to_build = [package for package in packages if not is_wheel(package)]
    if not may_build:
        for package in to_build:
            message = f"{package.name} must be built from {describe_source(package)}, which runs its code"
            fix = "Drop --no-build if you trust it, or lock a release that has a wheel."
            yield Finding(finding_ids.SOURCE_BUILD, "error", (package.name,), message, fix)
        return
    if needs_git:
        yield from missing_git(to_build)
    if extensions := tuple(package.name for package in to_build if package.builds_with_torch):
        if torch := match.lock.builds.get(TORCH):
            # The catalog is asked too, since the locks of earlier releases do not say what is compiled.
            catalog = match.judge.matrix.catalog
            compiled = {
                package.name: package.compiles
                for package in to_build
                if package.builds_with_torch
                and package.compiles != NOTHING
                and catalog.package(package.name).source_build != "with-torch"
            }
            for_gpu = any(compiles != CPP_ONLY for compiles in compiled.values())
            if compiled:
                yield from missing_compilers(
                    [*compiled], match.judge.flavour(TORCH, torch) if for_gpu else None
                )
        else:
            message = f"{', '.join(extensions)} is built against torch, which the lock does not hold"
            fix = "Add torch to the list, and lock again."
            yield Finding(finding_ids.TOOL_MISSING, "error", extensions, message, fix)

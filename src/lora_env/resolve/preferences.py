"""Work out which versions a new lock tries first: its predecessor's, the maintainer's and other targets'."""

from __future__ import annotations

from packaging.version import Version

from lora_env.lockfile.model import GIT, Lock, LockedPackage
from lora_env.matrix.catalog import Catalog
from lora_env.matrix.judge import TORCH
from lora_env.resolve.request import TargetRequest


def is_outside_stack(name: str, catalog: Catalog) -> bool:
    """Return whether a package's version is free of the build of torch and of the GPU."""
    entry = catalog.package(name)
    return not (name == TORCH or entry.column or entry.plugin_column or entry.is_gpu_library)


def preferences(
    request: TargetRequest, existing: Lock | None, catalog: Catalog
) -> tuple[dict[str, LockedPackage], dict[str, Version]]:
    """Return the existing lock's packages to keep, and the versions to try after those.

    The existing lock comes before the maintainer's, so that `-P` lasts, until the maintainer's changes.
    """
    inputs, installed = request.inputs, request.installed or {}
    theirs = inputs.maintainers_lock.versions if inputs.maintainers_lock and not request.upgrade else {}
    theirs = {
        name: version
        for name, version in theirs.items()
        if is_outside_stack(name, catalog) and name not in request.upgrade_packages
    }
    commits = _maintainers_commits(request)
    has_moved = existing and existing.inputs.maintainers_lock not in ("", inputs.maintainers_digest)
    afresh = {*request.upgrade_packages, *installed, *((*theirs, *commits) if has_moved else ())}
    kept = {
        package.name: package
        for package in (existing.packages if existing else ())
        if package.name not in afresh
    }
    return {**commits, **kept}, {**theirs, **request.shared, **installed}


def _maintainers_commits(request: TargetRequest) -> dict[str, LockedPackage]:
    """Return the maintainer's commit for each git line, as the entry that an earlier lock would have had."""
    theirs = request.inputs.maintainers_lock
    return {
        locked.name: LockedPackage(
            name=locked.name,
            version=Version("0"),  # The version is read from the commit.
            source=GIT,
            repository=line.git.url,
            ref=line.git.ref,
            path=line.subdirectory,
            commit=locked.commit,
        )
        for locked in (theirs.commits if theirs and not request.upgrade else ())
        for line in request.inputs.wanted.lines
        if line.git and locked.answers(line) and locked.name not in request.upgrade_packages
    }

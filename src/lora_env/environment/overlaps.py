"""This module finds packages that are installed twice, or that were installed over each other's files."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from lora_env import finding_ids
from lora_env.distributions.binaries.linking import is_shared_library
from lora_env.environment.environments import Environment
from lora_env.environment.venvs import Installed
from lora_env.findings import Finding, Severity
from lora_env.matrix.catalog import Catalog
from lora_env.matrix.judge import TORCH
from lora_env.target import Target


def duplicates(environment: Environment, catalog: Catalog) -> Iterator[Finding]:
    """Yield a finding for each package that has two versions in one site-packages folder."""
    copies: dict[tuple[str, object], list[Installed]] = {}
    for package in environment.all_installed:
        copies.setdefault((package.name, package.info.parent), []).append(package)
    for (name, _), group in sorted(copies.items(), key=lambda item: item[0][0]):
        versions = sorted({package.version for package in group})
        if len(versions) > 1:
            severity: Severity = "error" if catalog.package(name).module else "warning"
            message = (
                f"{name} is installed as {' and as '.join(map(str, versions))}, so its files may be a mix"
            )
            yield Finding(
                finding_ids.DUPLICATE_INSTALL,
                severity,
                (name,),
                message,
                f"Uninstall {name} twice, and install it once.",
            )


def overwritten(environment: Environment, catalog: Catalog, target: Target) -> Iterator[Finding]:
    """Yield a finding for each pair of packages of which one has overwritten the other's code.

    The finding is an error if torch needs the package whose file was lost, and otherwise a warning.
    """
    installed = environment.installed
    owners: dict[str, list[Installed]] = {}
    for package in installed.values():
        for file in package.files():
            is_code = is_shared_library(file) or (file.endswith("/__init__.py") and file.count("/") == 1)
            if (
                is_code
                and package.info.parent == environment.sites[0]
                and not file.startswith(("test", "nvidia/__"))
            ):
                owners.setdefault(file, []).append(package)
    needed_by_torch = {TORCH}
    for _ in range(2):  # Two levels, since torch may get its libraries through a metapackage's extras.
        needed_by_torch |= {
            requirement.name
            for name in needed_by_torch & installed.keys()
            for requirement in installed[name].requires(target, any_extra=name != TORCH)
        }

    reported = set()
    for file, group in sorted(owners.items(), key=lambda item: (not is_shared_library(item[0]), item[0])):
        for first, second in itertools.combinations(sorted(group, key=lambda package: package.name), 2):
            # An `.egg-info` lists its files without hashes, so nothing tells whose copy is on disk.
            hashes = first.record.get(file), second.record.get(file)
            if (first.name, second.name) in reported or None in hashes or hashes[0] == hashes[1]:
                continue
            reported.add((first.name, second.name))
            winner, loser = (first, second) if first.is_unchanged(file) else (second, first)
            finding_id = (
                finding_ids.CUDA_MISMATCH
                if catalog.package(loser.name).is_gpu_library
                else finding_ids.DUPLICATE_INSTALL
            )
            to_keep = loser.name if loser.name in needed_by_torch else "the one that you need"
            yield Finding(
                finding_id,
                "error" if loser.name in needed_by_torch else "warning",
                (loser.name, winner.name),
                f"{winner.name} {winner.version} has overwritten {file} of {loser.name} {loser.version}",
                f"Uninstall both, then install only {to_keep}.",
            )

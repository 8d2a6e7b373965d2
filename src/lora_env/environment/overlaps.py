"""Two versions of one package, and packages that were installed over each other's files."""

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
    copies: dict[tuple[str, object], list[Installed]] = {}
    for found in environment.all_installed:
        copies.setdefault((found.name, found.info.parent), []).append(found)
    for (name, _), group in sorted(copies.items(), key=lambda item: item[0][0]):
        versions = sorted({found.version for found in group})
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
    """It is an error if the files that lost are ones that torch needs."""
    installed = environment.installed
    owners: dict[str, list[Installed]] = {}
    for found in installed.values():
        for file in found.files():
            is_code = is_shared_library(file) or (file.endswith("/__init__.py") and file.count("/") == 1)
            if (
                is_code
                and found.info.parent == environment.sites[0]
                and not file.startswith(("test", "nvidia/__"))
            ):
                owners.setdefault(file, []).append(found)
    needed = {TORCH}
    for _ in range(2):  # torch's libraries may come through a metapackage's extras.
        needed |= {
            n.name
            for name in needed & installed.keys()
            for n in installed[name].requires(target, any_extra=name != TORCH)
        }

    told = set()
    for file, group in sorted(owners.items(), key=lambda item: (not is_shared_library(item[0]), item[0])):
        for one, other in itertools.combinations(sorted(group, key=lambda found: found.name), 2):
            if (one.name, other.name) in told or one.record[file] == other.record[file]:
                continue
            told.add((one.name, other.name))
            winner, loser = (one, other) if one.has_its_own(file) else (other, one)
            fault = (
                finding_ids.CUDA_MISMATCH
                if catalog.package(loser.name).is_gpu_library
                else finding_ids.DUPLICATE_INSTALL
            )
            which = loser.name if loser.name in needed else "the one that you need"
            yield Finding(
                fault,
                "error" if loser.name in needed else "warning",
                (loser.name, winner.name),
                f"{winner.name} {winner.version} has overwritten {file} of {loser.name} {loser.version}",
                f"Uninstall both, then install only {which}.",
            )

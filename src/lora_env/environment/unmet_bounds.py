"""This module checks the version bounds that installed packages declare on each other."""

from __future__ import annotations

from collections.abc import Iterator

from lora_env import finding_ids
from lora_env.environment.environments import Environment
from lora_env.findings import Finding
from lora_env.matrix.catalog import Catalog
from lora_env.target import Target


def unmet_bounds(environment: Environment, catalog: Catalog, target: Target) -> Iterator[Finding]:
    """Yield a finding for each declared bound that the installed version does not meet.

    Working environments often break such bounds, so the finding is only a warning unless the package checks
    the bound when it is imported.
    """
    installed = environment.installed
    for name, package in sorted(installed.items()):
        for requirement in package.requires(target):
            dependency = installed.get(requirement.name)
            if dependency and not requirement.specifier.contains(dependency.version, prereleases=True):
                enforced = requirement.name in catalog.package(name).enforces
                bound = f"{requirement.name}{requirement.specifier}"
                verb = "refuses to load without" if enforced else "asks for"
                yield Finding(
                    finding_ids.LIBRARY_MISMATCH,
                    "error" if enforced else "warning",
                    (name, requirement.name),
                    f"{name} {package.version} {verb} {bound}; it is {dependency.version}",
                    f"Use {bound}, or another version of {name}.",
                )

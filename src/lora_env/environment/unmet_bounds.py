"""What installed packages declare that they need of each other's versions."""

from __future__ import annotations

from collections.abc import Iterator

from lora_env import finding_ids
from lora_env.environment.environments import Environment
from lora_env.findings import Finding
from lora_env.matrix.catalog import Catalog
from lora_env.target import Target


def unmet_bounds(environment: Environment, catalog: Catalog, target: Target) -> Iterator[Finding]:
    """Working environments break such bounds all the time, so it is an error only where one is enforced."""
    installed = environment.installed
    for name, found in sorted(installed.items()):
        for needed in found.requires(target):
            other = installed.get(needed.name)
            if other and not needed.specifier.contains(other.version, prereleases=True):
                enforced = needed.name in catalog.package(name).enforces
                how = "refuses to load without" if enforced else "asks for"
                yield Finding(
                    finding_ids.LIBRARY_MISMATCH,
                    "error" if enforced else "warning",
                    (name, needed.name),
                    f"{name} {found.version} {how} {needed.name}{needed.specifier}; it is {other.version}",
                    f"Use {needed.name}{needed.specifier}, or another version of {name}.",
                )

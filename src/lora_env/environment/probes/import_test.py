"""This module tests that the stack's packages can be imported in the environment's own Python."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from packaging.version import Version

from lora_env import finding_ids
from lora_env.environment.probes.attempts import TIMEOUT_SECONDS, Attempt, Outcome, Prober
from lora_env.findings import Finding
from lora_env.matrix.catalog import Catalog
from lora_env.values import Struct, field

_FIX = "Use another version of the package that the error names."


class Imports(Struct):
    """The result of the import test."""

    versions: dict[str, str] = field(default_factory=dict)
    """The version of each package that could be imported."""
    findings: list[Finding] = field(default_factory=list)
    sees_gpu: bool | None = None
    """This says whether torch found a GPU. It is None if torch was not asked."""

    def add(self, outcome: Outcome, version: Version) -> None:
        """Record the outcome for a package of the stack, of which `version` is installed."""
        name = outcome.attempt.package
        if outcome.error:
            message = f"importing {name} {version} failed: {outcome.error}"
            fix = f"Install {name} again, as `lora-env sync --reinstall` does." if outcome.deleted else _FIX
            self.findings.append(Finding(finding_ids.IMPORT_FAILED, "error", (name,), message, fix))
        elif outcome.absent:
            message = f"{name} holds no module of its name"
            self.findings.append(Finding(finding_ids.IMPORT_FAILED, "warning", (name,), message))
        else:
            self.versions[name] = outcome.version or str(version)


def modules_of(versions: Mapping[str, Version], catalog: Catalog) -> dict[str, str]:
    """Map each installed package that the test covers to the module to import, with torch first.

    A library's inner modules need torch, so without torch only its top module is imported.
    """
    return {
        name: entry.module if "torch" in versions or entry.column else entry.module.partition(".")[0]
        for name, entry in catalog.packages.items()
        if entry.module and name in versions
    }


def stack_attempts(versions: Mapping[str, Version], catalog: Catalog) -> list[Attempt]:
    """Return the import that tests each package of the stack."""
    modules = modules_of(versions, catalog)
    return [Attempt(module, package=name, is_of_stack=True) for name, module in modules.items()]


def try_imports(
    python: Path,
    versions: Mapping[str, Version],
    backend: str,
    catalog: Catalog,
    scratch: Path,
    seconds: float = TIMEOUT_SECONDS,
) -> Imports:
    """Import the packages in a child process of `python`, and return what happened."""
    prober = Prober(python, backend, scratch, seconds)
    imports = Imports()
    for outcome in prober.run(stack_attempts(versions, catalog)):
        imports.add(outcome, versions[outcome.attempt.package])
    imports.sees_gpu = prober.sees_gpu
    return imports

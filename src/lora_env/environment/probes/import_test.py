"""This module tests that the stack's packages can be imported in the environment's own Python."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Mapping
from pathlib import Path

from packaging.version import Version

from lora_env import finding_ids
from lora_env.findings import Finding
from lora_env.matrix.catalog import Catalog
from lora_env.values import Struct, field

_TIMEOUT_SECONDS = 900
_FIX = "Use another version of the package that the error names."


class Imports(Struct):
    """The result of the import test."""

    versions: dict[str, str] = field(default_factory=dict)
    """The version of each package that could be imported."""
    findings: list[Finding] = field(default_factory=list)
    sees_gpu: bool | None = None
    """This says whether torch found a GPU. It is None if torch was not asked."""


def modules_of(versions: Mapping[str, Version], catalog: Catalog) -> dict[str, str]:
    """Map each installed package that the test covers to the module to import, with torch first.

    A library's inner modules need torch, so without torch only its top module is imported.
    """
    return {
        name: entry.module if "torch" in versions or entry.column else entry.module.partition(".")[0]
        for name, entry in catalog.packages.items()
        if entry.module and name in versions
    }


def try_imports(
    python: Path,
    versions: Mapping[str, Version],
    backend: str,
    catalog: Catalog,
    scratch: Path,
    seconds: float = _TIMEOUT_SECONDS,
) -> Imports:
    """Import the packages in one child process of `python`, and return what happened.

    The child writes a line after each import, so a crash or a hang is blamed on the right package.
    """
    modules, output = modules_of(versions, catalog), scratch / "imports.jsonl"
    output.write_bytes(b"")
    probe = Path(__file__).parent / "in_venv" / "probe.py"
    command: list[str | Path] = [python, "-I", probe, output, backend, *modules.values()]
    try:
        process = subprocess.run(
            command, cwd=scratch, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds, check=False
        )
        last = process.stderr.decode("utf-8", "replace").strip().splitlines()[-1:]
        how_it_ended = " ".join([f"Python stopped with exit code {process.returncode}.", *last])
    except subprocess.TimeoutExpired:
        how_it_ended = f"it did not finish in {seconds:g} seconds"
    results = [json.loads(line) for line in output.read_text("utf-8").splitlines()]
    if len(results) < len(modules):
        results.append({"error": how_it_ended})

    imports = Imports(sees_gpu=results[-1].get("gpu") if results else None)
    for name, result in zip(modules, results, strict=False):
        if "version" in result:
            imports.versions[name] = result["version"] or str(versions[name])
        elif "error" in result:
            message = f"importing {name} {versions[name]} failed: {result['error']}"
            fix = (
                f"Install {name} again, as `lora-env sync --reinstall` does." if "deleted" in result else _FIX
            )
            imports.findings.append(Finding(finding_ids.IMPORT_FAILED, "error", (name,), message, fix))
        else:
            imports.findings.append(
                Finding(finding_ids.IMPORT_FAILED, "warning", (name,), f"{name} holds no module of its name")
            )
    return imports

"""Importing the stack's packages in the venv's own Python."""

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

_SECONDS = 900
_FIX = "Use another version of the package that the error names."


class Imports(Struct):
    versions: dict[str, str] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    sees_gpu: bool | None = None


def modules_of(versions: Mapping[str, Version], catalog: Catalog) -> dict[str, str]:
    """By package, in the catalog's order, which has torch first. A library's inner modules need torch."""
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
    seconds: float = _SECONDS,
) -> Imports:
    modules, output = modules_of(versions, catalog), scratch / "imports.jsonl"
    output.write_bytes(b"")
    probe = Path(__file__).parent / "in_venv" / "probe.py"
    command: list[str | Path] = [python, "-I", probe, output, backend, *modules.values()]
    try:
        done = subprocess.run(
            command, cwd=scratch, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds, check=False
        )
        last = done.stderr.decode("utf-8", "replace").strip().splitlines()[-1:]
        ending = " ".join([f"Python stopped with exit code {done.returncode}.", *last])
    except subprocess.TimeoutExpired:
        ending = f"it did not finish in {seconds:g} seconds"
    answers = [json.loads(line) for line in output.read_text("utf-8").splitlines()]
    if len(answers) < len(modules):
        answers.append({"error": ending})

    imports = Imports(sees_gpu=answers[-1].get("gpu") if answers else None)
    for name, answer in zip(modules, answers, strict=False):
        if "version" in answer:
            imports.versions[name] = answer["version"] or str(versions[name])
        elif "error" in answer:
            message = f"importing {name} {versions[name]} failed: {answer['error']}"
            fix = (
                f"Install {name} again, as `lora-env sync --reinstall` does." if "deleted" in answer else _FIX
            )
            imports.findings.append(Finding(finding_ids.IMPORT_FAILED, "error", (name,), message, fix))
        else:
            imports.findings.append(
                Finding(finding_ids.IMPORT_FAILED, "warning", (name,), f"{name} holds no module of its name")
            )
    return imports

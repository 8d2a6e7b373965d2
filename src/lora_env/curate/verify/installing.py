"""This module earns a stack's evidence by running `lock`, `sync` and `check --run` in a scratch folder.

Each command runs in a process of its own, as a user would run it.
"""

from __future__ import annotations

import datetime
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env import finding_ids
from lora_env.errors import LoraEnvError, OutsideError, Refusal
from lora_env.findings import Finding, errors_in
from lora_env.machine.detect import Machine
from lora_env.matrix.judge import TORCH
from lora_env.matrix.load import Matrix
from lora_env.matrix.stacks import PYPI, Cell, Stack
from lora_env.values import Struct, replace

RangeEnd = Literal["newest", "oldest"]
"""Which end of each cell's range of versions is installed."""


class TrialInstall(Struct, frozen=True, kw_only=True):
    """One install of a stack on this machine, into a venv that is deleted afterwards."""

    matrix: Matrix
    stack: Stack
    machine: Machine
    python: str
    range_end: RangeEnd
    options: Sequence[str]
    """The options that each of the three commands gets."""
    environment: Mapping[str, str]
    """The environment variables that each command gets on top of this process's."""

    def run(self) -> dict[str, Any]:
        """Lock, install and run the stack, and return the entry for `evidence/`.

        Refusal is raised if the stack does not work, and another LoraEnvError if it could not be tried.
        """
        backend = ("--backend", self.stack.backends[0])
        requirements = requirements_of(self.matrix, self.stack, self.python, self.range_end)
        with tempfile.TemporaryDirectory(prefix="lora-env-", ignore_cleanup_errors=True) as scratch:
            folder = Path(scratch)
            (lock,) = self.run_command(folder, "lock", *requirements, *backend, "--python", self.python)[
                "locks"
            ]
            if lock["stack"] != self.stack.id:
                message = f"locking the row's own packages chooses {lock['stack'] or 'no stack'} instead"
                raise Refusal(
                    [Finding(finding_ids.FALSE_CELL, "error", (TORCH,), message, "Correct the row.")]
                )
            self.run_command(folder, "sync", lock["path"], "--no-import-test")
            check = self.run_command(folder, "check", "--venv", ".venv", "--run", *backend)
        # `check` only warns about some failed imports, but a stack must import every package that it offers.
        failed = [finding for finding in _findings_in(check) if finding.id == finding_ids.IMPORT_FAILED]
        if failed:
            raise Refusal(replace(finding, severity="error") for finding in failed)
        return self._make_entry(check)

    def run_command(self, folder: Path, *arguments: str) -> dict[str, Any]:
        """Run lora-env in `folder` and return its JSON output. Raise its errors with its exit code."""
        # Unless the user has chosen a cache for uv, that cache is deleted with the venv, so that the disk
        # holds only one stack at a time.
        environment = {"UV_CACHE_DIR": str(folder / "uv"), **os.environ, **self.environment}
        process = subprocess.run(
            [sys.executable, "-m", "lora_env", *arguments, *self.options, "--json"],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            check=False,
        )
        try:
            output: dict[str, Any] = json.loads(process.stdout)
        except ValueError:
            message = f"`lora-env {arguments[0]}` stopped with exit code {process.returncode}"
            raise OutsideError(message, "Check the free memory and disk, then run it again.") from None
        if process.returncode:
            error_type = Refusal if process.returncode == Refusal.exit_code else LoraEnvError
            error = error_type(errors_in(_findings_in(output)), output["details"])
            error.exit_code = process.returncode
            raise error
        return output

    def _make_entry(self, check: Mapping[str, Any]) -> dict[str, Any]:
        """Turn the JSON output of `check --run` into an entry for `evidence/`."""
        catalog, steps, installed = self.matrix.catalog, check["steps"], check["packages"]
        passed = [step for step in steps if step["status"] == "passed"]
        vendor = catalog.backends[self.stack.backends[0]].vendor
        cards = [card for card in self.machine.usable if card.gpu.vendor == vendor]
        ran = bool(cards) and any("LoRA" in step["name"] and step["device"] != "cpu" for step in passed)
        # With several cards, nothing says which of them torch took.
        gpu = " or ".join(dict.fromkeys(card.gpu.name for card in cards))
        names = [name for name, package in catalog.packages.items() if package.module or package.column]
        entry = {
            "stack": self.stack.id,
            "row": self.stack.digest,
            "level": "ran" if ran else "imported",
            "python": self.python,
            "versions": self.range_end,
            "gpu": gpu if ran else "",
            "driver": (cards[0].driver or "") if ran else "",
            "packages": " ".join(f"{name}=={installed[name]}" for name in names if name in installed),
            "passed": [" on ".join(filter(None, (step["name"], step["device"]))) for step in passed],
            "not-tried": [step["name"] for step in steps if step not in passed],
            "date": datetime.datetime.now(datetime.timezone.utc).date().isoformat(),
        }
        return {key: value for key, value in entry.items() if value}


def requirements_of(matrix: Matrix, stack: Stack, python: str, range_end: RangeEnd) -> list[str]:
    """Return requirements for every package that a row offers on this Python.

    NumPy is added, because torch's metadata leaves it out and every trainer has it.
    """
    cells = [cell for column, cell in stack.cells.items() if not cell.unavailable and column != "zluda"]
    lines = [_cell_requirement(matrix, stack, cell, python, range_end) for cell in cells]
    return [f"{TORCH}=={stack.build}", *filter(None, lines), "numpy"]


def _cell_requirement(
    matrix: Matrix, stack: Stack, cell: Cell, python: str, range_end: RangeEnd
) -> str | None:
    """Return the requirement for a cell, or None if none of its releases has a wheel for this Python.

    A cell holds only for the Pythons that its releases have wheels for, which may be fewer than torch's.
    """
    pythons_by_version = {
        version: builds[stack.platform].pythons
        for version, builds in matrix.builds(cell.package).items()
        if cell.index == PYPI and version in cell.versions and stack.platform in builds
    }
    usable = [version for version, pythons in pythons_by_version.items() if python in pythons]
    if pythons_by_version and not usable:
        return None
    oldest = f"=={min(usable)}" if usable else _pin_lower_bound(cell.versions)
    return f"{cell.via or cell.package}{oldest if range_end == 'oldest' else cell.versions}"


def _pin_lower_bound(versions: SpecifierSet) -> SpecifierSet:
    """Return a pin on the lower bound of a range, or the range itself if it has no `>=`."""
    bounds = [clause.version for clause in versions if clause.operator == ">="]
    return SpecifierSet(f"=={max(bounds, key=Version)}") if bounds else versions


def _findings_in(output: Mapping[str, Any]) -> list[Finding]:
    return [
        Finding(item["id"], item["severity"], tuple(item["packages"]), item["message"], item["fix"])
        for item in output["findings"]
    ]

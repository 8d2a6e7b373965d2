"""Earning a stack's evidence: `lock`, `sync` and `check --run`, as a user runs them, in a scratch folder."""

from __future__ import annotations

import datetime
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env import finding_ids
from lora_env.curate.write.editing import Data, RowFile
from lora_env.errors import LoraEnvError, OutsideError, Refusal
from lora_env.findings import Finding
from lora_env.machine.detect import DetectedGpu, Machine
from lora_env.matrix.judge import TORCH
from lora_env.matrix.load import Matrix
from lora_env.matrix.stacks import PYPI, Cell, Stack
from lora_env.values import Struct

_HEAD = "# Written by `lora-env matrix verify --install`. See docs/matrix.md.\nformat = 1\n"


def _oldest(versions: SpecifierSet) -> SpecifierSet:
    floors = [clause.version for clause in versions if clause.operator == ">="]
    return SpecifierSet(f"=={max(floors, key=Version)}") if floors else versions


def _wanted(matrix: Matrix, stack: Stack, cell: Cell, python: str, end: str) -> str | None:
    """A cell holds for the Pythons that its releases have wheels for, which may be fewer than torch's."""
    known = {
        version: builds[stack.platform].pythons
        for version, builds in matrix.builds(cell.package).items()
        if cell.index == PYPI and version in cell.versions and stack.platform in builds
    }
    usable = [version for version, pythons in known.items() if python in pythons]
    if known and not usable:
        return None
    oldest = f"=={min(usable)}" if usable else _oldest(cell.versions)
    return f"{cell.via or cell.package}{oldest if end == 'oldest' else cell.versions}"


def requirements_of(matrix: Matrix, stack: Stack, python: str, end: str) -> list[str]:
    """Every package that the row offers, and NumPy, which metadata leaves out and every trainer has."""
    cells = [cell for column, cell in stack.cells.items() if not cell.unavailable and column != "zluda"]
    lines = [_wanted(matrix, stack, cell, python, end) for cell in cells]
    return [f"{TORCH}=={stack.build}", *filter(None, lines), "numpy"]


class Installation(Struct, frozen=True, kw_only=True):
    matrix: Matrix
    stack: Stack
    machine: Machine
    python: str
    end: str
    options: Sequence[str]
    """For each of the three commands."""
    environment: Mapping[str, str]

    @property
    def _cards(self) -> list[DetectedGpu]:
        vendor = self.matrix.catalog.backends[self.stack.backends[0]].vendor
        return [found for found in self.machine.usable if found.gpu.vendor == vendor]

    def run(self) -> Data:
        """The entry for `evidence/`. Raises Refusal with what the commands found wrong."""
        stack, backend = self.stack, ("--backend", self.stack.backends[0])
        with tempfile.TemporaryDirectory(prefix="lora-env-", ignore_cleanup_errors=True) as scratch:
            folder = Path(scratch)
            wanted = requirements_of(self.matrix, stack, self.python, self.end)
            (lock,) = self._command(folder, "lock", *wanted, *backend, "--python", self.python)["locks"]
            if lock["stack"] != stack.id:
                message = f"its own packages lock as {lock['stack'] or 'no stack'}"
                raise Refusal(
                    [Finding(finding_ids.FALSE_CELL, "error", (TORCH,), message, "Correct the row.")]
                )
            self._command(folder, "sync", lock["path"], "--no-import-test")
            checked = self._command(folder, "check", "--venv", ".venv", "--run", *backend)
        if absent := [finding for finding in _findings(checked) if finding.id == finding_ids.IMPORT_FAILED]:
            raise Refusal(Finding(f.id, "error", f.packages, f.message, f.fix) for f in absent)
        return self._entry(checked)

    def _command(self, folder: Path, *arguments: str) -> dict[str, Any]:
        # Unless the user has chosen a cache for uv, it goes with the venv, so that the disk holds one stack.
        environment = {"UV_CACHE_DIR": str(folder / "uv"), **os.environ, **self.environment}
        done = subprocess.run(
            [sys.executable, "-m", "lora_env", *arguments, *self.options, "--json"],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            check=False,
        )
        try:
            answer: dict[str, Any] = json.loads(done.stdout)
        except ValueError:
            message = f"`lora-env {arguments[0]}` stopped with exit code {done.returncode}"
            raise OutsideError(message, "Check the free memory and disk, then run it again.") from None
        if done.returncode:
            kind = Refusal if done.returncode == Refusal.exit_code else LoraEnvError
            error = kind((f for f in _findings(answer) if f.severity == "error"), answer["details"])
            error.exit_code = done.returncode
            raise error
        return answer

    def _entry(self, checked: Mapping[str, Any]) -> Data:
        catalog, steps = self.matrix.catalog, checked["steps"]
        passed = [step for step in steps if step["status"] == "passed"]
        cards = self._cards
        ran = bool(cards) and any("LoRA" in step["name"] and step["device"] != "cpu" for step in passed)
        # With several cards, nothing says which of them torch took.
        gpu = " or ".join(dict.fromkeys(found.gpu.name for found in cards))
        members = [name for name, entry in catalog.packages.items() if entry.module or entry.column]
        entry = {
            "stack": self.stack.id,
            "row": self.stack.digest,
            "level": "ran" if ran else "imported",
            "python": self.python,
            "versions": self.end,
            "gpu": gpu if ran else "",
            "driver": (cards[0].driver or "") if ran else "",
            "packages": " ".join(
                f"{n}=={checked['packages'][n]}" for n in members if n in checked["packages"]
            ),
            "passed": [" on ".join(filter(None, (step["name"], step["device"]))) for step in passed],
            "not-tried": [step["name"] for step in steps if step not in passed],
            "date": datetime.datetime.now(datetime.timezone.utc).date().isoformat(),
        }
        return {key: value for key, value in entry.items() if value}


def _findings(answer: Mapping[str, Any]) -> list[Finding]:
    return [
        Finding(found["id"], found["severity"], tuple(found["packages"]), found["message"], found["fix"])
        for found in answer["findings"]
    ]


def _key(run: Data) -> tuple[str, ...]:
    return tuple(run.get(key, "") for key in ("stack", "python", "versions", "gpu"))


def evidence_file(folder: Path, platform: str) -> RowFile:
    return RowFile(folder / "evidence" / f"{platform}.toml", "run", _HEAD, _key)


def record(folder: Path, stack: Stack, entry: Data) -> None:
    """Keep a run, in place of those that were made with an earlier form of the row."""
    file = evidence_file(folder, stack.platform)
    file.remove(lambda run: run["stack"] == stack.id and run["row"] != stack.digest)
    file.put(entry, lambda run: ([int(n) for n in re.findall(r"\d+", run["stack"])], _key(run)))
    file.save()


def withdraw(folder: Path, stack: Stack, python: str, end: str) -> None:
    """Forget the run without a GPU that has just failed to repeat."""
    file = evidence_file(folder, stack.platform)
    file.remove(lambda run: _key(run) == (stack.id, python, end, ""))
    file.save()

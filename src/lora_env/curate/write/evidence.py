"""This module keeps the runs of `matrix verify --install` in a matrix folder's `evidence/`."""

from __future__ import annotations

import re
from pathlib import Path

from lora_env.curate.write.editing import RowData, RowFile
from lora_env.matrix.evidence import Run, read_run
from lora_env.matrix.stacks import Stack
from lora_env.tables import Table

_HEADER = "# Written by `lora-env matrix verify --install`. See docs/matrix.md.\nformat = 1\n"


def record_run(folder: Path, stack: Stack, entry: RowData) -> Run:
    """Save and return a run, and delete the runs that were made with an earlier form of the stack's row."""
    file = _open(folder, stack.platform)
    file.remove(lambda run: run["stack"] == stack.id and run["row"] != stack.digest)
    file.put(entry, _run_order)
    file.save()
    return read_run(Table(entry, str(file.path)))


def withdraw_run(folder: Path, stack: Stack, python: str, range_end: str) -> None:
    """Delete the run that an install has just failed to repeat. Runs that were made on a GPU stay."""
    file = _open(folder, stack.platform)
    file.remove(lambda run: _run_key(run) == (stack.id, python, range_end, ""))
    file.save()


def _open(folder: Path, platform: str) -> RowFile:
    return RowFile(folder / "evidence" / f"{platform}.toml", "run", _HEADER, _run_key)


def _run_key(run: RowData) -> tuple[str, ...]:
    return tuple(run.get(key, "") for key in ("stack", "python", "versions", "gpu"))


def _run_order(run: RowData) -> tuple[list[int], tuple[str, ...]]:
    """Order runs by the numbers in the stack's id, so that torch 2.9 comes before 2.10."""
    return [int(number) for number in re.findall(r"\d+", run["stack"])], _run_key(run)

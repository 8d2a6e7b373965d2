"""What `matrix verify --install` saw. A run counts only while its row is as it was then."""

from __future__ import annotations

import re

from lora_env.tables import Table
from lora_env.values import Struct

EARNED = ("ran", "imported")
"""The levels that only a run gives, strongest first."""
ENDS = ("newest", "oldest")


class Run(Struct, frozen=True, kw_only=True):
    stack: str
    row: str
    """The digest of the stack's row."""
    level: str
    python: str
    versions: str
    """Which end of each cell's range was asked for."""
    gpu: str
    driver: str
    packages: tuple[str, ...]
    """The stack's packages as they were installed: `torch==2.10.0+cu128`."""
    passed: tuple[str, ...]
    not_tried: tuple[str, ...]
    date: str


def digest(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{16}", text):
        raise ValueError("a row's digest is 16 hexadecimal digits")
    return text


def read_runs(file: Table) -> list[Run]:
    return [read_run(row) for row in file.format(1).only("format", "run").tables("run")]


def read_run(row: Table) -> Run:
    row.only(
        *("stack", "row", "level", "python", "versions", "gpu", "driver"),
        *("packages", "passed", "not-tried", "date"),
    )
    if row.choice("level", EARNED) == "ran" and not row.text("gpu", ""):
        row.fail("gpu", "is missing; the level `ran` names the GPU")
    return Run(
        stack=row.text("stack"),
        row=row.parsed("row", digest),
        level=row.text("level"),
        python=row.text("python"),
        versions=row.choice("versions", ENDS),
        gpu=row.text("gpu", ""),
        driver=row.text("driver", ""),
        packages=tuple(row.text("packages").split()),
        passed=row.texts("passed", required=True),
        not_tried=row.texts("not-tried"),
        date=row.text("date"),
    )

"""The runs in `evidence/`, which `matrix verify --install` records.

A run raises its stack's level of evidence only while the stack's row is unchanged.
"""

from __future__ import annotations

import re

from lora_env.tables import Table
from lora_env.values import Struct

RUN_LEVELS = ("ran", "imported")
"""The levels of evidence that only a recorded run can give, strongest first."""
RANGE_ENDS = ("newest", "oldest")


class Run(Struct, frozen=True, kw_only=True):
    """The record of one stack being installed and tested."""

    stack: str
    row: str
    """The digest that the stack's row had at the time of the run."""
    level: str
    python: str
    versions: str
    """Whether the `newest` or the `oldest` version in each cell was installed."""
    gpu: str
    driver: str
    packages: tuple[str, ...]
    """The stack's packages as they were installed, such as `torch==2.10.0+cu128`."""
    passed: tuple[str, ...]
    not_tried: tuple[str, ...]
    date: str


def row_digest(text: str) -> str:
    """Return the text if it has the form of a row's digest, and else raise `ValueError`."""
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
    if row.choice("level", RUN_LEVELS) == "ran" and not row.text("gpu", ""):
        row.fail_missing("gpu", "a run of the level `ran` must name its GPU")
    return Run(
        stack=row.text("stack"),
        row=row.parsed("row", row_digest),
        level=row.text("level"),
        python=row.text("python"),
        versions=row.choice("versions", RANGE_ENDS),
        gpu=row.text("gpu", ""),
        driver=row.text("driver", ""),
        packages=tuple(row.text("packages").split()),
        passed=row.texts("passed", required=True),
        not_tried=row.texts("not-tried"),
        date=row.text("date"),
    )

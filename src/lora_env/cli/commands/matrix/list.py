"""`lora-env matrix list` prints a table of stacks for each platform and backend."""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Sequence

from lora_env.cli.arguments import workspace_options
from lora_env.cli.commands.matrix.filters import read_filters
from lora_env.cli.commands.matrix.formatting import align_columns, row_as_json
from lora_env.cli.report import Report
from lora_env.curate.query.listing import Listed
from lora_env.curate.query.wording import python_range
from lora_env.matrix.stacks import EVIDENCE, PYPI
from lora_env.operations.matrix.list import ListOutcome, ListRequest, list_stacks
from lora_env.text import counted

_DEFAULT_COLUMNS = ("torchvision", "xformers", "triton", "bitsandbytes", "zluda")


def run(arguments: argparse.Namespace, report: Report) -> None:
    report.data["stacks"] = []
    request = ListRequest(
        workspace=workspace_options(arguments),
        filters=read_filters(arguments),
        packages=tuple(arguments.packages),
    )
    outcome = list_stacks(request)
    report.add(outcome.findings)
    # Each cell that is shown has to be judged, so only the form that will be printed is made.
    if report.as_json:
        report.data["stacks"] = list(map(row_as_json, outcome.rows))
    elif outcome.rows:
        _print_tables(outcome, report)


def _print_tables(outcome: ListOutcome, report: Report) -> None:
    rows = outcome.rows
    for system, group in itertools.groupby(rows, key=lambda row: row.system):
        of_system = list(group)
        table = _format_table(of_system, outcome.requested_columns)
        needs = dict.fromkeys(row.prerequisites.driver for row in of_system if not row.stack.driver)
        drivers = [f"  driver: {text}" for text in needs if text]
        report.say(f"{system.platform}, {system.backend}", *table, *drivers, "")
    if any(row.first_choice for row in rows):
        report.say("* is what `lock` tries first.")
    levels = {row.stack.evidence for row in rows}
    report.say(
        *(f"{level}: {meaning}" for level, meaning in EVIDENCE.items() if level in levels),
        f"{counted(len(rows), 'stack')}. `lora-env matrix show {rows[0].stack.build}` gives one in full.",
    )


def _format_table(rows: Sequence[Listed], requested_columns: Sequence[str]) -> list[str]:
    """Return a table with the requested columns, or else with the default columns that are not empty."""
    columns = requested_columns or [
        column
        for column in _DEFAULT_COLUMNS
        if not rows[0].extensions and any(row.cell(column) for row in rows)
    ]
    has_drivers = any(row.stack.driver for row in rows)
    lines = [
        [
            "  torch",
            "from",
            "Python",
            *(["driver"] if has_drivers else []),
            *columns,
            *rows[0].extensions,
            "evidence",
        ]
    ]
    for row in rows:
        stack = row.stack
        needed = row.prerequisites.nvidia_driver
        # A late card can need a later release of a branch than other cards do, so its version is given whole.
        driver = needed and f"{needed.partition('.')[0] if needed == stack.driver else needed}+"
        lines.append(
            [
                f"{'*' if row.first_choice else ' '} {stack.build}",
                "PyPI" if stack.index == PYPI else stack.index.partition("/")[0],
                python_range(row.pythons),
                *([driver] if has_drivers else []),
                *(row.cell(column) or "-" for column in columns),
                *row.extensions.values(),
                stack.evidence,
            ]
        )
    return align_columns(lines)

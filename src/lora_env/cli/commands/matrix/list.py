"""`lora-env matrix list`"""

from __future__ import annotations

import argparse
import itertools

from lora_env import finding_ids
from lora_env.cli.commands.matrix.filters import scope_of, table
from lora_env.cli.context import Context
from lora_env.cli.report import Report
from lora_env.curate.query.listing import Listed, asked_in, column_of, listed
from lora_env.curate.query.wording import python_range, stack_as_json
from lora_env.findings import Finding
from lora_env.matrix.stacks import COLUMNS, EVIDENCE, PYPI
from lora_env.text import counted

_USUAL = ("torchvision", "xformers", "triton", "bitsandbytes", "zluda")
NO_STACK = Finding(
    finding_ids.NO_STACK,
    "error",
    (),
    "no stack fits all of that",
    "Drop a filter. `lora-env lock` with the same arguments says what rules each stack out.",
)


def run(arguments: argparse.Namespace, report: Report) -> None:
    report.data["stacks"] = []
    matrix = Context(arguments, report).matrix
    asked = asked_in(arguments.packages, matrix)
    rows = list(listed(matrix, scope_of(arguments, matrix), asked))
    if not rows:
        report.add([NO_STACK])
        return
    if report.as_json:
        report.data["stacks"] = [as_json(row) for row in rows]
        return
    named = [column for column in COLUMNS if any(column_of(matrix, name) == column for name in asked)]
    for system, group in itertools.groupby(rows, key=lambda row: row.system):
        report.say(f"{system.platform}, {system.backend}", *_table(list(group), named), "")
    levels = {row.stack.evidence for row in rows}
    report.say(
        *(["* is what `lock` tries first."] if any(row.first_choice for row in rows) else []),
        *(f"{level}: {meaning}" for level, meaning in EVIDENCE.items() if level in levels),
        f"{counted(len(rows), 'stack')}. `lora-env matrix show {rows[0].stack.build}` gives one in full.",
    )


def as_json(row: Listed) -> dict[str, object]:
    versions = {column: row.cell(column) for column in COLUMNS}
    fits = {"backend": row.system.backend, "pythons": row.pythons, "versions": versions}
    return {**stack_as_json(row.stack), "fits": fits, "first_choice": row.first_choice}


def _table(rows: list[Listed], named: list[str]) -> list[str]:
    columns = named or [column for column in _USUAL if any(row.cell(column) for row in rows)]
    lines = [["  torch", "from", "Python", "driver", *columns, "evidence"]]
    for row in rows:
        stack = row.stack
        lines.append(
            [
                f"{'*' if row.first_choice else ' '} {stack.build}",
                "PyPI" if stack.index == PYPI else stack.index.partition("/")[0],
                python_range(row.pythons),
                stack.driver and f"{stack.driver.partition('.')[0]}+",
                *(row.cell(column) or "-" for column in columns),
                stack.evidence,
            ]
        )
    if not any(row.stack.driver for row in rows):
        lines = [[*line[:3], *line[4:]] for line in lines]
    return table(lines)

"""`lora-env matrix show`"""

from __future__ import annotations

import argparse
from collections.abc import Iterator

from lora_env import finding_ids
from lora_env.cli.commands.matrix.filters import scope_of, table
from lora_env.cli.commands.matrix.list import as_json
from lora_env.cli.context import Context
from lora_env.cli.report import Report
from lora_env.curate.query.answers import runs
from lora_env.curate.query.listing import Listed, listed
from lora_env.curate.query.scope import Scope
from lora_env.curate.query.wording import run_in_words, some_cards
from lora_env.errors import UsageError
from lora_env.findings import Finding
from lora_env.matrix.stacks import EVIDENCE, PYPI, Cell, Stack
from lora_env.target import PLATFORMS
from lora_env.values import asdict


def _names(stack: Stack) -> set[str]:
    return {stack.id, str(stack.torch), str(stack.build), f"{stack.torch}+{stack.flavour}"}


def run(arguments: argparse.Namespace, report: Report) -> None:
    report.data["stacks"] = []
    matrix, name = Context(arguments, report).matrix, arguments.stack.removeprefix("torch==")
    if not any(name in _names(stack) for platform in PLATFORMS for stack in matrix.stacks(platform)):
        raise UsageError(
            f"there is no stack {arguments.stack!r}",
            "Give a stack's id, or a torch as `lora-env matrix list` shows it, such as 2.10.0+cu128.",
        )
    rows = [row for row in listed(matrix, scope_of(arguments, matrix), {}) if name in _names(row.stack)]
    if not rows:
        fix = "Drop the filters to see what it serves."
        report.add(
            [Finding(finding_ids.NO_STACK, "error", (), f"{arguments.stack} does not fit that target", fix)]
        )
    once: dict[Stack, Listed] = {}
    for row in rows:
        once.setdefault(row.stack, row)
    for number, row in enumerate(once.values()):
        served = _served(row)
        report.data["stacks"].append(
            {**as_json(row), "serves": list(served), "runs": [asdict(run) for run in row.stack.runs]}
        )
        report.say(*([""] if number else []), row.stack.id, *table(list(_facts(row, served)), "  "))


def _served(row: Listed) -> dict[str, str]:
    system = row.system
    return {
        arch: some_cards(cards)
        for arch, cards in Scope().cards(system.matrix).items()
        if cards[0].vendor == system.vendor and runs(system.judge(cards[:1], row.pythons[0]), row.stack)
    }


def _source(index: str) -> str:
    return "PyPI" if index == PYPI else index


def _cell(row: Listed, column: str, cell: Cell) -> str:
    if cell.unavailable:
        return f"unavailable: {cell.unavailable}"
    text = f"{cell.package}{cell.versions} from {_source(cell.index)}"
    text += f", as {cell.via}" if cell.via else ""
    return f"{text}; on this target: {row.cell(column) or 'none'}" if row.narrowed else text


def _facts(row: Listed, served: dict[str, str]) -> Iterator[tuple[str, str]]:
    stack = row.stack
    yield "torch", f"{stack.build} from {_source(stack.index)}"
    yield "backend", f"{', '.join(stack.backends)} ({stack.flavour.in_words}) on {stack.platform}"
    if stack.driver:
        yield "driver", f"NVIDIA {stack.driver} or later"
    yield "Python", " ".join(stack.pythons)
    for column, cell in stack.cells.items():
        yield column, _cell(row, column, cell)
    if stack.architectures:
        yield "kernels", " ".join(stack.architectures)
    for number, (arch, cards) in enumerate(served.items()):
        yield "" if number else "serves", f"{arch}: {cards}"
    yield "evidence", f"{stack.evidence}: {EVIDENCE[stack.evidence]}"
    for run in stack.runs:
        yield "run", run_in_words(run)
    yield "source", stack.source

"""`lora-env matrix show` prints everything that the matrix says about a stack."""

from __future__ import annotations

import argparse
from collections.abc import Iterator

from lora_env.cli.arguments import workspace_options
from lora_env.cli.commands.matrix.filters import read_filters
from lora_env.cli.commands.matrix.formatting import align_columns, row_as_json
from lora_env.cli.report import Report
from lora_env.curate.query.listing import Listed
from lora_env.curate.query.wording import run_in_words, some_cards
from lora_env.matrix.stacks import EVIDENCE, PYPI
from lora_env.operations.matrix.show import ShownStack, ShowRequest, show_stacks
from lora_env.values import asdict


def run(arguments: argparse.Namespace, report: Report) -> None:
    report.data["stacks"] = []
    request = ShowRequest(
        workspace=workspace_options(arguments), filters=read_filters(arguments), stack=arguments.stack
    )
    outcome = show_stacks(request)
    report.add(outcome.findings)
    for number, shown in enumerate(outcome.stacks):
        stack = shown.row.stack
        runs = [asdict(run) for run in stack.runs]
        report.data["stacks"].append(
            {**row_as_json(shown.row), "serves": list(shown.served_cards), "runs": runs}
        )
        if number:
            report.say("")
        report.say(stack.id, *align_columns(list(_describe_stack(shown)), "  "))


def _describe_stack(shown: ShownStack) -> Iterator[tuple[str, str]]:
    """Yield the label and the text of each line about a stack."""
    stack = shown.row.stack
    yield "torch", f"{stack.build} from {_index_name(stack.index)}"
    yield "backend", f"{', '.join(stack.backends)} ({stack.flavour.in_words}) on {stack.platform}"
    if driver := shown.row.prerequisites.driver:
        yield "driver", driver
    yield "Python", " ".join(stack.pythons)
    for column in stack.cells:
        yield column, _describe_cell(shown.row, column)
    if stack.architectures:
        yield "kernels", " ".join(stack.architectures)
    for number, (arch, cards) in enumerate(shown.served_cards.items()):
        yield "" if number else "serves", f"{arch}: {some_cards(cards)}"
    yield "evidence", f"{stack.evidence}: {EVIDENCE[stack.evidence]}"
    for run in stack.runs:
        yield "run", run_in_words(run)
    yield "source", stack.source


def _describe_cell(row: Listed, column: str) -> str:
    cell = row.stack.cells[column]
    if cell.unavailable:
        return f"unavailable: {cell.unavailable}"
    text = f"{cell.package}{cell.versions} from {_index_name(cell.index)}"
    text += f", as {cell.via}" if cell.via else ""
    return f"{text}; on this target: {row.cell(column) or 'none'}" if row.narrowed else text


def _index_name(index: str) -> str:
    return "PyPI" if index == PYPI else index

"""`lora-env matrix site`"""

from __future__ import annotations

import argparse

from lora_env import finding_ids
from lora_env.cli.commands.matrix.filters import scope_of
from lora_env.cli.context import Context
from lora_env.cli.report import Report
from lora_env.curate.site.data import page_data
from lora_env.curate.site.page import GENERATOR, page
from lora_env.errors import UsageError
from lora_env.files import display_path, read_text, write_atomically
from lora_env.findings import Finding
from lora_env.text import counted, size_in_words


def run(arguments: argparse.Namespace, report: Report) -> None:
    path = arguments.folder / "index.html"
    if arguments.folder.is_file():
        raise UsageError(f"{arguments.folder} is a file", "Give the folder to write index.html into.")
    if path.exists() and GENERATOR not in read_text(path):
        raise UsageError(f"{path} was not written by lora-env", "Give another folder, or remove that file.")
    matrix = Context(arguments, report).matrix
    data = page_data(matrix, scope_of(arguments, matrix, together=False), report.progress)
    if not data["stacks"]:
        report.add(
            [Finding(finding_ids.NO_STACK, "error", (), "no stack fits all of that", "Drop a filter.")]
        )
        return
    content = page(data).encode()
    write_atomically(path, content)
    report.data["path"] = display_path(path)
    report.say(
        f"Wrote {display_path(path)}: {counted(len(data['stacks']), 'stack')}, {size_in_words(len(content))}."
    )

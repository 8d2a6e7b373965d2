"""`lora-env matrix site` prints where it wrote the page."""

from __future__ import annotations

import argparse

from lora_env.cli.arguments import workspace_options
from lora_env.cli.commands.matrix.filters import read_filters
from lora_env.cli.report import Report, ReportingListener
from lora_env.files import display_path
from lora_env.operations.matrix.site import SiteRequest, write_site
from lora_env.text import counted, size_in_words


def run(arguments: argparse.Namespace, report: Report) -> None:
    request = SiteRequest(
        workspace=workspace_options(arguments), filters=read_filters(arguments), folder=arguments.folder
    )
    outcome = write_site(request, ReportingListener(report))
    report.add(outcome.findings)
    if outcome.path:
        path = report.data["path"] = display_path(outcome.path)
        report.say(f"Wrote {path}: {counted(outcome.stack_count, 'stack')}, {size_in_words(outcome.size)}.")

"""The command `lora-env export`."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from lora_env.cli.arguments import workspace_options
from lora_env.cli.report import Report
from lora_env.files import display_path
from lora_env.operations.export import ExportRequest, export


def run(arguments: argparse.Namespace, report: Report) -> None:
    request = ExportRequest(
        workspace=workspace_options(arguments),
        lockfile=arguments.lockfile,
        format=arguments.format,
        output=None if arguments.output == Path("-") else arguments.output,
    )
    outcome = export(request)
    if request.output:
        files = [display_path(path) for path in outcome.files]
        report.data.update(files=files, commands=outcome.commands)
        report.say(f"Wrote {' and '.join(files)}. To install, in the project's folder:")
        report.say(*(f"  {command}" for command in outcome.commands))
        report.add(outcome.findings)
        return
    report.data["text"] = outcome.text
    if not report.as_json:
        # The text is a file's content, so it is UTF-8 whatever the terminal's encoding, and stands alone.
        sys.stdout.buffer.write(outcome.text.encode())
        sys.stdout.flush()
    report.add(outcome.findings, sys.stderr)

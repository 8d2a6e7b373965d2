"""The command `lora-env run`."""

from __future__ import annotations

import argparse

from lora_env.cli.report import Report
from lora_env.operations.run import RunRequest, run_in_venv


def run(arguments: argparse.Namespace, report: Report) -> None:
    command = arguments.words[1:] if arguments.words[:1] == ["--"] else arguments.words
    report.exit_code = run_in_venv(RunRequest(command=tuple(command), venv=arguments.venv))

"""The command `lora-env remove`."""

from __future__ import annotations

import argparse

from lora_env.cli.list_change import ProgressOnly, list_request, report_list_change
from lora_env.cli.report import Report
from lora_env.operations.remove import remove


def run(arguments: argparse.Namespace, report: Report) -> None:
    report_list_change(report, remove(list_request(arguments, arguments.packages), ProgressOnly(report)))

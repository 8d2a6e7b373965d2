"""The command `lora-env explain`."""

from __future__ import annotations

import argparse

from lora_env.cli.arguments import file_or_standard_input, workspace_options
from lora_env.cli.report import Report, ReportingListener
from lora_env.findings import errors_in
from lora_env.logs.explain import Explanation
from lora_env.matrix.signatures import NONE, UNKNOWN
from lora_env.operations.explain import ExplainRequest, explain_log


def run(arguments: argparse.Namespace, report: Report) -> None:
    request = ExplainRequest(
        workspace=workspace_options(arguments), log=file_or_standard_input(arguments.log)
    )
    explanation = explain_log(request, ReportingListener(report))
    report.data.update(cause=explanation.cause, quote=explanation.quote, seen=explanation.facts.as_json())
    report.say(_headline(explanation))
    if explanation.quote:
        report.say(f"  > {explanation.quote}")
    report.add(explanation.findings)
    report.exit_code = 0  # For this command, finding a fault is success.


def _headline(explanation: Explanation) -> str:
    if explanation.cause == UNKNOWN:
        return "cause: unknown (the log does not tell)"
    if explanation.cause != NONE:
        return f"cause: {explanation.cause}"
    if errors_in(explanation.findings):
        return "cause: none (the failure is not the environment's)"
    return "cause: none (the log shows nothing that stopped the run)"

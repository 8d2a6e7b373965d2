"""`lora-env matrix lint` prints each fault of a matrix with its file and line."""

from __future__ import annotations

import argparse

from lora_env.cli.arguments import workspace_options
from lora_env.cli.report import Report
from lora_env.files import display_path
from lora_env.operations.matrix.lint import LintRequest, lint_matrix
from lora_env.text import counted


def run(arguments: argparse.Namespace, report: Report) -> None:
    report.data["faults"] = []
    outcome = lint_matrix(LintRequest(workspace=workspace_options(arguments), folder=arguments.folder))
    for fault in outcome.faults:
        report.add([fault.finding])
        report.data["faults"].append(
            {
                "id": fault.finding.id,
                "file": display_path(fault.path),
                "line": fault.line,
                "entry": fault.entry,
                "key": fault.key,
            }
        )
    report.add(outcome.findings)
    report.data["files"] = outcome.file_count
    errors = sum(fault.finding.severity == "error" for fault in outcome.faults)
    warnings = len(outcome.faults) - errors
    report.say(
        f"{counted(outcome.file_count, 'file')}: {counted(errors, 'error')}, {counted(warnings, 'warning')}."
    )

"""`lora-env matrix lint`"""

from __future__ import annotations

import argparse

from lora_env import finding_ids
from lora_env.cli.context import Context
from lora_env.cli.report import Report
from lora_env.curate.lint.faults import Fault
from lora_env.curate.lint.run import lint
from lora_env.curate.query.folders import layers_of
from lora_env.files import display_path, read_text
from lora_env.findings import Finding
from lora_env.text import counted


def run(arguments: argparse.Namespace, report: Report) -> None:
    report.data["faults"] = []
    folders = Context(arguments, report).matrix.folders
    if arguments.folder:
        folders = (*layers_of(arguments.folder), *folders[1:])
    linted = lint(list(dict.fromkeys(folder.resolve() for folder in folders)))
    for fault in linted.faults:
        _report(report, fault)
    if linted.damaged:
        message = f"nothing was compared with the malformed rows of: {', '.join(linted.damaged)}"
        report.add(
            [Finding(finding_ids.MATRIX_PARTLY_READ, "note", (), message, "Correct them, then lint again.")]
        )
    errors = sum(fault.severity == "error" for fault in linted.faults)
    warnings = len(linted.faults) - errors
    report.data["files"] = linted.files
    report.say(
        f"{counted(linted.files, 'file')}: {counted(errors, 'error')}, {counted(warnings, 'warning')}."
    )


def _report(report: Report, fault: Fault) -> None:
    path = fault.place.path
    line = fault.line_in(read_text(path)) if path.is_file() else 1
    subject = f"`{fault.full_key}`" if fault.full_key else "the file"
    entry = f" of {fault.place.entry}" if fault.place.entry else ""
    message = f"{display_path(path)}:{line}: {subject}{entry} {fault.problem}"
    report.add([Finding(fault.id, fault.severity, (), message, fault.fix)])
    report.data["faults"].append(
        {
            "id": fault.id,
            "file": display_path(path),
            "line": line,
            "entry": fault.place.entry,
            "key": fault.full_key,
        }
    )

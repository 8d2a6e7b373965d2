"""The command `lora-env check`."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from lora_env.cli.arguments import file_or_standard_input, target_spec, workspace_options
from lora_env.cli.report import Report, ReportingListener
from lora_env.cli.summary import download_size
from lora_env.environment.environments import Environment
from lora_env.files import display_path
from lora_env.findings import errors_in
from lora_env.matrix.judge import TORCH
from lora_env.matrix.load import Matrix
from lora_env.operations.check import CheckListener, CheckRequest, check
from lora_env.operations.steps.verdict import Verdict
from lora_env.text import counted
from lora_env.values import asdict

if TYPE_CHECKING:
    from lora_env.repair.planner import Repair


def run(arguments: argparse.Namespace, report: Report) -> None:
    request = CheckRequest(
        workspace=workspace_options(arguments),
        target=target_spec(arguments),
        venv=arguments.venv,
        package_list=file_or_standard_input(arguments.freeze) if arguments.freeze else None,
        lockfile=arguments.lockfile,
        fix=arguments.fix,
        files=arguments.files,
        run=arguments.run,
        step_seconds=arguments.timeout,
        import_check=not arguments.no_import_check,
    )
    outcome = check(request, _Printer(report, assume_yes=arguments.yes))
    report.data["packages"] = _versions(outcome.verdict)
    if outcome.edited is not None:
        report.data["edited"] = outcome.edited
        report.say(*(f"  edited: {name}" for names in outcome.edited.values() for name in names))
    if outcome.steps is not None:
        report.data["steps"] = [asdict(step) for step in outcome.steps]
        for step in outcome.steps:
            device = f" on {step.device}" if step.device else ""
            report.say(f"  {step.name:<26}{step.status}{device}{': ' if step.detail else ''}{step.detail}")
    report.add(outcome.verdict.findings)
    errors = errors_in(outcome.verdict.findings)
    advice = " `lora-env check --fix`, with the same options, looks for a repair."
    advice = advice if outcome.may_be_repaired else ""
    report.say(f"{counted(len(errors), 'fault')} found.{advice}" if errors else "No fault found.")
    if request.fix and not (errors or request.run or "fix" in report.data):
        report.say(
            "So nothing was changed. If the program still fails, add --run to try the packages themselves."
        )


class _Printer(ReportingListener, CheckListener):
    """Prints what a check announces, and asks the user before a repair."""

    def __init__(self, report: Report, *, assume_yes: bool) -> None:
        super().__init__(report)
        self._assume_yes = assume_yes

    def examined(self, path: Path | None, verdict: Verdict, matrix: Matrix) -> None:
        versions, subject = verdict.inventory.versions, display_path(path) if path else "the list"
        self.report.say(f"Checked {subject} ({counted(len(versions), 'package')}) for {verdict.target}")
        for name, entry in matrix.catalog.packages.items():
            if name in versions and (entry.reader or entry.column):
                self.report.say(f"  {name} {versions[name]}")
        if verdict.imports:
            self.report.say(f"Imports: {verdict.imports.evidence}")
            self.report.data["imports"] = verdict.imports.evidence
        stack = verdict.judge(matrix).stack(versions.get(TORCH))
        self.report.data.update(
            stack=stack.id if stack else None, backend=verdict.target.backend, packages=_versions(verdict)
        )

    def planning_repair(self) -> None:
        self.report.data["fix"] = {"applied": False, "install": {}, "remove": {}}

    def approve(self, repair: Repair, before: Verdict) -> bool:
        report = self.report
        # The user must see what they are asked about, also when standard output is taken by JSON.
        for line in _repair_lines(repair, before):
            (report.progress if report.as_json else report.say)(line)
        report.add(repair.warnings)
        report.data["fix"].update(
            install={name: str(version) for name, version in repair.versions.items()},
            remove={package.name: str(package.version) for package in repair.remove},
            download=download_size(repair.install),
        )
        return self._assume_yes or _user_agrees("Apply it?")

    def repaired(self, environment: Environment) -> None:
        self.report.data["fix"]["applied"] = True
        self.report.say(f"Applied the change to {display_path(environment.root)}.")


def _versions(verdict: Verdict) -> dict[str, str]:
    return {name: str(version) for name, version in verdict.inventory.versions.items()}


def _repair_lines(repair: Repair, before: Verdict) -> list[str]:
    installed = before.inventory.versions
    lines = ["Faults:", *(f"  {error.id}: {error.message}" for error in errors_in(before.findings))]
    lines.append("The smallest change that reaches a known-good stack:")
    for name, version in sorted(repair.versions.items()):
        if name not in installed:
            lines.append(f"  + {name} {version}")
        elif installed[name] == version:
            lines.append(f"  ~ {name} {version} (again)")
        else:
            lines.append(f"  ~ {name} {installed[name]} -> {version}")
    lines += [f"  - {package.name} {package.version}" for package in repair.remove]
    return [*lines, f"Download: {download_size(repair.install)}"]


def _user_agrees(question: str) -> bool:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not (sys.stdin and sys.stdin.isatty()):
        print(file=sys.stderr)  # No terminal has echoed a line end.
    return answer.strip().lower() in ("y", "yes")

"""`lora-env matrix verify` prints what is false in the matrix, and the evidence that each install earned."""

from __future__ import annotations

import argparse

from lora_env.cli.arguments import workspace_options
from lora_env.cli.report import Report, ReportingListener
from lora_env.errors import OutsideError
from lora_env.operations.matrix.extensions import ExtensionRun
from lora_env.operations.matrix.verify import (
    StackVerdict,
    Status,
    VerifyListener,
    VerifyOutcome,
    VerifyRequest,
    verify_stacks,
)
from lora_env.text import counted

_STATUS_WORDS: dict[Status, str] = {
    "true": "true to the wheels",
    "not read": "compared only with the plan and PyPI's builds",
    "false": "false",
    "failed": "failed when installed",
}


def run(arguments: argparse.Namespace, report: Report) -> None:
    report.data["stacks"] = []
    request = VerifyRequest(
        workspace=workspace_options(arguments),
        stacks=tuple(arguments.stacks),
        extensions=arguments.extensions,
        pypi_only=arguments.pypi_only,
        kernels=arguments.kernels,
        install=arguments.install,
        python=arguments.python or "",
        oldest=arguments.oldest,
    )
    outcome = verify_stacks(request, _VerdictReporter(report))
    if outcome.extensions is None:
        report.say(_summarise(outcome))
    elif not request.install:
        report.data["extensions"] = [
            {"package": name, "compared": n} for name, n in outcome.extensions.items()
        ]
        rows = counted(sum(outcome.extensions.values()), "row")
        report.say(
            f"{counted(len(outcome.extensions), 'extension')}: {rows} compared with wheels and listings."
        )


class _VerdictReporter(ReportingListener, VerifyListener):
    """A listener that reports each verdict at once, so that an interrupted run still shows its results."""

    def index_failed(self, error: OutsideError) -> None:
        self.report.fail(error)

    def compared(self, verdict: StackVerdict) -> None:
        self.report.data["stacks"].append(_as_json(verdict))

    def installed(self, verdict: StackVerdict) -> None:
        self.report.data["stacks"][-1] = _as_json(verdict)
        if verdict.failure:
            self.report.fail(verdict.failure)
        if run := verdict.run:
            gpu = f" on the {run.gpu}" if run.gpu else ""
            self.report.say(
                f"{run.stack}: {run.level}{gpu} with Python {run.python}", f"  {' '.join(run.packages)}"
            )

    def imported(self, run: ExtensionRun) -> None:
        entry = {"package": run.package, "stack": run.stack, "imported": run.version or None}
        self.report.data.setdefault("extensions", []).append(entry)
        if run.failure:
            self.report.fail(run.failure)
        else:
            self.report.say(f"{run.stack}: {run.package} {run.version} imported; no kernel was run")


def _as_json(verdict: StackVerdict) -> dict[str, str]:
    earned = {"earned": verdict.run.level} if verdict.run else {}
    return {"id": verdict.stack.id, "status": verdict.status, "evidence": verdict.evidence, **earned}


def _summarise(outcome: VerifyOutcome) -> str:
    statuses = [verdict.status for verdict in outcome.verdicts]
    counts = [
        f"{statuses.count(status)} {words}" for status, words in _STATUS_WORDS.items() if status in statuses
    ]
    summary = f"{counted(len(statuses), 'stack')}: {', '.join(counts)}"
    if outcome.false_facts:
        summary += f"; {counted(len(outcome.false_facts), 'false fact')} in builds/ or wheels/"
    return f"{summary}."

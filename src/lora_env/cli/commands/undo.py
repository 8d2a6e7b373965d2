"""The command `lora-env undo`."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from datetime import datetime

from lora_env.cli.arguments import workspace_options
from lora_env.cli.list_change import ProgressOnly
from lora_env.cli.report import Report
from lora_env.files import display_path
from lora_env.operations.undo import Recorded, UndoOutcome, UndoRequest, list_changes, undo
from lora_env.text import counted


def run(arguments: argparse.Namespace, report: Report) -> None:
    request = UndoRequest(
        workspace=workspace_options(arguments), venv=arguments.venv, import_test=not arguments.no_import_test
    )
    if arguments.list:
        _report_list(report, list_changes(request))
    else:
        _report_outcome(report, undo(request, ProgressOnly(report)))


def _time(change: Recorded) -> datetime:
    return datetime.fromtimestamp(change.entry.time).astimezone()


def _packages(change: Recorded) -> list[str]:
    return sorted(change.entry.venv.signatures) if change.entry.venv else []


def _as_json(change: Recorded) -> dict[str, object]:
    return {
        "command": change.entry.command,
        "time": _time(change).isoformat(timespec="seconds"),
        "files": list(change.entry.files),
        "venv": change.environment and display_path(change.environment),
        "packages": _packages(change),
    }


def _report_list(report: Report, changes: list[Recorded]) -> None:
    report.data["changes"] = list(map(_as_json, changes))
    if not changes:
        report.result("No change is recorded here.")
    for number, change in enumerate(changes, 1):
        names = _packages(change)
        listed = ", ".join(names) if len(names) <= 4 else counted(len(names), "package")
        what = ", ".join(change.entry.files)
        if change.environment:
            what = f"{listed or 'the set-up'} in {display_path(change.environment)}"
        report.result(f"{number:>2}  {_time(change):%a %Y-%m-%d %H:%M}  {change.entry.command}  ({what})")
    if changes:
        report.say("Each `lora-env undo` takes back the first of these.")


def _moves(outcome: UndoOutcome) -> Iterator[str]:
    old, new = outcome.before, outcome.after
    for name in sorted(old.keys() | new.keys()):
        if name not in new:
            yield f"- {name} {old[name]}"
        elif name not in old:
            yield f"+ {name} {new[name]}"
        elif old[name] != new[name]:
            yield f"~ {name} {old[name]} -> {new[name]}"


def _report_outcome(report: Report, outcome: UndoOutcome) -> None:
    change, moves = outcome.undone, list(_moves(outcome))
    files = [display_path(path) for path in outcome.files]
    report.data.update(undone=_as_json(change), files=files, changes=moves, evidence=outcome.evidence)
    report.say(f"Took back `{change.entry.command}` of {_time(change):%a %Y-%m-%d %H:%M}.")
    report.say(*(f"  {'restored' if p.exists() else 'removed'} {display_path(p)}" for p in outcome.files))
    if change.environment:
        where = display_path(change.environment)
        report.say(f"Changes in {where}:" if moves else f"No version changed in {where}.")
        report.say(*(f"  {line}" for line in moves), f"Evidence: {outcome.evidence}")
    report.add(outcome.findings)

"""`lora-env matrix diff` prints the entries that differ, and the targets that would lock differently."""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Iterable, Iterator

from lora_env.cli.commands.matrix.filters import read_filters
from lora_env.cli.report import Report, ReportingListener
from lora_env.curate.query.diff import Edit, Shift
from lora_env.curate.query.wording import python_range
from lora_env.operations.matrix.diff import DiffRequest, diff_matrices
from lora_env.operations.workspace import WorkspaceOptions
from lora_env.text import counted
from lora_env.values import asdict

_MAX_ENTRIES = 40
"""The text shows at most this many entries of each kind."""


def run(arguments: argparse.Namespace, report: Report) -> None:
    report.data.update(entries=[], changes=[])
    request = DiffRequest(
        workspace=WorkspaceOptions(), filters=read_filters(arguments), old=arguments.old, new=arguments.new
    )
    outcome = diff_matrices(request, ReportingListener(report))
    report.data["entries"] = [asdict(entry) for entry in outcome.entries]
    report.data["changes"] = list(map(_as_json, outcome.changes))
    report.say(*_describe_entries(outcome.entries))
    by_system = itertools.groupby(outcome.changes, lambda change: (change.platform, change.backend))
    for (platform, backend), changes in by_system:
        lines = (line for change in changes for line in _describe_change(change))
        report.say(f"{platform}, {backend}", *lines, "")
    report.say(f"{counted(outcome.target_count, 'target')} would lock differently.")


def _as_json(change: Shift) -> dict[str, object]:
    return {
        "platform": change.platform,
        "backend": change.backend,
        "old": change.old,
        "new": change.new,
        "targets": change.targets,
        **asdict(change.question),
    }


def _describe_entries(entries: Iterable[Edit]) -> Iterator[str]:
    for kind, group in itertools.groupby(entries, lambda entry: entry.kind):
        of_kind = list(group)
        for entry in of_kind[:_MAX_ENTRIES]:
            yield f"{entry.change} {kind} {entry.name}{': ' if entry.keys else ''}{', '.join(entry.keys)}"
        if len(of_kind) > _MAX_ENTRIES:
            yield f"and {len(of_kind) - _MAX_ENTRIES} more; --json has them all"
        yield ""


def _describe_change(change: Shift) -> Iterator[str]:
    """Yield a line that says what changes, then the affected GPU architectures by range of Pythons."""
    question = change.question
    if question.about == "pin":
        parts = (("now accepted", change.new), ("now refused", change.old))
        yield "  a pinned torch is " + "; ".join(
            f"{verdict}: {versions}" for verdict, versions in parts if versions
        )
    else:
        condition = f" (with {question.asking})" if question.asking else ""
        condition += f" (on driver {question.driver})" if question.driver else ""
        yield f"  {question.about}{condition}: {change.old or 'none'} -> {change.new or 'none'}"
    by_pythons: dict[str, list[str]] = {}
    for arch, pythons in change.targets.items():
        by_pythons.setdefault(python_range(pythons), []).append(arch)
    for span, architectures in by_pythons.items():
        yield f"      Python {span}: {' '.join(architectures)}"

"""`lora-env matrix add` prints the releases that it read and the rows that it changed."""

from __future__ import annotations

import argparse
from collections.abc import Iterator

from packaging.version import Version

from lora_env.cli.arguments import workspace_options
from lora_env.cli.report import Report, ReportingListener
from lora_env.curate.write.adding import StackChange
from lora_env.files import display_path
from lora_env.operations.matrix.add import AddOutcome, AddRequest, add_releases
from lora_env.text import counted


def run(arguments: argparse.Namespace, report: Report) -> None:
    report.data.update(stacks=[], extensions=[], files=[])
    request = AddRequest(
        workspace=workspace_options(arguments),
        releases=tuple(arguments.releases),
        flavours=tuple(arguments.flavour),
        new=arguments.new,
        extensions=arguments.extensions,
        pypi_only=arguments.pypi_only,
        refresh=arguments.refresh,
        hash_missing=arguments.hash_missing,
        dry_run=arguments.dry_run,
    )
    outcome = add_releases(request, ReportingListener(report))
    report.data["stacks"] = [
        {"id": change.stack.id, "change": change.kind, "keys": change.keys, "path": display_path(change.path)}
        for change in outcome.changes
    ]
    report.data["extensions"] = [
        {"package": one.extension.name, "releases": one.releases, "wheels": one.wheels}
        for one in outcome.extensions
    ]
    report.data["files"] = list(map(display_path, outcome.files))
    report.say(*_describe_reading(outcome), *map(_describe_change, outcome.changes))
    report.add(outcome.findings)
    if outcome.files:
        verb = "Would write" if request.dry_run else "Wrote"
        report.say(f"{verb} {counted(len(outcome.files), 'file')} in {display_path(outcome.folder)}.")
    else:
        report.say("The matrix is up to date; nothing changed.")
    if outcome.failure:
        report.fail(outcome.failure)


def _describe_reading(outcome: AddOutcome) -> Iterator[str]:
    versions: dict[str, set[Version]] = {}
    for build in outcome.builds:
        versions.setdefault(build.package, set()).add(build.version)
    for package in versions:
        yield f"Read {package} {', '.join(map(str, sorted(versions[package])))}"
    for one in outcome.extensions:
        rows = [counted(len(one.releases), "build") + " on PyPI", counted(len(one.wheels), "other wheel")]
        yield f"Recorded for {one.extension.name}: {', '.join(rows)}"
    if outcome.records:
        yield f"Recorded {counted(sum(len(record.files) for record in outcome.records), 'wheel')}"


def _describe_change(change: StackChange) -> str:
    """Return a line with the changed cells and their new versions, then the other changed keys."""
    cells = change.stack.cells
    parts = [f"{key} {cells[key].versions or 'unavailable'}" for key in change.keys if key in cells]
    parts += [key for key in change.keys if key not in cells]
    return f"{change.kind.capitalize()} {change.stack.id}{': ' if parts else ''}{', '.join(parts)}"

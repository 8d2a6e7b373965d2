"""`lora-env matrix gpus` prints each GPU architecture with its cards and the releases that serve it."""

from __future__ import annotations

import argparse
import textwrap
from collections.abc import Iterable, Iterator

from lora_env.cli.arguments import workspace_options
from lora_env.cli.commands.matrix.filters import read_filters
from lora_env.cli.report import Report
from lora_env.operations.matrix.gpus import GpuArchitecture, GpusRequest, list_gpus

_LINE_WIDTH = 100
_NO_BREAK_SPACE = "\xa0"


def run(arguments: argparse.Namespace, report: Report) -> None:
    report.data["gpus"] = []
    request = GpusRequest(
        workspace=workspace_options(arguments),
        filters=read_filters(arguments),
        packages=tuple(arguments.packages),
    )
    outcome = list_gpus(request)
    report.data["gpus"] = list(map(_as_json, outcome.architectures))
    for architecture in outcome.architectures:
        report.say(*_describe(architecture))
    report.add(outcome.findings)


def _as_json(architecture: GpuArchitecture) -> dict[str, object]:
    return {
        "architecture": architecture.name,
        "vendor": architecture.vendor,
        "cards": architecture.cards,
        "min_driver": architecture.min_driver,
        "support": [
            {"platform": support.platform, "backend": support.backend, "torch": [*map(str, support.releases)]}
            for support in architecture.support
        ],
    }


def _describe(architecture: GpuArchitecture) -> Iterator[str]:
    driver = f", driver {architecture.min_driver} or later" if architecture.min_driver else ""
    yield f"{architecture.name} ({architecture.vendor}{driver})"
    yield from _wrap_names(architecture.cards)
    for support in architecture.support:
        oldest, newest = support.releases[0], support.releases[-1]
        releases = oldest if oldest == newest else f"{oldest} to {newest}"
        yield f"    {support.platform:<16}{support.backend:<7}torch {releases}"
    if not architecture.support:
        yield "    no stack"


def _wrap_names(names: Iterable[str]) -> list[str]:
    """Return the names as indented lines, with no name broken across two lines."""
    text = ", ".join(name.replace(" ", _NO_BREAK_SPACE) for name in names)
    lines = textwrap.wrap(
        text, _LINE_WIDTH, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
    )
    return [line.replace(_NO_BREAK_SPACE, " ") for line in lines]

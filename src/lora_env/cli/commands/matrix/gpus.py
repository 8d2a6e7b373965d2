"""`lora-env matrix gpus`"""

from __future__ import annotations

import argparse
import textwrap

from lora_env import finding_ids
from lora_env.cli.commands.matrix.filters import scope_of
from lora_env.cli.context import Context
from lora_env.cli.report import Report
from lora_env.curate.query.answers import System
from lora_env.curate.query.listing import asked_in, fits
from lora_env.findings import Finding
from lora_env.target import Gpu
from lora_env.values import replace

_WIDTH = 100


def run(arguments: argparse.Namespace, report: Report) -> None:
    report.data["gpus"] = []
    matrix = Context(arguments, report).matrix
    asked = asked_in(arguments.packages, matrix)
    scope = scope_of(arguments, matrix, together=False)
    systems = [System(matrix, *system) for system in scope.systems(matrix)]
    every_card = replace(scope, gpus=()).cards(matrix)
    filtered = asked or replace(scope, gpus=()) != type(scope)()
    for arch, cards in scope.cards(matrix).items():
        gpu = cards[0]
        support = {}
        for system in (system for system in systems if system.vendor == gpu.vendor):
            judges = [system.judge([gpu], python, scope.driver) for python in scope.pythons(matrix)]
            stacks = [stack for stack in system.stacks if any(fits(judge, stack, asked) for judge in judges)]
            if stacks:
                support[system] = [str(torch) for torch in sorted({stack.torch for stack in stacks})]
        if support or scope.gpus or not filtered:
            names = [card.name for card in every_card.get(arch, cards)]
            _report(report, gpu, names, matrix.gpus.min_driver(gpu), support)
    if not report.data["gpus"]:
        report.add(
            [
                Finding(
                    finding_ids.NO_STACK,
                    "error",
                    (),
                    "no GPU has a stack that fits all of that",
                    "Drop a filter.",
                )
            ]
        )


def _report(
    report: Report, gpu: Gpu, cards: list[str], driver: str | None, support: dict[System, list[str]]
) -> None:
    report.data["gpus"].append(
        {
            "architecture": gpu.arch,
            "vendor": gpu.vendor,
            "cards": cards,
            "min_driver": driver,
            "support": [
                {"platform": system.platform, "backend": system.backend, "torch": releases}
                for system, releases in support.items()
            ],
        }
    )
    report.say(f"{gpu.arch} ({gpu.vendor}{f', driver {driver} or later' if driver else ''})")
    # A card's name is not broken across lines.
    unbroken = ", ".join(card.replace(" ", "\xa0") for card in cards)
    lines = textwrap.wrap(
        unbroken, _WIDTH, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
    )
    report.say(*(line.replace("\xa0", " ") for line in lines))
    for system, releases in support.items():
        span = " to ".join(dict.fromkeys((releases[0], releases[-1])))
        report.say(f"    {system.platform:<16}{system.backend:<7}torch {span}")
    report.say(*([] if support else ["    no stack"]))

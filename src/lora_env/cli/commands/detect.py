"""The command `lora-env detect`."""

from __future__ import annotations

import argparse

from lora_env.cli.arguments import workspace_options
from lora_env.cli.report import Report
from lora_env.operations.detect import DetectRequest, detect


def run(arguments: argparse.Namespace, report: Report) -> None:
    machine = detect(DetectRequest(workspace=workspace_options(arguments)))
    report.data.update(machine.as_json())
    report.say(f"system  {machine.os} {machine.arch}", f"Python  {machine.python}")
    for card in machine.gpus:
        facts = [
            card.gpu.arch,
            f"{card.memory_mib / 1024:.0f} GiB" if card.memory_mib else "",
            f"driver {card.driver}" if card.driver else "",
            "integrated" if card.integrated else "",
            "" if card in machine.usable else "not used",
        ]
        report.say(f"GPU     {card.gpu.name} ({', '.join(filter(None, facts))})")
    if not machine.gpus:
        report.say("GPU     none found")
    report.add(machine.findings)

"""`lora-env detect`"""

from __future__ import annotations

import argparse

from lora_env.cli.context import Context
from lora_env.cli.report import Report


def run(arguments: argparse.Namespace, report: Report) -> None:
    machine = Context(arguments, report).machine
    report.data.update(machine.as_json())
    report.say(f"system  {machine.os} {machine.arch}", f"Python  {machine.python}")
    for found in machine.gpus:
        facts = [
            found.gpu.arch,
            f"{found.memory_mib / 1024:.0f} GiB" if found.memory_mib else "",
            f"driver {found.driver}" if found.driver else "",
            "integrated" if found.integrated else "",
            "" if found in machine.usable else "not used",
        ]
        report.say(f"GPU     {found.gpu.name} ({', '.join(filter(None, facts))})")
    if not machine.gpus:
        report.say("GPU     none found")
    report.add(machine.findings)

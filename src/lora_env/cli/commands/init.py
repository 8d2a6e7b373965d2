"""The command `lora-env init`."""

from __future__ import annotations

import argparse

from lora_env.cli.arguments import target_spec, workspace_options
from lora_env.cli.report import Report
from lora_env.operations.init import SETTINGS_FILE, InitRequest, init


def run(arguments: argparse.Namespace, report: Report) -> None:
    workspace, target = workspace_options(arguments), target_spec(arguments)
    outcome = init(InitRequest(workspace=workspace, target=target, force=arguments.force))
    report.data.update(path=SETTINGS_FILE, found=outcome.source)
    next_step = "Next: `lora-env lock`, or `lora-env lock --all` for every target."
    report.say(f"Wrote {SETTINGS_FILE} from {outcome.source}. {next_step}")
    report.add(outcome.findings)

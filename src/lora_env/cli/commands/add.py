"""The command `lora-env add`."""

from __future__ import annotations

import argparse

from packaging.utils import canonicalize_name

from lora_env import finding_ids
from lora_env.cli.list_change import ProgressOnly, list_request, report_list_change
from lora_env.cli.report import Report
from lora_env.errors import UsageError
from lora_env.input_options import InputOptions
from lora_env.operations.add import add
from lora_env.values import replace


def run(arguments: argparse.Namespace, report: Report) -> None:
    packages = [*arguments.packages, *(f"-e {folder.strip()}" for folder in arguments.editable)]
    if not packages:
        raise UsageError(
            "no package is named", "Name one, as in `lora-env add wandb`.", id=finding_ids.BAD_USAGE
        )
    allowed = InputOptions(
        allow_source_build=tuple(map(canonicalize_name, arguments.allow_source_build)),
        trust=tuple(arguments.trust),
    )
    request = replace(list_request(arguments, packages), upgrade=arguments.upgrade, allowed=allowed)
    report_list_change(report, add(request, ProgressOnly(report)))

"""The command `lora-env completion`."""

from __future__ import annotations

import argparse

from argcomplete.shell_integration import shellcode

from lora_env.cli.report import Report


def run(arguments: argparse.Namespace, report: Report) -> None:
    print(shellcode(["lora-env"], shell=arguments.shell))

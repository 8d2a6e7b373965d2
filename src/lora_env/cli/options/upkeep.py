"""The commands that look after lora-env itself."""

from __future__ import annotations

import argparse

from lora_env.cli.options import common


def cache(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Example: lora-env cache clean"
    parser.add_argument("action", choices=("dir", "clean"), help="print its folder, or empty it")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def completion(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Example: lora-env completion bash >> ~/.bashrc"
    parser.add_argument("shell", choices=("bash", "zsh", "fish", "powershell"))


COMMANDS: common.Commands = {
    "cache": (cache, "show or empty the cache of pages and metadata"),
    "completion": (completion, "print a script that completes lora-env's words in a shell"),
}

"""The options of `cache` and `completion`, which look after lora-env itself."""

from __future__ import annotations

import argparse

from lora_env.cli.options import common


def cache(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Example: lora-env cache clean"
    parser.add_argument(
        "action", choices=("dir", "clean"), help="dir prints the cache's folder; clean deletes cached data"
    )
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


def completion(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Example: lora-env completion bash >> ~/.bashrc"
    parser.add_argument("shell", choices=("bash", "zsh", "fish", "powershell"))


COMMANDS: common.Commands = {
    "cache": (cache, "show or empty the cache of pages and metadata"),
    "completion": (completion, "print a script that lets the Tab key complete lora-env's commands"),
}

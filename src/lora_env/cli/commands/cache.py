"""The command `lora-env cache`."""

from __future__ import annotations

import argparse

from lora_env.cli.report import Report
from lora_env.files import cache_dir
from lora_env.operations.cache import CleanRequest, clean_cache
from lora_env.text import size_in_words


def run(arguments: argparse.Namespace, report: Report) -> None:
    folder = cache_dir()
    report.data["dir"] = str(folder)
    if arguments.action == "dir":
        report.result(str(folder))
        return
    removed = report.data["removed"] = clean_cache(CleanRequest(folder=folder)).removed_bytes
    about_wheels = "Wheels are in uv's cache: `uv cache clean` empties it."
    report.say(f"Removed {size_in_words(removed)} from {folder}. {about_wheels}")

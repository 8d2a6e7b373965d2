"""The command `lora-env download`."""

from __future__ import annotations

import argparse
from pathlib import Path

from lora_env.cli.arguments import workspace_options
from lora_env.cli.report import Report, ReportingListener
from lora_env.cli.summary import lock_as_json
from lora_env.files import display_path
from lora_env.lockfile.model import Lock
from lora_env.operations.download import DownloadListener, DownloadRequest, download
from lora_env.text import as_command, counted, size_in_words


def run(arguments: argparse.Namespace, report: Report) -> None:
    request = DownloadRequest(
        workspace=workspace_options(arguments),
        output=arguments.output,
        lockfile=arguments.lockfile,
        gpus=tuple(arguments.gpu),
    )
    folder = display_path(request.output)
    outcome = download(request, _Printer(report, folder))
    report.data.update(
        files=sorted(map(display_path, outcome.files)), fetched=sorted(map(display_path, outcome.fetched))
    )
    lockfile, target = display_path(outcome.lockfile), outcome.lock.target
    amount = f"{counted(len(outcome.files), 'file')}, {size_in_words(outcome.total_bytes)}"
    command = as_command(["lora-env", "sync", lockfile, "--wheels", folder])
    report.say(
        f"{folder} holds what {lockfile} needs: {amount} ({len(outcome.fetched)} fetched now).",
        f"On a {target.platform} machine that has Python {target.python}: {command}",
    )
    report.add(outcome.findings)


class _Printer(ReportingListener, DownloadListener):
    """Prints the progress of a download, and names its lock in the JSON even if it then fails."""

    def __init__(self, report: Report, folder: str) -> None:
        super().__init__(report)
        self._folder = folder

    def chose(self, path: Path, lock: Lock) -> None:
        self.report.data.update(lock=lock_as_json(path, lock), folder=self._folder)

"""What a command has to say: text for people, or one JSON object."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any, TextIO

from lora_env.credentials import redacted
from lora_env.errors import LoraEnvError
from lora_env.findings import Finding
from lora_env.operations.listener import Listener
from lora_env.text import printable

_COLOURS = {"error": "1;31", "warning": "1;33", "note": "1;36"}


def _label(severity: str, stream: TextIO) -> str:
    # Windows' old console shows colour codes as text. Windows Terminal sets WT_SESSION.
    understands = os.environ.get("TERM") != "dumb" and (os.name != "nt" or "WT_SESSION" in os.environ)
    is_coloured = understands and not os.environ.get("NO_COLOR") and stream.isatty()
    return f"\x1b[{_COLOURS[severity]}m{severity}\x1b[0m" if is_coloured else severity


class Recording:
    """What a run printed, for a stamp."""

    def __init__(self, note_folder: Callable[[str], None], stop: Callable[[], None]) -> None:
        self.note_folder, self._stop = note_folder, stop
        self.printed: list[str] = []
        self.is_whole = True

    def abandon(self) -> None:
        """The answer rests on more than this machine's files."""
        self.is_whole = False
        self._stop()


class ReportingListener(Listener):
    """A listener that prints what an operation announces."""

    def __init__(self, report: Report) -> None:
        self.report = report

    def progress(self, text: str) -> None:
        self.report.progress(text)

    def notice(self, findings: Iterable[Finding]) -> None:
        self.report.add(findings)


class Report:
    def __init__(self, *, as_json: bool, recording: Recording | None = None) -> None:
        self.recording = recording
        self.as_json = as_json
        self.data: dict[str, Any] = {}
        self.exit_code = 0
        self.quiet = False
        self._findings: list[Finding] = []
        self._details: list[str] = []

    def _print(self, text: str, stream: TextIO, label: str = "") -> None:
        text = label + printable(redacted(text))
        print(f"{text}\n", end="", file=stream, flush=True)  # In one write, since threads report too.
        if self.recording and stream is sys.stdout:
            self.recording.printed.append(f"{text}\n")
        elif self.recording:
            self.recording.abandon()

    def progress(self, text: str) -> None:
        if not self.quiet:
            self._print(text, sys.stderr)

    def say(self, *lines: str) -> None:
        if not self.quiet:
            self.result(*lines)

    def result(self, *lines: str) -> None:
        """What the command was run for, which `--quiet` does not hide."""
        for line in () if self.as_json else lines:
            self._print(line, sys.stdout)

    def add(self, findings: Iterable[Finding], stream: TextIO | None = None) -> None:
        """An error among them makes the answer no."""
        for finding in dict.fromkeys(findings):
            self._findings.append(finding)
            if finding.severity == "error":
                self.exit_code = max(self.exit_code, 1)
            if not (self.as_json or (self.quiet and finding.severity == "note")):
                stream = stream or sys.stdout
                fix = f"\n  {finding.fix}" if finding.fix else ""
                self._print(
                    f"[{finding.id}]: {finding.message}{fix}", stream, _label(finding.severity, stream)
                )

    def fail(self, error: LoraEnvError) -> None:
        """A refusal is a result, and goes to standard output; other failures go to standard error."""
        stream = sys.stdout if error.exit_code == 1 else sys.stderr
        self.add(error.findings, stream)
        self.exit_code = max(self.exit_code, error.exit_code)
        self._details += error.details
        for line in () if self.as_json else error.details:
            self._print(line, stream)

    def finish(self) -> int:
        if self.as_json:
            findings = [finding.as_json() for finding in self._findings]
            text = json.dumps({**self.data, "findings": findings, "details": self._details}, indent=2)
            self._print(text, sys.stdout)
        return self.exit_code

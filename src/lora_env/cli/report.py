"""The output of a command: text for people, or one JSON object.

Every line passes through `Report`, which takes credentials and control characters out of it.
"""

from __future__ import annotations

import errno
import json
import os
import sys
from collections.abc import Iterable
from typing import Any, TextIO

from lora_env.credentials import redacted
from lora_env.errors import LoraEnvError, Refusal
from lora_env.findings import Finding
from lora_env.operations.listener import Listener
from lora_env.text import printable

_COLOURS = {"error": "1;31", "warning": "1;33", "note": "1;36"}


class Report:
    """Prints a command's output as it comes, or collects it for `--json`, and keeps the exit code."""

    def __init__(self, *, as_json: bool, quiet: bool = False, output: TextIO | None = None) -> None:
        self.as_json = as_json
        self.quiet = quiet
        self.data: dict[str, Any] = {}
        """The command's own keys of the JSON object."""
        self.exit_code = 0
        self._output = output or sys.stdout
        self._findings: list[Finding] = []
        self._details: list[str] = []

    def progress(self, text: str) -> None:
        """Print what is being done, on standard error."""
        if not self.quiet:
            _print(text, sys.stderr)

    def say(self, *lines: str) -> None:
        """Print lines that `--quiet` and `--json` leave out."""
        if not self.quiet:
            self.result(*lines)

    def result(self, *lines: str) -> None:
        """Print the answer that the command was run for, which `--quiet` does not leave out."""
        if not self.as_json:
            for line in lines:
                _print(line, self._output)

    def add(self, findings: Iterable[Finding], stream: TextIO | None = None) -> None:
        """Report findings. An error among them makes the exit code at least 1."""
        stream = stream or self._output
        for finding in dict.fromkeys(findings):
            self._findings.append(finding)
            if finding.severity == "error":
                self.exit_code = max(self.exit_code, Refusal.exit_code)
            if not (self.as_json or (self.quiet and finding.severity == "note")):
                fix = f"\n  {finding.fix}" if finding.fix else ""
                _print(f"[{finding.id}]: {finding.message}{fix}", stream, _label(finding.severity, stream))

    def fail(self, error: LoraEnvError) -> None:
        """Report a failure. A refusal is an answer and goes to standard output; the others do not."""
        stream = self._output if isinstance(error, Refusal) else sys.stderr
        self.add(error.findings, stream)
        self.exit_code = max(self.exit_code, error.exit_code)
        self._details += error.details
        if not self.as_json:
            for line in error.details:
                _print(line, stream)

    def finish(self) -> int:
        """Print the JSON object if one was asked for, and return the exit code."""
        if self.as_json:
            findings = [finding.as_json() for finding in self._findings]
            text = json.dumps({**self.data, "findings": findings, "details": self._details}, indent=2)
            _print(text, self._output)
        return self.exit_code


class ReportingListener(Listener):
    """A listener that prints what an operation announces."""

    def __init__(self, report: Report) -> None:
        self.report = report

    def progress(self, text: str) -> None:
        self.report.progress(text)

    def notice(self, findings: Iterable[Finding]) -> None:
        self.report.add(findings)


def _print(text: str, stream: TextIO, label: str = "") -> None:
    # The line end is part of the same write, so that the lines of several threads do not mix.
    try:
        print(f"{label}{printable(redacted(text))}\n", end="", file=stream, flush=True)
    except OSError as error:
        if os.name == "nt" and error.errno == errno.EINVAL:  # This is how Windows reports a closed pipe.
            raise BrokenPipeError from None
        raise


def _label(severity: str, stream: TextIO) -> str:
    """Return the word for a severity, in colour if the stream is a terminal that shows colours."""
    # Windows' old console shows colour codes as text. Windows Terminal, which does not, sets WT_SESSION.
    understands = os.environ.get("TERM") != "dumb" and (os.name != "nt" or "WT_SESSION" in os.environ)
    is_coloured = understands and not os.environ.get("NO_COLOR") and stream.isatty()
    return f"\x1b[{_COLOURS[severity]}m{severity}\x1b[0m" if is_coloured else severity

"""The three ways in which a command can fail, each with its own exit code."""

from __future__ import annotations

from collections.abc import Iterable

from lora_env import finding_ids
from lora_env.finding_ids import FindingId
from lora_env.findings import Finding


class LoraEnvError(Exception):
    """A failure that is reported to the user as findings, never as a traceback.

    `details` are further lines to show with the findings, such as the end of another program's output.
    """

    exit_code: int

    def __init__(self, findings: Iterable[Finding], details: Iterable[str] = ()) -> None:
        self.findings = tuple(findings)
        self.details = tuple(details)
        super().__init__("; ".join(finding.message for finding in self.findings))


class Refusal(LoraEnvError):
    """The command worked and its answer is no, as with a drifted venv, no solution or a stale lock."""

    exit_code = 1


class UsageError(LoraEnvError):
    """The command line is wrong, or an input cannot be read."""

    exit_code = 2

    def __init__(self, message: str, fix: str, *, id: FindingId = finding_ids.BAD_INPUT) -> None:
        super().__init__([Finding(id, "error", (), message, fix)])


class OutsideError(LoraEnvError):
    """Something outside lora-env failed, such as the network, the disk or uv."""

    exit_code = 3

    def __init__(
        self,
        message: str,
        fix: str,
        *,
        id: FindingId = finding_ids.OUTSIDE_FAILURE,
        details: Iterable[str] = (),
    ) -> None:
        super().__init__([Finding(id, "error", (), message, fix)], details)

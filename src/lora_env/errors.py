"""The three ways in which a command fails, each with its exit code."""

from __future__ import annotations

from collections.abc import Iterable

from lora_env import finding_ids
from lora_env.finding_ids import FindingId
from lora_env.findings import Finding


class LoraEnvError(Exception):
    """A failure that the user is told about in words, never by a traceback."""

    exit_code: int

    def __init__(self, findings: Iterable[Finding], details: Iterable[str] = ()) -> None:
        self.findings = tuple(findings)
        self.details = tuple(details)
        super().__init__("; ".join(finding.message for finding in self.findings))


class Refusal(LoraEnvError):
    """The answer is no: drift, no solution, a stale lock."""

    exit_code = 1


class UsageError(LoraEnvError):
    """Bad usage or unreadable input."""

    exit_code = 2

    def __init__(self, message: str, fix: str, *, id: FindingId = finding_ids.BAD_INPUT) -> None:
        super().__init__([Finding(id, "error", (), message, fix)])


class OutsideError(LoraEnvError):
    """The network, the disk or uv failed."""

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

"""Findings, the form in which every error, warning and note reaches the user."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from lora_env.finding_ids import FindingId

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class Finding:
    """One thing that lora-env has to say about packages, a lock or a machine, with advice on fixing it.

    This is a dataclass rather than a struct, because `api` hands it out and imports only the standard
    library.
    """

    id: FindingId
    severity: Severity
    packages: tuple[str, ...]
    message: str
    fix: str = ""

    __replace__ = replace

    def as_json(self) -> dict[str, object]:
        """Return the finding as `--json` prints it."""
        return {
            "id": self.id,
            "severity": self.severity,
            "packages": list(self.packages),
            "message": self.message,
            "fix": self.fix,
        }


class MachineFault(Finding):
    """A finding about a library outside the environment, which no change of packages mends."""


def errors_in(findings: Iterable[Finding]) -> list[Finding]:
    """Return the findings that are errors, leaving out warnings and notes."""
    return [finding for finding in findings if finding.severity == "error"]

"""One verdict about a set of packages, a lock or a machine."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from lora_env.finding_ids import FindingId

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class Finding:
    """A dataclass, since `api` hands it out and imports only the standard library."""

    id: FindingId
    severity: Severity
    packages: tuple[str, ...]
    message: str
    fix: str = ""

    __replace__ = replace

    def as_json(self) -> dict[str, object]:
        return {
            "id": self.id,
            "severity": self.severity,
            "packages": list(self.packages),
            "message": self.message,
            "fix": self.fix,
        }


def errors_in(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]

"""What `check` learned from the imports, and how that joins the findings of the matrix's rules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from lora_env import finding_ids
from lora_env.findings import Finding
from lora_env.values import Struct

if TYPE_CHECKING:
    from lora_env.imports.roots import TrainerCode
    from lora_env.imports.walk import Packages, WalkResult

SEVERITIES = ("error", "warning", "note")


class ImportsRead(Struct, frozen=True):
    """The outcome of reading the imports. Only that of an installed environment has its code and its walk."""

    evidence: str
    """How much was read, in words."""
    findings: Sequence[Finding] = ()
    code: TrainerCode | None = None
    packages: Packages | None = None
    walk: WalkResult | None = None

    def joined_with(self, known: list[Finding]) -> list[Finding]:
        """Return all the findings, errors first.

        A fault between two packages is said once: by the graver finding, and else by the known one.
        """

        def rank(finding: Finding) -> int:
            return SEVERITIES.index(finding.severity)

        def is_same(one: Finding, other: Finding) -> bool:
            return len(one.packages) == 2 and set(one.packages) == set(other.packages)

        new = [f for f in self.findings if not any(is_same(f, k) and rank(k) <= rank(f) for k in known)]
        return sorted([*(k for k in known if not any(is_same(f, k) for f in new)), *new], key=rank)


def not_read(cause: str, fix: str) -> ImportsRead:
    note = Finding(finding_ids.IMPORTS_UNREAD, "note", (), f"the imports were not read, since {cause}", fix)
    return ImportsRead(f"not read, since {cause}", [note])

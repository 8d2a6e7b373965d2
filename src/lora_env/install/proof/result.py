"""What a proof tried, and what it found."""

from __future__ import annotations

from typing import Literal

from lora_env.findings import Finding, errors_in
from lora_env.values import Struct


class Failure(Struct, frozen=True, kw_only=True):
    """An import or a start that failed, with the packages of which another version might mend it."""

    finding: Finding
    error: str
    """The exception or the last line. It tells whether a later failure is the same one."""
    caller: str = ""
    """The package whose code failed. It is empty for the trainer's own code."""
    provider: str = ""
    """The package that lacks what the caller asked for, or in which the failure arose."""
    suspects: tuple[str, ...] = ()
    """The packages that may be at fault, likeliest first. There are none if the cause is not a package."""
    missing_module: str = ""
    missing_name: str = ""
    refused_keyword: str = ""
    """What the caller passes and the provider does not take, such as "show_label to Image"."""
    may_be_a_dependency: bool = False
    """The error is of the kind that a changed dependency causes, and does not say which one."""
    wants_gpu: bool = False
    lacks_program: bool = False
    """The command could not be run at all."""


class Start(Struct, frozen=True):
    """How one `start` command ended."""

    command: tuple[str, ...]
    outcome: Literal["passed", "asked-for-gpu", "failed"]


class Proof(Struct, frozen=True, kw_only=True):
    """The result of importing an environment's packages and running the `start` commands in it."""

    imported: dict[str, str]
    """The version that each package of the stack reported."""
    starts: tuple[Start, ...]
    evidence: str
    """Exactly what was tried, in words."""
    findings: list[Finding]
    failures: list[Failure]
    """The failures that are errors."""
    digest: str
    trainer_files: tuple[str, ...]

    @property
    def passed(self) -> bool:
        return not errors_in(self.findings)

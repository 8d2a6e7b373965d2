"""Narrow a requirement list to one target: the lines that apply there, and the flavour that they name."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum

from packaging.version import Version

from lora_env import finding_ids
from lora_env.errors import UsageError
from lora_env.findings import Finding
from lora_env.matrix.flavours import Flavour
from lora_env.matrix.judge import TORCH, Judge
from lora_env.platforms import applies
from lora_env.project.lines import COMMAND_LINE, Line
from lora_env.project.requirements import RequirementList
from lora_env.resolve.extensions.names import with_published_names
from lora_env.resolve.root_requirements import RootRequirement
from lora_env.resolve.stacks.ranking import Ranking
from lora_env.values import Struct, field, replace


class KeepReason(Enum):
    """The reason for preferring one stack over newer ones. Its value is shown to the user."""

    LOCKED = "the existing lock has it"
    INSTALLED = "it is installed, and is known-good here"
    NEAREST = "the known-good stack nearest to the list's pins"


class TargetProblem(Struct, frozen=True, kw_only=True):
    """What has to be resolved for one target: its lines, and the preferences that steer the search."""

    judge: Judge
    lines: list[Line]
    flavour: Flavour | None
    """The flavour that the list asks for by naming one of PyTorch's indexes."""
    findings: list[Finding]
    """Notes on the lines and the indexes that were set aside for this target."""
    trust: frozenset[str] = frozenset()
    """The third parties whose wheels of extensions may be used."""
    keep: str | None = None
    """The id of the stack to prefer over newer ones."""
    keep_reason: KeepReason = KeepReason.LOCKED
    most_stacks: int | None = None
    """The search gives up after this many stacks have failed. None means no limit."""
    preferred_versions: Mapping[str, Version] = field(default_factory=dict)
    """For each pin that `--loosen` has freed, the version to stay close to."""

    def ranking(
        self,
        requirements: Mapping[str, RootRequirement],
        *,
        adds_torchvision: bool,
        torch_at_cutoff: Version | None = None,
    ) -> Ranking:
        """Rank the builds of torch for these requirements.

        An existing lock's stack loses its preference if its torch is newer than `--exclude-newer` allows.
        """
        if adds_torchvision:
            requirements = {
                **requirements,
                "torchvision": replace(requirements.get("torchvision", RootRequirement()), required=True),
            }
        kept_is_too_new = torch_at_cutoff and any(
            stack.id == self.keep and stack.torch > torch_at_cutoff for stack in self.judge.stacks
        )
        keep = None if kept_is_too_new and self.keep_reason is KeepReason.LOCKED else self.keep
        return Ranking(
            self.judge,
            requirements,
            flavour=self.flavour,
            keep=keep,
            torch_at_cutoff=torch_at_cutoff,
            trust=self.trust,
        )


def problem_for(judge: Judge, wanted: RequirementList) -> TargetProblem:
    """Return the part of a requirement list that applies to the judge's target."""
    lines, findings = _leave_out(judge, [line for line in wanted.lines if applies(line.marker, judge.target)])
    lines, renamed = with_published_names(judge, lines)
    flavour, unused = _flavour(judge, wanted)
    return TargetProblem(
        judge=judge, lines=lines, flavour=flavour, findings=[*findings, *renamed, *unused], trust=wanted.trust
    )


def _flavour(judge: Judge, wanted: RequirementList) -> tuple[Flavour | None, list[Finding]]:
    """Return the flavour that the list's index lines select, or None and a note on each unused index.

    An index for another vendor's GPUs is passed over, so that a list written for CUDA also locks for ROCm. To
    insist on a flavour, a list has to pin a label such as `+cu121`.
    """
    target = judge.target
    backend = judge.matrix.catalog.backends[target.backend]
    named = {one.flavour: one.line for one in reversed(wanted.flavours) if applies(one.line.marker, target)}
    own = [
        flavour
        for flavour in reversed(named)
        if flavour.family == backend.family and flavour.name in (backend.flavours or [flavour.name])
    ]
    # On macOS the `cpu` index holds the only build. Elsewhere a list that names it gets CPU builds,
    # which the judge then refuses for a GPU.
    usable = own or [flavour for flavour in named if flavour.family == "cpu" and target.os != "macos"]
    if len(usable) > 1:
        first, second = (f"{flavour} ({named[flavour].origin})" for flavour in usable[:2])
        raise UsageError(f"the lists name PyTorch's indexes for both {first} and {second}", "Keep one.")
    if usable:
        return usable[0], []
    return None, [
        Finding(
            finding_ids.INDEX_UNUSED,
            "note",
            (TORCH,),
            f"the index for {flavour} ({line.origin}) is not used, since the backend is {target.backend}",
        )
        for flavour, line in named.items()
        if flavour.family != "cpu"
    ]


def _leave_out(judge: Judge, lines: list[Line]) -> tuple[list[Line], list[Finding]]:
    """Return the lines to keep, and a warning for each package that the backend has to do without.

    A package is dropped only if every stack marks it `leave_out`, and never if the user typed its name.
    """
    kept, findings = [], []
    for line in lines:
        column = judge.matrix.catalog.package(line.name).column
        cells = [stack.cells[column] for stack in judge.stacks] if column else []
        is_users_own = line.origin == COMMAND_LINE or line.constraint
        if cells and all(cell.leave_out for cell in cells) and not is_users_own:
            message = f"{line.name} ({line.origin}) is left out: {cells[-1].unavailable}"
            fix = f"Do not use the trainer's options that need {line.name}."
            findings.append(
                Finding(
                    finding_ids.UNSUPPORTED_ON[judge.target.backend], "warning", (line.name,), message, fix
                )
            )
        else:
            kept.append(line)
    return kept, findings

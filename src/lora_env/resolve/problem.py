"""What is asked of one target: the lines that apply to it, and the flavour that they name."""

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
from lora_env.resolve.root_requirements import RootRequirement
from lora_env.resolve.stacks.ranking import Ranking
from lora_env.values import Struct, field, replace


class KeepReason(Enum):
    """The reason for preferring one stack over newer ones. Its value is shown to the user."""

    LOCKED = "the existing lock has it"
    INSTALLED = "it is installed, and is known-good here"
    NEAREST = "the known-good stack nearest to the list's pins"


class TargetProblem(Struct, frozen=True, kw_only=True):
    judge: Judge
    lines: list[Line]
    flavour: Flavour | None
    findings: list[Finding]
    """What was set aside, and why."""
    keep: str | None = None
    """The stack to prefer."""
    keep_reason: KeepReason = KeepReason.LOCKED
    most_stacks: int | None = None
    preferred_versions: Mapping[str, Version] = field(default_factory=dict)

    def ranking(
        self,
        asked: Mapping[str, RootRequirement],
        *,
        adds_torchvision: bool,
        torch_at_cutoff: Version | None = None,
    ) -> Ranking:
        if adds_torchvision:
            asked = {
                **asked,
                "torchvision": replace(asked.get("torchvision", RootRequirement()), required=True),
            }
        is_late = torch_at_cutoff and any(
            stack.id == self.keep and stack.torch > torch_at_cutoff for stack in self.judge.stacks
        )
        keep = None if is_late and self.keep_reason is KeepReason.LOCKED else self.keep
        return Ranking(self.judge, asked, flavour=self.flavour, keep=keep, torch_at_cutoff=torch_at_cutoff)


def problem_for(judge: Judge, wanted: RequirementList) -> TargetProblem:
    lines, findings = _leave_out(judge, [line for line in wanted.lines if applies(line.marker, judge.target)])
    flavour, unused = _flavour(judge, wanted)
    return TargetProblem(judge=judge, lines=lines, flavour=flavour, findings=[*findings, *unused])


def _flavour(judge: Judge, wanted: RequirementList) -> tuple[Flavour | None, list[Finding]]:
    """An index of another vendor's builds is only an offer. A pin such as `+cu121` is what insists."""
    target = judge.target
    backend = judge.matrix.catalog.backends[target.backend]
    named = {one.flavour: one.line for one in reversed(wanted.flavours) if applies(one.line.marker, target)}
    own = [
        flavour
        for flavour in reversed(named)
        if flavour.family == backend.family and flavour.name in (backend.flavours or [flavour.name])
    ]
    # On macOS the `cpu` index holds the only build. Elsewhere it is the drift that must be refused.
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
    """Drop a list's packages that no stack of the backend can carry, where the matrix says to."""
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

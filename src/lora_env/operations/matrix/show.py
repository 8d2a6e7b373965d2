"""`lora-env matrix show` finds the stacks of one name, and the GPUs that each of them serves."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from lora_env import finding_ids
from lora_env.curate.query.answers import runs
from lora_env.curate.query.listing import Listed, listed
from lora_env.curate.query.scope import Scope
from lora_env.errors import UsageError
from lora_env.findings import Finding
from lora_env.matrix.stacks import Stack
from lora_env.operations.matrix.filters import Filters, resolve_filters
from lora_env.operations.workspace import Workspace, WorkspaceOptions
from lora_env.target import PLATFORMS, Gpu
from lora_env.values import Struct


class ShowRequest(Struct, frozen=True, kw_only=True):
    """Which stacks to show."""

    workspace: WorkspaceOptions
    filters: Filters
    stack: str
    """A stack's id, or a version of torch such as `2.10.0+cu128`, which may stand for several stacks."""


class ShownStack(Struct, frozen=True, kw_only=True):
    """A stack, with the GPUs that its torch runs on."""

    row: Listed
    served_cards: Mapping[str, Sequence[Gpu]]
    """The cards of each architecture that the stack serves."""


class ShowOutcome(Struct, frozen=True, kw_only=True):
    """The stacks of the requested name that pass the filters, or the finding that says that none does."""

    stacks: tuple[ShownStack, ...] = ()
    findings: tuple[Finding, ...] = ()


def show_stacks(request: ShowRequest) -> ShowOutcome:
    """Return the stacks that have the requested name and pass the filters."""
    matrix = Workspace(request.workspace).matrix
    name = request.stack.removeprefix("torch==")
    if not any(name in _names_of(stack) for platform in PLATFORMS for stack in matrix.stacks(platform)):
        raise UsageError(
            f"there is no stack {request.stack!r}",
            "Give a stack's id, or a torch as `lora-env matrix list` shows it, such as 2.10.0+cu128.",
        )
    # A stack is listed once for each of its backends, and is shown only for the first.
    rows: dict[Stack, Listed] = {}
    for row in listed(matrix, resolve_filters(request.filters, matrix), {}):
        if name in _names_of(row.stack):
            rows.setdefault(row.stack, row)
    if not rows:
        message, fix = f"{request.stack} does not fit that target", "Drop the filters to see what it serves."
        return ShowOutcome(findings=(Finding(finding_ids.NO_STACK, "error", (), message, fix),))
    return ShowOutcome(
        stacks=tuple(ShownStack(row=row, served_cards=_served_cards(row)) for row in rows.values())
    )


def _names_of(stack: Stack) -> set[str]:
    return {stack.id, str(stack.torch), str(stack.build), f"{stack.torch}+{stack.flavour}"}


def _served_cards(row: Listed) -> dict[str, list[Gpu]]:
    """Return the cards that a stack's torch runs on, by architecture, whichever GPUs the filters name."""
    system = row.system
    return {
        arch: cards
        for arch, cards in Scope().cards(system.matrix).items()
        if cards[0].vendor == system.vendor and runs(system.judge(cards[:1], row.pythons[0]), row.stack)
    }

"""`lora-env matrix gpus` finds the releases of torch that serve each GPU architecture."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from packaging.version import Version

from lora_env import finding_ids
from lora_env.curate.query.answers import System
from lora_env.curate.query.listing import fits, parse_requirements
from lora_env.curate.query.scope import Scope
from lora_env.findings import Finding
from lora_env.operations.matrix.filters import Filters, resolve_filters
from lora_env.operations.workspace import Workspace, WorkspaceOptions
from lora_env.resolve.root_requirements import RootRequirement
from lora_env.target import Gpu
from lora_env.values import Struct, replace


class GpusRequest(Struct, frozen=True, kw_only=True):
    """Which GPUs to list, and which stacks count as serving them."""

    workspace: WorkspaceOptions
    filters: Filters
    packages: tuple[str, ...] = ()
    """Requirements that a stack must meet, such as `torch==2.5.1` and `xformers`."""


class Support(Struct, frozen=True, kw_only=True):
    """The releases of torch that serve a GPU architecture with one backend on one platform."""

    platform: str
    backend: str
    releases: tuple[Version, ...]
    """Oldest first, and never empty."""


class GpuArchitecture(Struct, frozen=True, kw_only=True):
    """A GPU architecture, with its cards and the releases of torch that serve it."""

    name: str
    vendor: str
    cards: tuple[str, ...]
    min_driver: str | None
    support: tuple[Support, ...]


class GpusOutcome(Struct, frozen=True, kw_only=True):
    """The architectures that pass the filters, or the finding that says that none does."""

    architectures: tuple[GpuArchitecture, ...] = ()
    findings: tuple[Finding, ...] = ()


def list_gpus(request: GpusRequest) -> GpusOutcome:
    """Return the GPU architectures that pass the filters, each with the releases of torch that serve it."""
    matrix = Workspace(request.workspace).matrix
    requirements = parse_requirements(request.packages, matrix)
    scope = resolve_filters(request.filters, matrix, mixed_vendors=True)
    systems = [System(matrix, platform, backend) for platform, backend in scope.systems(matrix)]
    all_cards = replace(scope, gpus=()).cards(matrix)
    # An architecture that no stack serves is listed if the user named it, or gave no filter at all.
    lists_unserved = bool(scope.gpus) or (not requirements and scope == Scope())

    architectures = []
    for name, cards in scope.cards(matrix).items():
        # Unless a card is named, the answer is for the architecture, not for a late card of it.
        gpu = cards[0] if scope.gpus else replace(cards[0], name=name)
        support = tuple(_find_support(gpu, systems, scope, requirements))
        if support or lists_unserved:
            architectures.append(
                GpuArchitecture(
                    name=name,
                    vendor=gpu.vendor,
                    cards=tuple(card.name for card in all_cards.get(name, cards)),
                    min_driver=matrix.gpus.min_driver(gpu),
                    support=support,
                )
            )
    if not architectures:
        message = "no GPU has a stack that fits all of that"
        return GpusOutcome(findings=(Finding(finding_ids.NO_STACK, "error", (), message, "Drop a filter."),))
    return GpusOutcome(architectures=tuple(architectures))


def _find_support(
    gpu: Gpu, systems: Sequence[System], scope: Scope, requirements: Mapping[str, RootRequirement]
) -> Iterator[Support]:
    """Yield each platform and backend on which some stack serves the GPU, with any Python of the scope."""
    for system in systems:
        if system.vendor != gpu.vendor:
            continue
        judges = [system.judge([gpu], python, scope.driver) for python in scope.pythons(system.matrix)]
        releases = {
            stack.torch
            for stack in system.stacks
            if any(fits(judge, stack, requirements) for judge in judges)
        }
        if releases:
            yield Support(platform=system.platform, backend=system.backend, releases=tuple(sorted(releases)))

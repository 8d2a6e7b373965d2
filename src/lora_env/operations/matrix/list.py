"""`lora-env matrix list` finds the stacks that fit a GPU, a platform, a Python or some packages."""

from __future__ import annotations

from collections.abc import Mapping

from lora_env import finding_ids
from lora_env.curate.query.extensions import offer
from lora_env.curate.query.listing import Listed, column_of, listed, parse_requirements
from lora_env.findings import Finding
from lora_env.matrix.stacks import COLUMNS
from lora_env.operations.matrix.extensions import split_extensions
from lora_env.operations.matrix.filters import Filters, resolve_filters
from lora_env.operations.workspace import Workspace, WorkspaceOptions
from lora_env.resolve.root_requirements import RootRequirement
from lora_env.values import Struct, replace


class ListRequest(Struct, frozen=True, kw_only=True):
    """Which stacks to list."""

    workspace: WorkspaceOptions
    filters: Filters
    packages: tuple[str, ...] = ()
    """Requirements that a stack must meet, such as `torch==2.5.1` and `xformers`."""


class ListOutcome(Struct, frozen=True, kw_only=True):
    """The stacks that fit, or the finding that says that none does."""

    rows: tuple[Listed, ...] = ()
    """Grouped by platform and backend, with the newest torch first in each group."""
    requested_columns: tuple[str, ...] = ()
    """The columns that the requested packages belong to."""
    findings: tuple[Finding, ...] = ()


def list_stacks(request: ListRequest) -> ListOutcome:
    """Return the stacks that pass the filters and carry the requested packages."""
    matrix = Workspace(request.workspace).matrix
    wanted, others = split_extensions(request.packages, matrix, every=False)
    requirements = parse_requirements(others, matrix)
    extensions = {
        one.name: RootRequirement(one.specifier, frozenset(one.extras), required=True) for one in wanted
    }
    stacks = listed(matrix, resolve_filters(request.filters, matrix), {**requirements, **extensions})
    rows = tuple(row for row in (_with_offers(row, extensions) for row in stacks) if row.judges)
    if not rows:
        fix = "Drop a filter. `lora-env lock` with the same arguments says what rules each stack out."
        return ListOutcome(
            findings=(Finding(finding_ids.NO_STACK, "error", (), "no stack fits all of that", fix),)
        )
    columns = {column_of(matrix, name) for name in requirements}
    return ListOutcome(rows=rows, requested_columns=tuple(column for column in COLUMNS if column in columns))


def _with_offers(row: Listed, extensions: Mapping[str, RootRequirement]) -> Listed:
    """Return a row with what it has of each extension, narrowed to the Pythons that have all of them."""
    judges, newest = [], {}
    for judge in row.judges:
        offers = {
            name: offer(judge, row.stack, extension, requested)
            for name, requested in extensions.items()
            if (extension := judge.matrix.extension(name))
        }
        if all(offers.values()):
            judges.append(judge)
            newest = offers
    return replace(row, judges=tuple(judges), extensions=newest)

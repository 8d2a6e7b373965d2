"""The step behind `lock --allow-unlisted`: reading releases that the matrix lacks from their wheels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing

from lora_env.curate.derive.builds import WheelReader
from lora_env.curate.derive.plan import Plan
from lora_env.curate.write.unlisted import UnlistedReleases
from lora_env.index.sources import Sources
from lora_env.matrix.judge import TORCH
from lora_env.matrix.load import Matrix
from lora_env.operations.listener import Listener
from lora_env.platforms import applies
from lora_env.resolve.fetch.fetcher import Fetcher
from lora_env.resolve.request import TargetRequest
from lora_env.resolve.root_requirements import RootRequirement, merge
from lora_env.target import numbers


def with_unlisted_releases(
    matrix: Matrix, open_sources: Callable[[], Sources], requests: Sequence[TargetRequest], listener: Listener
) -> Matrix:
    """Return the matrix together with the releases that it lacks. No file of the matrix is written."""
    plan = Plan(matrix.folders)
    pythons = {*plan.pythons, *(request.target.python for request in requests)}
    plan.pythons = tuple(sorted(pythons, key=numbers))
    with open_sources() as sources, closing(Fetcher(matrix, sources)) as fetcher:
        unlisted = UnlistedReleases(matrix, WheelReader(fetcher, plan, listener.progress))
        for request in requests:
            wanted, target = request.inputs.wanted, request.target
            requirements = merge([line for line in wanted.lines if applies(line.marker, target)])
            unlisted.extend(target, requirements.get(TORCH, RootRequirement()), wanted.flavour)
    listener.notice(unlisted.findings)
    return unlisted.matrix

"""`lora-env lock --allow-unlisted`"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing

from lora_env.cli.context import Context
from lora_env.curate.derive.builds import WheelReader
from lora_env.curate.derive.plan import Plan
from lora_env.curate.write.unlisted import UnlistedReleases
from lora_env.index.sources import Sources
from lora_env.matrix.judge import TORCH
from lora_env.matrix.load import Matrix
from lora_env.platforms import applies
from lora_env.resolve.fetch.fetcher import Fetcher
from lora_env.resolve.locker import TargetRequest
from lora_env.resolve.root_requirements import RootRequirement, merge
from lora_env.target import numbers


def with_unlisted(
    context: Context, open_sources: Callable[[], Sources], requests: Sequence[TargetRequest]
) -> Matrix:
    """The matrix with the releases that it lacks, read from their wheels. No file of it is written."""
    plan = Plan(context.matrix.folders)
    plan.pythons = tuple(sorted({*plan.pythons, *(one.target.python for one in requests)}, key=numbers))
    with (
        open_sources() as sources,
        closing(Fetcher(context.matrix, sources)) as fetcher,
    ):
        extension = UnlistedReleases(context.matrix, WheelReader(fetcher, plan, context.report.progress))
        for request in requests:
            inputs, target = request.inputs, request.target
            asked = merge([line for line in inputs.wanted.lines if applies(line.marker, target)])
            extension.extend(target, asked.get(TORCH, RootRequirement()), inputs.wanted.flavour)
    context.report.add(dict.fromkeys(extension.findings))
    return extension.matrix

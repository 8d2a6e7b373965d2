"""The filters with which `matrix list`, `show`, `gpus`, `diff` and `site` narrow their answers."""

from __future__ import annotations

from lora_env.curate.query.scope import Scope
from lora_env.errors import UsageError
from lora_env.machine.targets import NO_GPU, named_gpus, parse_driver, parse_python
from lora_env.matrix.load import Matrix
from lora_env.target import PLATFORMS, normalise_arch
from lora_env.values import Struct


class Filters(Struct, frozen=True, kw_only=True):
    """The targets that the user asks about, as typed. An empty field means any, not this machine's."""

    gpus: tuple[str, ...] = ()
    backend: str = ""
    os: str = ""
    arch: str = ""
    python: str = ""
    driver: str = ""


def resolve_filters(filters: Filters, matrix: Matrix, *, mixed_vendors: bool = False) -> Scope:
    """Check the filters against the matrix, and return the targets that they select.

    The GPUs must be of one vendor, since one stack has to serve them all. A command that answers for each
    GPU separately lifts that limit with `mixed_vendors`.
    """
    if mixed_vendors:
        gpus = tuple(gpu for name in filters.gpus for gpu in named_gpus((name,), matrix))
    else:
        gpus = named_gpus(filters.gpus, matrix)
    platforms = tuple(platform for platform in PLATFORMS if _selects_platform(filters, platform))
    if not platforms:
        raise UsageError(
            f"the matrix has nothing for {filters.os or 'any OS'} on {filters.arch}",
            f"Its platforms are {', '.join(PLATFORMS)}.",
        )
    return Scope(
        gpus=gpus,
        backend=filters.backend or (NO_GPU if filters.gpus and not gpus else ""),
        platforms=platforms,
        python=parse_python(filters.python) if filters.python else "",
        driver=parse_driver(filters.driver),
    )


def _selects_platform(filters: Filters, platform: str) -> bool:
    os, arch = platform.split("-")
    return filters.os in ("", os) and normalise_arch(os, filters.arch or arch) == arch

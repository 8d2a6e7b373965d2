"""What the commands that look into the matrix share: their filters, and their tables."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from lora_env.curate.query.scope import Scope
from lora_env.errors import UsageError
from lora_env.machine.targets import NO_GPU, _driver, _python, named_gpus
from lora_env.matrix.load import Matrix
from lora_env.target import PLATFORMS, normalise_arch


def scope_of(arguments: argparse.Namespace, matrix: Matrix, *, together: bool = True) -> Scope:
    """`together` says that one stack must serve all the GPUs, which are then of one vendor."""
    names = tuple(arguments.gpu)
    if together:
        gpus = named_gpus(names, matrix)
    else:
        gpus = tuple(gpu for name in names for gpu in named_gpus((name,), matrix))
    platforms = tuple(
        platform
        for platform, (os, arch) in ((platform, platform.split("-")) for platform in PLATFORMS)
        if arguments.os in (None, os) and normalise_arch(os, arguments.arch or arch) == arch
    )
    if not platforms:
        raise UsageError(
            f"the matrix has nothing for {arguments.os or 'any OS'} on {arguments.arch}",
            f"Its platforms are {', '.join(PLATFORMS)}.",
        )
    return Scope(
        gpus=gpus,
        backend=arguments.backend or (NO_GPU if names and not gpus else ""),
        platforms=platforms,
        python=_python(arguments.python) if arguments.python else "",
        driver=_driver(getattr(arguments, "driver", None) or ""),
    )


def table(rows: Sequence[Sequence[str]], indent: str = "") -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        (indent + "  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True))).rstrip()
        for row in rows
    ]

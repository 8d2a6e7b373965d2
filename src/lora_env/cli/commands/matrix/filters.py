"""Several `matrix` subcommands take the same filter options, which this module reads."""

from __future__ import annotations

import argparse

from lora_env.operations.matrix.filters import Filters


def read_filters(arguments: argparse.Namespace) -> Filters:
    """Read `--gpu`, `--backend`, `--os`, `--arch` and `--python`, and `--driver` if the command has it."""
    return Filters(
        gpus=tuple(arguments.gpu),
        backend=arguments.backend or "",
        os=arguments.os or "",
        arch=arguments.arch or "",
        python=arguments.python or "",
        driver=getattr(arguments, "driver", None) or "",
    )

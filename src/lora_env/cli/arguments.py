"""The parts of a request that several commands take from their arguments in the same way."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import BinaryIO

from lora_env.errors import UsageError
from lora_env.operations.workspace import WorkspaceOptions
from lora_env.target import TargetSpec


def workspace_options(arguments: argparse.Namespace) -> WorkspaceOptions:
    """Read `--matrix`, and the network options if the command has them."""
    return WorkspaceOptions(
        overlays=tuple(arguments.matrix),
        index_url=getattr(arguments, "index_url", None) or "",
        pytorch_index_url=getattr(arguments, "pytorch_index_url", None) or "",
        offline=getattr(arguments, "offline", False),
    )


def target_spec(arguments: argparse.Namespace) -> TargetSpec:
    """Read the options that describe the target."""
    keys = ("backend", "os", "arch", "python", "driver", "zluda")
    return TargetSpec(gpus=tuple(arguments.gpu), **{key: getattr(arguments, key) or "" for key in keys})


def file_or_standard_input(name: str) -> Path | BinaryIO:
    """Return the file of that name, or standard input if the name is `-`."""
    if name != "-":
        return Path(name)
    if sys.stdin is None:
        raise UsageError("standard input is closed", "Give the path of a file in place of -.")
    return sys.stdin.buffer

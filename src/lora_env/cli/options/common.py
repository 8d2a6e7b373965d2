"""The options that several commands share. Each function here adds one group of them to a parser."""

from __future__ import annotations

import argparse
from collections.abc import Callable

from lora_env.target import BACKENDS, OSES

Commands = dict[str, tuple[Callable[[argparse.ArgumentParser], None], str]]
"""This maps a command's name to the function that adds its options, and to its line of help."""


def target(parser: argparse.ArgumentParser) -> None:
    """Add the options that describe the machine that a lock or a check is for."""
    target = parser.add_argument_group("target (default: the project's settings, then this machine)")
    target.add_argument(
        "--gpu",
        action="append",
        default=[],
        metavar="NAME",
        help='the card, such as a100, "RTX 4090" or sm_89, or cpu for none; may be repeated',
    )
    target.add_argument("--backend", type=str.lower, choices=BACKENDS, help="how torch reaches the GPU")
    target.add_argument("--os", type=str.lower, choices=OSES, help="the operating system")
    target.add_argument("--arch", help="the processor: x86_64, aarch64 or arm64")
    target.add_argument("--python", metavar="X.Y", help="the version of Python, such as 3.11")
    target.add_argument("--driver", metavar="VERSION", help="the version of NVIDIA's driver, such as 535.104")
    target.add_argument(
        "--zluda", metavar="VERSION", help="the release of ZLUDA, which runs CUDA on AMD cards"
    )


def network(parser: argparse.ArgumentParser) -> None:
    """Add the options of the commands that may download."""
    parser.add_argument("--index-url", metavar="URL", help="use this index in place of PyPI")
    parser.add_argument("--pytorch-index-url", metavar="URL", help="a mirror of PyTorch's /whl folder")
    parser.add_argument("--offline", action="store_true", help="use only what is in the cache")


def matrix_and_json(parser: argparse.ArgumentParser) -> None:
    """Add `--matrix` and `--json`, which nearly every command takes."""
    parser.add_argument(
        "--matrix",
        action="append",
        default=[],
        metavar="DIR",
        help="add your own matrix files to the built-in ones: a folder, or an archive's URL#sha256=HASH",
    )
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")

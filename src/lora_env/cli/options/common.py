"""Options that several commands share."""

from __future__ import annotations

import argparse
from collections.abc import Callable

from lora_env.target import BACKENDS, OSES

Commands = dict[str, tuple[Callable[[argparse.ArgumentParser], None], str]]
"""For each command: what adds its options, and its line of help."""


def target(parser: argparse.ArgumentParser) -> None:
    target = parser.add_argument_group("target (default: the project's settings, then this machine)")
    target.add_argument(
        "--gpu",
        action="append",
        default=[],
        metavar="NAME",
        help='a100, "RTX 4090", sm_89 or cpu; repeatable',
    )
    target.add_argument("--backend", type=str.lower, choices=BACKENDS)
    target.add_argument("--os", type=str.lower, choices=OSES)
    target.add_argument("--arch", help="x86_64, aarch64 or arm64")
    target.add_argument("--python", metavar="X.Y")
    target.add_argument("--driver", metavar="VERSION", help="NVIDIA's driver, such as 535.104")
    target.add_argument("--zluda", metavar="VERSION", help="a ZLUDA release")


def network(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--index-url", metavar="URL", help="use this index in place of PyPI")
    parser.add_argument("--pytorch-index-url", metavar="URL", help="a mirror of PyTorch's /whl folder")
    parser.add_argument("--offline", action="store_true", help="use only what is in the cache")


def matrix_and_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--matrix",
        action="append",
        default=[],
        metavar="DIR",
        help="lay matrix files over the shipped ones: a folder, or an archive's URL#sha256=HASH",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")

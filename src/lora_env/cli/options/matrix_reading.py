"""The options of the `matrix` commands that show and review the matrix."""

from __future__ import annotations

import argparse
from pathlib import Path

from lora_env.cli.options import common
from lora_env.target import BACKENDS, OSES


def _filters(parser: argparse.ArgumentParser, *, driver: bool = True) -> None:
    """Add the options that narrow an answer to some targets. An option that is left out means any."""
    filters = parser.add_argument_group("filters (default: any)")
    filters.add_argument(
        "--gpu", action="append", default=[], metavar="NAME", help='a100, "RTX 4090" or sm_89; repeatable'
    )
    filters.add_argument("--backend", type=str.lower, choices=BACKENDS)
    filters.add_argument("--os", type=str.lower, choices=OSES)
    filters.add_argument("--arch", help="the processor: x86_64, aarch64 or arm64")
    filters.add_argument("--python", metavar="X.Y")
    if driver:
        filters.add_argument("--driver", metavar="VERSION", help="NVIDIA's driver, such as 535.104")


def _about_packages(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that `matrix list` and `matrix gpus` share."""
    parser.add_argument(
        "packages",
        nargs="*",
        metavar="PACKAGE",
        help="packages that the stack must offer, such as torch==2.5.1 xformers",
    )
    _filters(parser)
    common.matrix_and_json(parser)


def listing(parser: argparse.ArgumentParser) -> None:
    parser.epilog = 'Example: lora-env matrix list torch==2.5.1 xformers --gpu "RTX 3060" --os windows'
    _about_packages(parser)


def gpus(parser: argparse.ArgumentParser) -> None:
    parser.epilog = 'Example: lora-env matrix gpus --gpu "RTX 5090"'
    _about_packages(parser)


def show(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Example: lora-env matrix show 2.10.0+cu128 --os windows"
    parser.add_argument("stack", metavar="STACK", help="a stack's id, or its torch: 2.10.0+cu128 or 2.10.0")
    _filters(parser)
    common.matrix_and_json(parser)


def lint(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Example: lora-env matrix lint matrices"
    parser.add_argument(
        "folder",
        nargs="?",
        type=Path,
        metavar="DIR",
        help="a whole matrix, or files to lay over the shipped one (default: the matrix in use)",
    )
    common.matrix_and_json(parser)


def diff(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Example: lora-env matrix diff main matrices --os windows"
    for side in ("old", "new"):
        parser.add_argument(side, metavar=side.upper(), help="a folder, a git revision or an archive's URL")
    _filters(parser, driver=False)
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


def site(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Example: lora-env matrix site public"
    parser.add_argument("folder", type=Path, metavar="DIR", help="the folder to write index.html into")
    _filters(parser, driver=False)
    common.matrix_and_json(parser)


COMMANDS: common.Commands = {
    "list": (listing, "list the stacks that fit a GPU, an OS, a Python or some packages"),
    "show": (show, "show a stack in full, with its evidence"),
    "gpus": (gpus, "list the GPUs, and the releases of torch that serve each"),
    "lint": (lint, "check the matrix's files for mistakes"),
    "diff": (diff, "tell which targets would lock differently with another matrix"),
    "site": (site, "write a static page that answers which stacks fit a GPU"),
}

"""The options of the `matrix` commands that add to the matrix and verify it."""

from __future__ import annotations

import argparse

from lora_env.cli.options import common


def add(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Example: lora-env matrix add torch==2.10.0 --flavour cu128"
    parser.add_argument(
        "releases",
        nargs="*",
        metavar="torch==X",
        help="a release of torch to add, or an extension such as torchcodec>=0.9",
    )
    parser.add_argument(
        "--flavour",
        "--flavor",
        action="append",
        default=[],
        metavar="NAME",
        help="also read and record this flavour's index: cu128, rocm7.2, or all; repeatable",
    )
    parser.add_argument("--new", action="store_true", help="add every release that the matrix lacks")
    parser.add_argument("--extensions", action="store_true", help="add every extension's new wheels")
    parser.add_argument("--pypi-only", action="store_true", help="do not read the extensions' release pages")
    parser.add_argument(
        "--refresh",
        action="store_true",
        help="derive the rows again, for example after adding a rule; needs no network",
    )
    parser.add_argument(
        "--hash-missing",
        action="store_true",
        help="download and hash the wheels that an index gives no hash for",
    )
    parser.add_argument("--dry-run", action="store_true", help="show what would change")
    common.network(parser)
    common.matrix_and_json(parser)


def verify(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Example: lora-env matrix verify torch==2.10.0 --pypi-only --install"
    parser.add_argument(
        "stacks",
        nargs="*",
        metavar="STACK",
        help="a stack's id, part of an id, torch==X, or an extension (default: all stacks)",
    )
    parser.add_argument("--extensions", action="store_true", help="verify every extension's file")
    parser.add_argument("--pypi-only", action="store_true", help="make no request to any index but PyPI")
    parser.add_argument(
        "--kernels", action="store_true", help="also download bitsandbytes' libraries, to compare their GPUs"
    )
    install = parser.add_argument_group("testing stacks by installing them")
    install.add_argument(
        "--install",
        action="store_true",
        help="install and run each stack in a temporary venv, and record the result",
    )
    install.add_argument(
        "--python",
        metavar="X.Y",
        help="the Python to use (default: this one if it fits, else the stack's newest)",
    )
    install.add_argument(
        "--oldest",
        action="store_true",
        help="install the oldest allowed version of each package, not the newest",
    )
    common.network(parser)
    common.matrix_and_json(parser)


COMMANDS: common.Commands = {
    "add": (add, "read a release's wheels and write its rows"),
    "verify": (verify, "check the matrix's rows against the published wheels, or by installing them"),
}

"""The options of `add`, `remove`, `why` and `undo`, with which an environment is changed and questioned."""

from __future__ import annotations

import argparse
from pathlib import Path

from lora_env.cli.options import common


def _list_change(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--project", action="store_true", help="edit the maintainer's list and locks, instead of your own"
    )
    parser.add_argument("--no-sync", action="store_true", help="change the list and the lock, but no venv")
    parser.add_argument("--venv", type=Path, metavar="DIR", help="the venv to change (default: .venv)")
    parser.add_argument(
        "--no-import-check", action="store_true", help="do not read the packages' imports for missing names"
    )
    _no_import_test(parser)
    common.target(parser)
    common.network(parser)
    common.matrix_and_json(parser)


def _no_import_test(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-import-test",
        action="store_true",
        help="do not import the installed packages, and do not run the `start` commands",
    )


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("packages", nargs="*", metavar="PACKAGE", help='a requirement, such as "wandb>=0.19"')
    parser.add_argument(
        "-e", "--editable", action="append", default=[], metavar="DIR", help="a folder to install as editable"
    )
    parser.add_argument(
        "-U", "--upgrade", action="store_true", help="take the newest versions of these packages"
    )
    parser.add_argument(
        "--allow-source-build",
        action="append",
        default=[],
        metavar="PACKAGE",
        help="let this GPU extension be compiled",
    )
    parser.add_argument(
        "--trust", action="append", default=[], metavar="NAME", help="use this third party's prebuilt wheels"
    )
    _list_change(parser)
    parser.epilog = "Example: lora-env add wandb"


def remove(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("packages", nargs="+", metavar="PACKAGE", help="the name of a package that was added")
    _list_change(parser)
    parser.epilog = "Example: lora-env remove wandb"


def why(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("package", help="the name of a locked package")
    parser.add_argument("lockfile", nargs="?", type=Path, help="its lock (default: the one in use here)")
    parser.add_argument("--venv", type=Path, metavar="DIR", help="the venv whose lock is meant")
    common.network(parser)
    common.matrix_and_json(parser)
    parser.epilog = "Example: lora-env why numpy"


def undo(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--list", action="store_true", help="show the last few changes, and undo nothing")
    parser.add_argument("--venv", type=Path, metavar="DIR", help="pass over the changes to other venvs")
    _no_import_test(parser)
    common.network(parser)
    common.matrix_and_json(parser)
    parser.epilog = "Example: lora-env undo --list"


COMMANDS: common.Commands = {
    "add": (add, "add packages of your own, and lock and sync them"),
    "remove": (remove, "remove packages that you added, and lock and sync"),
    "why": (why, "show who needs a package, and what keeps it from being newer"),
    "undo": (undo, "go back to the lock and the venv before the last change"),
}

"""The commands that read a project and write its locks."""

from __future__ import annotations

import argparse
from pathlib import Path

from lora_env.cli.options import common


def lock(parser: argparse.ArgumentParser) -> None:
    parser.epilog = 'Example: lora-env lock --gpu "RTX 3060" --os windows --python 3.10 -r requirements.txt'
    what = parser.add_argument_group(
        "what to lock (default: the project's settings, requirements.txt or pyproject.toml)"
    )
    what.add_argument("packages", nargs="*", metavar="PACKAGE", help="a requirement, such as torch==2.5.1")
    what.add_argument(
        "-r", "--requirement", action="append", default=[], metavar="FILE", help="a requirement list"
    )
    what.add_argument(
        "-c", "--constraint", action="append", default=[], metavar="FILE", help="a list of bounds"
    )
    what.add_argument(
        "-e", "--editable", action="append", default=[], metavar="DIR", help="a folder to install as editable"
    )
    what.add_argument(
        "--override",
        action="append",
        default=[],
        metavar="FILE",
        help="a list that wins over the lists before it",
    )
    what.add_argument(
        "--no-project",
        action="store_true",
        help="lock this folder's dependencies, but not the project itself",
    )
    what.add_argument(
        "--no-backend-extra",
        action="store_true",
        help="do not take the project's extra for the GPU, such as cuda",
    )
    what.add_argument(
        "--preset",
        default="",
        metavar="NAME",
        help="a built-in list: default, diffusers, sd-scripts, kohya, onetrainer or flax",
    )
    what.add_argument(
        "--extra", action="append", default=[], metavar="NAME", help="an extra of pyproject.toml"
    )
    what.add_argument(
        "--group", action="append", default=[], metavar="NAME", help="a dependency group of pyproject.toml"
    )
    what.add_argument(
        "--exclude-newer",
        default="",
        metavar="DATE",
        help="leave out later releases; `auto` is the date of the newest pin",
    )
    what.add_argument(
        "--loosen", action="store_true", help="move as few pins as will reach a known-good stack"
    )
    what.add_argument(
        "--no-build", action="store_true", help="take only wheels, so that no package's code is run"
    )
    what.add_argument("--pre", action="store_true", help="allow pre-releases")
    what.add_argument(
        "--no-torchvision", action="store_true", help="do not add torchvision to a list's torch"
    )
    what.add_argument(
        "--allow-source-build",
        action="append",
        default=[],
        metavar="PACKAGE",
        help="let this GPU extension be compiled",
    )
    what.add_argument(
        "--trust",
        action="append",
        default=[],
        metavar="NAME",
        help="use this third party's prebuilt wheels of extensions such as flash-attn; repeatable",
    )
    what.add_argument(
        "--allow-unlisted", action="store_true", help="read releases that the matrix lacks from their wheels"
    )
    what.add_argument(
        "--no-import-check", action="store_true", help="do not read the packages' imports for missing names"
    )
    common.target(parser)
    parser.add_argument("--all", action="store_true", help="every target in the settings, or the default set")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="DIR", help="the folder of lockfiles (default: lockfiles)"
    )
    parser.add_argument("-U", "--upgrade", action="store_true", help="ignore the existing lock's pins")
    parser.add_argument(
        "-P", "--upgrade-package", action="append", default=[], metavar="PACKAGE", help="ignore one pin"
    )
    parser.add_argument(
        "--reuse", action="store_true", help="keep the stack that this Python has, if it is known-good"
    )
    parser.add_argument(
        "--venv", type=Path, metavar="DIR", help="with --reuse: keep this environment's instead"
    )
    parser.add_argument("--check", action="store_true", help="write nothing; exit 1 if the lock is stale")
    common.network(parser)
    common.matrix_and_json(parser)


def init(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Example: lora-env init --python 3.11"
    common.target(parser)
    parser.add_argument("--force", action="store_true", help="replace an existing lora-env.toml")
    common.matrix_and_json(parser)


def detect(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Example: lora-env detect --json"
    common.matrix_and_json(parser)


COMMANDS: common.Commands = {
    "lock": (lock, "write a lockfile for a GPU, or refuse requirements that cannot work on it"),
    "init": (init, "write lora-env.toml from the lists in this folder"),
    "detect": (detect, "show this machine's GPUs, driver, OS and Python"),
}

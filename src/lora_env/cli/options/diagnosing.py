"""The commands that look into an environment or a log."""

from __future__ import annotations

import argparse
from pathlib import Path

from lora_env.cli.options import common


def _seconds(text: str) -> float:
    if not 0 < (seconds := float(text)) < 1e6:
        raise ValueError(text)
    return seconds


def check(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Example: lora-env check --venv venv --fix"
    parser.add_argument("lockfile", nargs="?", type=Path, help="judge this lock, or compare it with --venv")
    parser.add_argument(
        "--venv", type=Path, metavar="DIR", help="a venv, conda environment or portable Python"
    )
    parser.add_argument(
        "--freeze",
        metavar="FILE",
        help="pip freeze, pip list, conda list or collect_env; - for standard input",
    )
    common.target(parser)
    parser.add_argument("--run", action="store_true", help="also take real steps in the environment's Python")
    parser.add_argument(
        "--timeout", type=_seconds, default=300, metavar="SECONDS", help="for each step (default: 300)"
    )
    parser.add_argument("--fix", action="store_true", help="show the smallest repair, ask, and apply it")
    parser.add_argument("-y", "--yes", action="store_true", help="apply the repair without asking")
    common.network(parser)
    common.matrix_and_json(parser)


def explain(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Example: lora-env explain train.log"
    parser.add_argument("log", metavar="LOG", help="a file, or - for standard input")
    common.matrix_and_json(parser)


COMMANDS: common.Commands = {
    "check": (check, "find drift in an environment, a pasted list or a lockfile, and repair it"),
    "explain": (explain, "name the cause of a failed run from its log"),
}

"""The options of `check` and `explain`, which look for faults in an environment or a log."""

from __future__ import annotations

import argparse
from pathlib import Path

from lora_env.cli.options import common


def _seconds(text: str) -> float:
    """Parse a timeout. argparse reports the `ValueError` as a bad value of the option."""
    if not 0 < (seconds := float(text)) < 1e6:
        raise ValueError(text)
    return seconds


def check(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Example: lora-env check --venv venv --fix"
    parser.add_argument(
        "lockfile", nargs="?", type=Path, help="check this lock; with --venv, compare the two"
    )
    parser.add_argument(
        "--venv", type=Path, metavar="DIR", help="check this venv, conda environment or portable Python"
    )
    parser.add_argument(
        "--freeze",
        metavar="FILE",
        help="check the output of pip freeze, pip list, conda list or collect_env (- for standard input)",
    )
    common.target(parser)
    parser.add_argument(
        "--run", action="store_true", help="also import the packages and try them out in the environment"
    )
    parser.add_argument(
        "--timeout",
        type=_seconds,
        metavar="SECONDS",
        help="the time limit for each step of --run (default: 300, and 3600 on ZLUDA)",
    )
    parser.add_argument(
        "--fix", action="store_true", help="show the smallest repair, and apply it if you agree"
    )
    parser.add_argument("--files", action="store_true", help="also list the installed files that were edited")
    parser.add_argument("-y", "--yes", action="store_true", help="apply the repair without asking")
    parser.add_argument(
        "--no-import-check", action="store_true", help="do not read the packages' imports for missing names"
    )
    common.network(parser)
    common.matrix_and_json(parser)


def explain(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Example: lora-env explain train.log"
    parser.add_argument("log", metavar="LOG", help="the log file, or - for standard input")
    common.network(parser)
    common.matrix_and_json(parser)


COMMANDS: common.Commands = {
    "check": (check, "find and repair mismatched packages in an environment, a package list or a lock"),
    "explain": (explain, "name the cause of a failed run from its log"),
}

"""The options of `sync`, `run`, `export` and `download`, which install a lock or use what is installed."""

from __future__ import annotations

import argparse
from pathlib import Path

from lora_env.cli.options import common


def sync(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "lockfile",
        nargs="?",
        type=Path,
        help="the lock to install (default: the one in lockfiles/ that fits this machine)",
    )
    parser.add_argument(
        "--gpu",
        action="append",
        default=[],
        metavar="NAME",
        help="install for this GPU, or for cpu, instead of the GPU that is found",
    )
    parser.add_argument(
        "--locked", action="store_true", help="fail if the lock is out of date, or if no lock fits"
    )
    parser.add_argument(
        "--exact", action="store_true", help="also remove the packages that you added by hand"
    )
    parser.add_argument("--reinstall", action="store_true", help="install every package again")
    parser.add_argument(
        "--repair",
        action="store_true",
        help="if the trainer does not start, hold back the package at fault, lock again and retry",
    )
    parser.add_argument(
        "--no-import-test",
        action="store_true",
        help="do not import the installed packages, and do not run the `start` commands",
    )
    parser.add_argument(
        "--no-import-check", action="store_true", help="if a lock is made, do not read its packages' imports"
    )
    parser.add_argument(
        "--protect",
        action=argparse.BooleanOptionalAction,
        help="keep a later `pip install` from replacing torch and its companions, or allow it again",
    )
    parser.add_argument("--dry-run", action="store_true", help="show what would change, and change nothing")
    parser.add_argument(
        "--no-build", action="store_true", help="fail rather than build a package from source"
    )
    parser.add_argument(
        "--trust",
        action="append",
        default=[],
        metavar="NAME",
        help="if a lock has to be made, use this third party's wheels of extensions",
    )
    parser.add_argument(
        "--wheels", type=Path, metavar="DIR", help="install from a folder that `download` filled"
    )
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--venv", type=Path, metavar="DIR", help="the venv to install into (default: .venv)")
    where.add_argument("--system", action="store_true", help="install into the Python that runs lora-env")
    parser.add_argument(
        "--break-system-packages",
        action="store_true",
        help="with --system, install even if the OS manages that Python",
    )
    common.network(parser)
    common.matrix_and_json(parser)
    parser.epilog = 'Example: lora-env sync --gpu "RTX 4090"'


def export(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("lockfile", type=Path, help="the lock to export")
    parser.add_argument(
        "--format",
        required=True,
        choices=("pylock", "requirements"),
        help="a pylock.toml (PEP 751), or a requirements.txt with hashes",
    )
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="the file to write (default: standard output)"
    )
    common.network(parser)
    common.matrix_and_json(parser)
    parser.epilog = "Example: lora-env export lockfiles/NAME.toml --format pylock -o pylock.toml"


def download(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "lockfile",
        nargs="?",
        type=Path,
        help="the lock to download (default: the only one, or the one that fits this machine)",
    )
    parser.add_argument(
        "--gpu", action="append", default=[], metavar="NAME", help="choose the lock for this GPU"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("wheels"),
        metavar="DIR",
        help="the folder to fill (default: wheels)",
    )
    common.network(parser)
    common.matrix_and_json(parser)
    parser.epilog = (
        "Example: lora-env download -o wheels; then, with no network: lora-env sync --wheels wheels"
    )


def run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--venv", type=Path, metavar="DIR", help="the venv to run in (default: .venv)")
    parser.add_argument("words", nargs=argparse.REMAINDER, metavar="-- COMMAND...")
    parser.epilog = "Example: lora-env run -- python train.py --steps 100"


COMMANDS: common.Commands = {
    "sync": (sync, "install the lock that fits this machine into a venv"),
    "run": (run, "run a command inside the venv"),
    "export": (export, "write a lock in a form that pip and uv install"),
    "download": (download, "fill a folder with a lock's files, for a machine with no network"),
}

"""Time lora-env against its targets, and print the Markdown table of docs/performance.md.

    python scripts/benchmark/run.py TRAINER [--rounds N] [--rows PATTERN]... [--index-copy FOLDER]

TRAINER is a folder with a requirements.txt, such as a checkout of sd-scripts. The benchmark works on a copy
of it, with caches of its own. Run this on Linux, with a Python that has lora-env installed.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path

from rows import ROWS, Row
from trainer_copy import Measurement, TrainerCopy

HEADER = "| Row | Work | Index | lora-env | Compared with | Result | At most |\n" + "|---" * 7 + "|"


@contextmanager
def local_index(folder: Path) -> Iterator[str]:
    """Run slow_index.py, which keeps its files in `folder`, and yield its URL."""
    command = [sys.executable, Path(__file__).with_name("slow_index.py"), folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        yield server.stdout.readline().strip()


def measure(row: Row, trainer: TrainerCopy, rounds: int) -> str:
    """Run the two sides of a row in turn, `rounds` times, and return the row's line of the table."""
    time_ours, time_baseline = row.set_up(trainer)
    ours: list[Measurement] = []
    baseline: list[Measurement] = []
    for _ in range(rounds):
        ours.append(time_ours())
        if time_baseline:
            baseline.append(time_baseline())

    seconds = statistics.median(run.seconds for run in ours)
    if baseline:
        baseline_seconds = statistics.median(run.seconds for run in baseline)
        compared_with = f"{row.baseline}, {baseline_seconds:.3g} s"
        figure, unit, digits = seconds / baseline_seconds, "times", 2
    else:
        compared_with = ""
        figure, unit, digits = max(run.peak_megabytes for run in ours), "MB", 0
    is_missed = row.target is not None and figure > row.target
    result = f"{figure:.{digits}f} {unit}" + (" (**missed**)" if is_missed else "")
    target = "no target" if row.target is None else f"{row.target:g} {unit}"
    cells = (f"`{row.name}`", row.work, row.index, f"{seconds:.3g} s", compared_with, result, target)
    return f"| {' | '.join(cells)} |"


def parse_arguments() -> tuple[argparse.Namespace, list[Row]]:
    """Return the command line's options, and the rows that they choose."""
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="rows:\n" + "\n".join(f"  {row.name:22}{row.work}" for row in ROWS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("trainer", type=Path)
    parser.add_argument("--rounds", type=int, default=5, help="how often each side of a row is timed (5)")
    parser.add_argument(
        "--rows",
        action="append",
        metavar="PATTERN",
        help="a row's name, or a pattern such as '*-local'; may be repeated (default: every row)",
    )
    parser.add_argument(
        "--index-copy", type=Path, metavar="FOLDER", help="keep the local index's files here for the next run"
    )
    arguments = parser.parse_args()
    if not (arguments.trainer / "requirements.txt").is_file():
        parser.error(f"{arguments.trainer} has no requirements.txt")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    patterns = arguments.rows or ["*"]
    for pattern in patterns:
        if not any(fnmatch(row.name, pattern) for row in ROWS):
            parser.error(f"no row matches {pattern!r}; --help lists the rows")
    return arguments, [row for row in ROWS if any(fnmatch(row.name, pattern) for pattern in patterns)]


def main() -> None:
    arguments, rows = parse_arguments()
    print(HEADER, flush=True)
    with (
        tempfile.TemporaryDirectory() as scratch,
        local_index(arguments.index_copy or Path(scratch, "index")) as local_url,
    ):
        # The rows of one index share their caches, so that torch is not downloaded again for each row.
        for row in rows:
            environment = dict(os.environ)
            if row.index == "local":
                environment["UV_DEFAULT_INDEX"] = local_url
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                trainer = TrainerCopy(arguments.trainer, Path(folder), Path(scratch, row.index), environment)
                print(measure(row, trainer, arguments.rounds), flush=True)


if __name__ == "__main__":
    main()

"""`lora-env explain`"""

from __future__ import annotations

import argparse
import sys
from contextlib import nullcontext
from pathlib import Path

from lora_env.cli.context import Context
from lora_env.cli.report import Report
from lora_env.errors import UsageError
from lora_env.findings import errors_in
from lora_env.logs.explain import Explanation, explain
from lora_env.matrix.signatures import NONE, UNKNOWN, load_signatures


def _headline(found: Explanation) -> str:
    if found.cause == UNKNOWN:
        return "cause: unknown (the log does not tell)"
    if found.cause != NONE:
        return f"cause: {found.cause}"
    if errors_in(found.findings):
        return "cause: none (the failure is not the environment's)"
    return "cause: none (the log shows nothing that stopped the run)"


def run(arguments: argparse.Namespace, report: Report) -> None:
    matrix = Context(arguments, report).matrix
    signatures = load_signatures(matrix.folders)
    path = Path(arguments.log)
    fix = "Give the path of a log, or - to read standard input."
    if arguments.log == "-" and sys.stdin is None:
        raise UsageError("standard input is closed", fix)
    try:
        with nullcontext(sys.stdin.buffer) if arguments.log == "-" else path.open("rb") as stream:
            found = explain(stream, signatures, matrix)
    except OSError as error:
        reason = "it is a folder" if path.is_dir() else error.strerror
        raise UsageError(f"cannot read {path}: {reason}", fix) from None
    report.data.update(cause=found.cause, quote=found.quote, seen=found.facts.as_json())
    report.say(_headline(found), *([f"  > {found.quote}"] if found.quote else []))
    report.add(found.findings)
    # Finding a fault is this command's success.
    report.exit_code = 0

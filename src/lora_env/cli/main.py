"""Running one command. Every failure leaves here as a message and an exit code, never as a traceback."""

from __future__ import annotations

import argparse
import importlib
import io
import logging
import os
import signal
import sys

from lora_env import finding_ids, uv
from lora_env.cli.parser import command_of, parse
from lora_env.cli.report import Report
from lora_env.errors import LoraEnvError, OutsideError, UsageError
from lora_env.findings import Finding
from lora_env.operations.steps.disk import disk_error

_INTERRUPTED = 130
_ONLY_PRINT = ("detect", "explain", "matrix.list", "matrix.show", "matrix.gpus", "matrix.diff")
"""These commands do nothing but print an answer, so `--quiet` does not silence them."""
_KEYS_ON_FAILURE: dict[str, dict[str, object]] = {"lock": {"locks": []}, "explain": {"cause": "unknown"}}
"""The JSON keys that are there even if the arguments cannot be parsed."""


def main(argv: list[str] | None = None) -> int:
    """Run the command that the arguments name, and return its exit code."""
    argv = sys.argv[1:] if argv is None else argv
    # A program without a console, such as one that pythonw runs, has neither stream.
    sys.stdout, sys.stderr = (stream or io.StringIO() for stream in (sys.stdout, sys.stderr))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, _interrupt)
    command = command_of(argv)
    report = Report(as_json="--json" in argv and command != "run")
    report.data.update(_KEYS_ON_FAILURE.get(command, {}))
    try:
        _run(argv, report)
        return report.finish()
    except BrokenPipeError:
        # The reader has gone, as after `| head`. Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return OutsideError.exit_code


def _run(argv: list[str], report: Report) -> None:
    """Parse the arguments and run the command, putting any failure into the report."""
    try:
        arguments = parse(argv or ["--help"])
        _set_verbosity(arguments, report)
        # Only this command's module is imported, since together they load every library that we use.
        importlib.import_module(f"lora_env.cli.commands.{arguments.command}").run(arguments, report)
    except LoraEnvError as error:
        report.fail(error)
    except BrokenPipeError:
        raise
    except OSError as error:
        report.fail(disk_error(error))
    except KeyboardInterrupt:
        interrupted = Finding(finding_ids.INTERRUPTED, "error", (), "interrupted", "Run the command again.")
        report.add([interrupted], sys.stderr)
        report.exit_code = _INTERRUPTED
    except Exception as error:
        if os.environ.get("LORA_ENV_DEBUG"):
            raise
        fix = "This is a bug in lora-env. Run again with LORA_ENV_DEBUG=1, and report what that prints."
        report.fail(OutsideError(f"{type(error).__name__}: {error}", fix, id=finding_ids.INTERNAL_ERROR))


def _interrupt(number: int, frame: object) -> None:
    """Treat a request to terminate like Ctrl-C, so that work which was begun is undone."""
    raise KeyboardInterrupt


class _ProgressHandler(logging.Handler):
    """Prints log records as progress, which takes the credentials out of them."""

    def __init__(self, report: Report) -> None:
        super().__init__()
        self._report = report

    def emit(self, record: logging.LogRecord) -> None:
        self._report.progress(record.getMessage())


def _set_verbosity(arguments: argparse.Namespace, report: Report) -> None:
    if "quiet" in arguments and "verbose" in arguments:
        raise UsageError("--quiet does not go with --verbose", "Drop one of them.", id=finding_ids.BAD_USAGE)
    if "quiet" in arguments:
        report.quiet, uv.quiet = arguments.command not in _ONLY_PRINT, True
    if "verbose" in arguments:
        for name in ("httpx", "lora_env"):
            logging.getLogger(name).setLevel(logging.INFO)
            logging.getLogger(name).addHandler(_ProgressHandler(report))

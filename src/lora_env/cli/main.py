"""The entry point. Every failure leaves here as words and an exit code."""

from __future__ import annotations

import argparse
import errno
import importlib
import io
import os
import signal
import sys

from lora_env import finding_ids
from lora_env.cli.parser import command_of, parse
from lora_env.cli.report import Recording, Report
from lora_env.errors import LoraEnvError, OutsideError, UsageError
from lora_env.findings import Finding

_INTERRUPTED = 130
_ANSWER_IN_WORDS = ("detect", "explain", "matrix_list", "matrix_show", "matrix_gpus", "matrix_diff")


def _interrupt(number: int, frame: object) -> None:
    raise KeyboardInterrupt


def _set_loudness(arguments: argparse.Namespace, report: Report) -> None:
    if "quiet" in arguments and "verbose" in arguments:
        raise UsageError("--quiet does not go with --verbose", "Drop one of them.", id=finding_ids.BAD_USAGE)
    if "quiet" in arguments:
        from lora_env import uv

        report.quiet, uv.quiet = arguments.command not in _ANSWER_IN_WORDS, True
    if "verbose" in arguments:
        import logging

        class Handler(logging.Handler):
            def emit(self, record: logging.LogRecord) -> None:
                report.progress(record.getMessage())

        for name in ("httpx", "lora_env"):
            logging.getLogger(name).setLevel(logging.INFO)
            logging.getLogger(name).addHandler(Handler())


def _disk_error(error: OSError) -> OutsideError:
    message = (f"{error.filename}: " if error.filename else "") + str(error.strerror or error)
    if error.errno == errno.ENOSPC:
        from lora_env.install.packages.space import free_where_we_write

        fix = "Free some space, then run the command again."
        return OutsideError(message, fix, id=finding_ids.DISK, details=free_where_we_write())
    fix = "Check the path, its permissions and the free space, then run the command again."
    return OutsideError(message, fix, id=finding_ids.DISK)


def main(argv: list[str] | None = None, recording: Recording | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, _interrupt)
    command = command_of(argv)
    report = Report(as_json="--json" in argv and command != "run", recording=recording)
    if command == "lock":
        report.data["locks"] = []
    if command == "explain":
        report.data["cause"] = "unknown"
    try:
        try:
            arguments = parse(argv or ["--help"])
            _set_loudness(arguments, report)
            importlib.import_module(f"lora_env.cli.commands.{arguments.command.replace('_', '.')}").run(
                arguments, report
            )
        except LoraEnvError as error:
            report.fail(error)
        except BrokenPipeError:
            raise
        except OSError as error:
            report.fail(_disk_error(error))
        except KeyboardInterrupt:
            report.add(
                [Finding(finding_ids.INTERRUPTED, "error", (), "interrupted", "Run the command again.")],
                sys.stderr,
            )
            report.exit_code = _INTERRUPTED
        except Exception as error:
            if os.environ.get("LORA_ENV_DEBUG"):
                raise
            fix = "This is a bug in lora-env. Run again with LORA_ENV_DEBUG=1, and report what that prints."
            report.fail(OutsideError(f"{type(error).__name__}: {error}", fix, id=finding_ids.INTERNAL_ERROR))
        return report.finish()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return OutsideError.exit_code

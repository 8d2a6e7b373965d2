"""The command line, put together from `grammar/`. `matrix add` is run by the module `matrix_add`."""

from __future__ import annotations

import argparse
import os
from typing import Any, NoReturn

from lora_env import __version__, finding_ids
from lora_env.cli.options import common, locking
from lora_env.errors import UsageError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message, f"See `{self.prog} --help`.", id=finding_ids.BAD_USAGE)


def _add_loudness(parser: argparse.ArgumentParser) -> None:
    """With no default, so that a command's parser leaves alone what was given before the command."""
    for flags, text in (
        (("-q", "--quiet"), "print only warnings and errors"),
        (("-v", "--verbose"), "also print each request, and each run of uv"),
    ):
        parser.add_argument(*flags, action="store_true", default=argparse.SUPPRESS, help=text)


def _add(subparsers: Any, commands: common.Commands, prefix: str = "") -> dict[str, argparse.ArgumentParser]:
    parsers = {}
    for name, (add_options, text) in commands.items():
        description = f"{text[0].upper()}{text[1:]}."
        parsers[name] = subparsers.add_parser(name, help=text, description=description, allow_abbrev=False)
        parsers[name].set_defaults(command=prefix + name)
        add_options(parsers[name])
        _add_loudness(parsers[name])
    return parsers


def _matrix(parser: argparse.ArgumentParser) -> None:
    from lora_env.cli.options import matrix_reading, matrix_writing

    parser.epilog = "Example: lora-env matrix list --gpu 4090"
    commands = {**matrix_reading.COMMANDS, **matrix_writing.COMMANDS}
    _add(parser.add_subparsers(required=True, metavar="COMMAND"), commands, "matrix_")


def _all_commands() -> common.Commands:
    from lora_env.cli.options import diagnosing, installing, upkeep

    return {
        **locking.COMMANDS,
        **installing.COMMANDS,
        **diagnosing.COMMANDS,
        "matrix": (_matrix, "look into the matrix of known-good stacks, and extend it"),
        **upkeep.COMMANDS,
    }


def build_parser(only: str = "") -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    parser = _Parser(prog="lora-env", description="Lock and install GPU environments for LoRA trainers.")
    parser.add_argument("--version", action="version", version=f"lora-env {__version__}")
    parser.epilog = "Example: lora-env lock --gpu a100, and then lora-env sync"
    _add_loudness(parser)
    commands = locking.COMMANDS if only in locking.COMMANDS else _all_commands()
    commands = {only: commands[only]} if only in commands else commands
    return parser, _add(parser.add_subparsers(required=True, metavar="COMMAND"), commands)


def command_of(argv: list[str]) -> str:
    return next((word for word in argv if word not in ("-q", "--quiet", "-v", "--verbose")), "")


def parse(argv: list[str]) -> argparse.Namespace:
    parser, commands = build_parser("" if "_ARGCOMPLETE" in os.environ else command_of(argv))
    if "_ARGCOMPLETE" in os.environ:
        import argcomplete

        argcomplete.autocomplete(parser)
    if command_of(argv) == "lock":
        # So that packages may stand on both sides of an option.
        at = argv.index("lock")
        return commands["lock"].parse_intermixed_args([*argv[:at], *argv[at + 1 :]])
    return parser.parse_args(argv)

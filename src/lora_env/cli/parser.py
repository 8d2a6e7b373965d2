"""The argument parser, put together from the modules in `options/`.

The parsed arguments' `command` is the module in `commands/` that runs them, such as `lock` or `matrix.add`.
"""

from __future__ import annotations

import argparse
import os
from typing import Any, NoReturn

from lora_env import __version__, finding_ids
from lora_env.cli.options import (
    changing,
    common,
    diagnosing,
    installing,
    locking,
    matrix_reading,
    matrix_writing,
    upkeep,
)
from lora_env.errors import UsageError

_VERBOSITY = (
    (("-q", "--quiet"), "print only warnings and errors"),
    (("-v", "--verbose"), "also print each request, and each run of uv"),
)


class _Parser(argparse.ArgumentParser):
    """A parser that raises its errors, so that they are reported like any other, also with `--json`."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(message, f"See `{self.prog} --help`.", id=finding_ids.BAD_USAGE)


def _add_verbosity(parser: argparse.ArgumentParser) -> None:
    """Add `--quiet` and `--verbose`. They have no default, so that they may stand before the command too."""
    for flags, text in _VERBOSITY:
        parser.add_argument(*flags, action="store_true", default=argparse.SUPPRESS, help=text)


def _add_commands(
    subparsers: Any, commands: common.Commands, prefix: str = ""
) -> dict[str, argparse.ArgumentParser]:
    parsers = {}
    for name, (add_options, text) in commands.items():
        description = f"{text[0].upper()}{text[1:]}."
        parsers[name] = subparsers.add_parser(name, help=text, description=description, allow_abbrev=False)
        parsers[name].set_defaults(command=prefix + name)
        add_options(parsers[name])
        _add_verbosity(parsers[name])
    return parsers


def _add_matrix_commands(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Example: lora-env matrix list --gpu 4090"
    commands = {**matrix_reading.COMMANDS, **matrix_writing.COMMANDS}
    _add_commands(parser.add_subparsers(required=True, metavar="COMMAND"), commands, "matrix.")


_COMMANDS: common.Commands = {
    **locking.COMMANDS,
    **installing.COMMANDS,
    **changing.COMMANDS,
    **diagnosing.COMMANDS,
    "matrix": (_add_matrix_commands, "look into the matrix of known-good stacks, and extend it"),
    **upkeep.COMMANDS,
}


def build_parser(only: str = "") -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """Return the program's parser and each command's own. If `only` names a command, it alone is added."""
    parser = _Parser(prog="lora-env", description="Lock and install GPU environments for LoRA trainers.")
    parser.add_argument("--version", action="version", version=f"lora-env {__version__}")
    parser.epilog = "Example: lora-env lock --gpu a100, and then lora-env sync"
    _add_verbosity(parser)
    commands = {only: _COMMANDS[only]} if only in _COMMANDS else _COMMANDS
    return parser, _add_commands(parser.add_subparsers(required=True, metavar="COMMAND"), commands)


def command_of(argv: list[str]) -> str:
    """Return the command's name, which is the first argument but for `--quiet` and `--verbose`."""
    return next((word for word in argv if not any(word in flags for flags, _ in _VERBOSITY)), "")


def parse(argv: list[str]) -> argparse.Namespace:
    """Parse the arguments. If a shell is asking for completions, print those and exit."""
    if "_ARGCOMPLETE" in os.environ:
        import argcomplete  # Only a shell's Tab key needs it.

        argcomplete.autocomplete(build_parser()[0])
    command = command_of(argv)
    parser, commands = build_parser(command)
    if command in ("lock", "add", "remove", "why"):
        # Packages may stand on both sides of an option, which argparse allows only without subcommands.
        position = argv.index(command)
        return commands[command].parse_intermixed_args([*argv[:position], *argv[position + 1 :]])
    return parser.parse_args(argv)

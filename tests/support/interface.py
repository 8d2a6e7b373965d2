"""Describe the commands, the flags and `lora_env.api` of the lora-env that this Python has, a fact a line.

An older release's Python can run this file as a script, since it imports nothing else of the tests.
"""

import argparse
import dataclasses
import inspect

from lora_env import api
from lora_env.cli.parser import build_parser


def _command_facts(parser):
    yield parser.prog
    positionals = [action for action in parser._actions if not action.option_strings]
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from _command_facts(command)
            continue
        for name in action.option_strings or [f"argument {positionals.index(action) + 1}"]:
            yield f"{parser.prog} {name} takes {1 if action.nargs is None else action.nargs}"
            if isinstance(action, argparse._AppendAction):
                yield f"{parser.prog} {name} repeats"
            if not action.required:
                yield f"{parser.prog} {name} is optional"
            yield from (f"{parser.prog} {name} accepts {choice}" for choice in action.choices or ())


def _api_facts():
    for name, value in vars(api).items():
        if name.startswith("_"):
            continue
        if inspect.isfunction(value) and value.__module__ == api.__name__:
            for place, parameter in enumerate(inspect.signature(value).parameters.values(), 1):
                at = f" at {place}" if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else ""
                bare = parameter.replace(annotation=parameter.empty)
                yield f"api.{name} takes {bare} as {parameter.kind.description}{at}"
        elif inspect.isclass(value) and value.__module__.startswith("lora_env"):
            yield f"api.{name} is a kind of {value.__base__.__name__}"
            fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
            yield from (f"api.{name} has {field.name} at {place}" for place, field in enumerate(fields, 1))
            members = vars(value).keys() - {field.name for field in fields}
            yield from (f"api.{name} has {member}" for member in sorted(members) if member[0] != "_")


def facts():
    return [*_command_facts(build_parser()[0]), *_api_facts()]


if __name__ == "__main__":
    print(*facts(), sep="\n")

"""The options of `lock` that say what to lock. The lock's format and its refresh command follow from them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from lora_env.tables import Table
from lora_env.values import Struct, asdict

_SINGULAR_FLAGS = {
    "requirements": "-r",
    "constraints": "-c",
    "extras": "--extra",
    "groups": "--group",
}


class InputOptions(Struct, frozen=True, kw_only=True):
    """The options that say what to lock. A lock records them, in this order, to read them again."""

    packages: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    preset: str = ""
    pre: bool = False
    no_torchvision: bool = False
    allow_source_build: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    no_build: bool = False
    exclude_newer: str = ""
    loosen: bool = False
    override: tuple[str, ...] = ()
    no_project: bool = False
    no_backend_extra: bool = False
    trust: tuple[str, ...] = ()

    @property
    def names_lists(self) -> bool:
        """Return whether the options name packages, lists or a preset, which replace the project's own."""
        return bool(self.packages or self.requirements or self.preset)

    def as_arguments(self) -> Iterator[str]:
        """Yield the words of a command line that gives these options."""
        for key, value in asdict(self).items():
            if key == "packages":
                yield from value
            elif value is True:
                yield flag_of(key)
            elif value:
                for text in (value,) if isinstance(value, str) else value:
                    yield from (flag_of(key), text)


def flag_of(key: str) -> str:
    """Return the command-line flag for a field of `InputOptions`."""
    return _SINGULAR_FLAGS.get(key, f"--{key.replace('_', '-')}")


def read_input_options(table: Table) -> InputOptions:
    """Read the options from a lock's `inputs` table."""
    readers: dict[type, Callable[[str], Any]] = {
        tuple: table.texts,
        bool: table.flag,
        str: lambda key: table.text(key, ""),
    }
    defaults = asdict(InputOptions())
    return InputOptions(
        **{key: readers[type(value)](key.replace("_", "-")) for key, value in defaults.items()}
    )

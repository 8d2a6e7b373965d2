"""The table in `modules.toml`, which says which distribution holds a module that a log names."""

from __future__ import annotations

from collections.abc import Iterable

from packaging.utils import canonicalize_name

from lora_env.tables import Table
from lora_env.values import Struct


class Owner(Struct, frozen=True):
    """The distributions that ship one module."""

    distributions: tuple[str, ...]
    """There are several where builds are published under different names, the most common one first."""
    is_extension: bool
    """Whether the module holds code that was compiled for one torch or for certain GPUs."""


class ModuleTable(Struct, frozen=True):
    """The owner of each known module. A name is never guessed, since a stranger may have registered it."""

    owners: dict[str, Owner]

    def owner(self, module: str) -> Owner | None:
        """Return the owner of a dotted module, or of the nearest package around it that is listed."""
        while module and module not in self.owners:
            module = module.rpartition(".")[0]
        return self.owners.get(module)


def _distribution(text: str) -> str:
    return canonicalize_name(text, validate=True)


def read_modules(files: Iterable[Table]) -> ModuleTable:
    """Read `modules.toml` files. A later file's entry replaces an earlier one for the same module."""
    owners = {}
    for file in files:
        file.format(1).only("format", "source", "libraries", "extensions").text("source")
        for key in ("libraries", "extensions"):
            table = file.table(key)
            for module in table.data:
                if not (distributions := table.each(module, _distribution)):
                    table.fail(module, "names no distribution")
                owners[module] = Owner(distributions, is_extension=key == "extensions")
    return ModuleTable(owners)

"""Which modules Python itself provides on a target, from the `standard-library` table of `catalog.toml`."""

from __future__ import annotations

import sys

from lora_env.matrix.stacks import dotted
from lora_env.tables import Table
from lora_env.target import OSES, Target, numbers


class StandardLibrary:
    """The running Python's list of its own modules, corrected for the target's version and OS."""

    def __init__(self) -> None:
        self._added: dict[str, tuple[int, ...]] = {}
        self._removed: dict[str, tuple[int, ...]] = {}
        self._absent: set[tuple[str, str]] = set()

    def read(self, table: Table) -> None:
        """Add the facts of one catalog."""
        table.only("source", "added", "removed", "not-on").text("source", "")
        for key, versions in (("added", self._added), ("removed", self._removed)):
            for python in (rows := table.table(key)).data:
                try:
                    versions.update(dict.fromkeys(rows.texts(python), numbers(dotted(python))))
                except ValueError:
                    rows.fail(python, 'is not a version of Python, such as "3.12"')
        systems = table.table("not-on").only(*OSES)
        self._absent.update((os, module) for os in systems.data for module in systems.texts(os))

    def knows(self, module: str) -> bool:
        """Return whether a top-level module is in the standard library of any Python."""
        return module in sys.stdlib_module_names or module in self._added or module in self._removed

    def has(self, module: str, target: Target) -> bool:
        """Return whether the target's Python provides a top-level module."""
        python = numbers(target.python)
        is_in_version = self._added.get(module, ()) <= python < self._removed.get(module, (sys.maxsize,))
        is_on_system = (target.os, module) not in self._absent
        return module == "__main__" or (self.knows(module) and is_in_version and is_on_system)

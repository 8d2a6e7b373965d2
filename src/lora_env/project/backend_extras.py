"""This module tells which extras of a project stand for a backend, by the names in `layouts.toml`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cache

from lora_env.files import shipped
from lora_env.matrix.flavours import Flavour, flavour_in
from lora_env.tables import Table
from lora_env.target import BACKENDS, numbers
from lora_env.values import Struct


class BackendExtra(Struct, frozen=True):
    """An extra that brings the packages for one backend, such as `cuda` or `cu128`."""

    name: str
    backend: str
    flavour: Flavour | None
    """The flavour of torch, or the major version of one, that the name stands for."""


class ExtraNames(Struct, frozen=True):
    """The names that projects give to their extra for one backend."""

    backend: str
    names: tuple[str, ...]
    """Whole names, the most telling first."""
    before_version: tuple[str, ...]
    """The starts of names that end in a version of the backend's runtime, as `cu` does in `cu128`."""
    flavour: str
    """The label of the flavour for such a name. `{digits}` is its version as `128`, `{dotted}` as `6.4`."""

    def extras_among(self, offered: Iterable[str]) -> Iterator[BackendExtra]:
        """Yield the offered extras that are for this backend: the newest runtime first, plain names last."""
        offered, versioned = set(offered), []
        starts = "|".join(map(re.escape, self.before_version))
        for name in sorted(offered) if starts else ():
            # An extra's name is normalised, so `rocm6.4` arrives as `rocm6-4`.
            if match := re.fullmatch(rf"(?:{starts})-?([0-9]{{1,3}}(?:-[0-9]{{1,2}}){{0,2}})", name):
                digits = match[1].replace("-", "")
                dotted = (
                    match[1].replace("-", ".")
                    if "-" in match[1]
                    else ".".join(filter(None, (digits[0], digits[1:])))
                )
                label = self.flavour.replace("{digits}", digits).replace("{dotted}", dotted)
                if (flavour := flavour_in(label)) and flavour.name == label:
                    versioned.append((numbers(flavour.runtime), BackendExtra(name, self.backend, flavour)))
        yield from (extra for _, extra in sorted(versioned, key=lambda pair: pair[0], reverse=True))
        yield from (BackendExtra(name, self.backend, None) for name in self.names if name in offered)


def read_extra_names(file: Table) -> list[ExtraNames]:
    """Return the rows of the `extras` table in `layouts.toml`."""
    table, rows = file.table("extras").only(*BACKENDS), []
    for backend in table.data:
        row = table.table(backend).only("names", "before-version", "flavour")
        starts = row.texts("before-version")
        rows.append(ExtraNames(backend, row.texts("names"), starts, row.text("flavour") if starts else ""))
    return rows


@cache
def _shipped_names() -> list[ExtraNames]:
    return read_extra_names(Table.read(shipped("matrices") / "layouts.toml"))


def backend_extras(offered: Iterable[str], backend: str = "") -> list[BackendExtra]:
    """Return the offered extras that stand for this backend, or for any if none is named, the best first."""
    offered = set(offered)
    rows = [row for row in _shipped_names() if backend in ("", row.backend)] if offered else []
    return [extra for row in rows for extra in row.extras_among(offered)]

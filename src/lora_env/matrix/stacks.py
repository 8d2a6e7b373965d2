"""A stack: one row of the matrix, a known-good tuple around one build of torch."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
from functools import cache, cached_property
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env.matrix.evidence import EARNED, Run, digest
from lora_env.matrix.flavours import Flavour, as_codes, labelled, parse_flavour, version_of
from lora_env.tables import Table
from lora_env.target import BACKENDS, PLATFORMS
from lora_env.values import Struct

PYPI = "pypi"
ANY_VERSION = "*"
"""In a cell whose version torch's own metadata fixes."""
COLUMNS = ("torchvision", "torchaudio", "xformers", "triton", "jax", "bitsandbytes", "zluda")
EVIDENCE = {
    "ran": "a LoRA step was run on such a GPU",
    "imported": "installed and imported with one version of each cell; not tried on hardware",
    "wheel": "read from the wheels' bytes; not tried on hardware",
    "documented": "from cited sources; not tried on hardware",
}


def stack_id(torch: Version, flavour: Flavour, backends: tuple[str, ...], platform: str) -> str:
    """`torch2.10.0-cu128-linux-x86_64`; a backend that the flavour does not imply is named too."""
    backend = "" if flavour.family in backends else f"-{backends[0]}"
    return f"torch{torch}-{flavour}{backend}-{platform}"


def digest_of(row: Mapping[str, Any]) -> str:
    """Changes with any value of a row, but not with its comments or the order of its keys."""
    values = {key: value for key, value in row.items() if key != "generated"}
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


@cache
def dotted(text: str) -> str:
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})*", text):
        raise ValueError("it must be numbers with dots between them")
    return text


class Cell(Struct, frozen=True):
    package: str
    versions: SpecifierSet
    index: str = PYPI
    via: Requirement | None = None
    """How users ask for `package`, if not by its name: `jax[cuda12]` brings `jax-cuda12-plugin`."""
    unavailable: str = ""
    leave_out: bool = False
    """A list that names this unavailable package is locked without it, instead of being refused."""

    def offers(self, package: str) -> bool:
        return package == self.package and not self.unavailable


@cache
def _versions(text: str) -> SpecifierSet:
    return SpecifierSet(f"=={text}" if text[:1].isdigit() else text.removeprefix(ANY_VERSION))


def _read_cell(row: Table, column: str) -> Cell:
    if not isinstance(row.data.get(column), dict):
        return Cell(column, row.parsed(column, _versions))
    cell = row.table(column)
    if "unavailable" in cell:
        cell.only("unavailable", "leave-out")
        if not cell.text("unavailable"):
            cell.fail("unavailable", "must give the reason")
        return Cell(
            column, SpecifierSet(), unavailable=cell.text("unavailable"), leave_out=cell.flag("leave-out")
        )
    cell.only("package", "versions", "index", "via")
    return Cell(
        package=cell.text("package", column),
        versions=cell.parsed("versions", _versions),
        index=cell.text("index", PYPI),
        via=cell.parsed("via", Requirement) if "via" in cell else None,
    )


class Stack(Struct, frozen=True, kw_only=True, eq=False, dict=True):
    torch: Version
    flavour: Flavour
    backends: tuple[str, ...]
    platform: str
    index: str
    runtime: str
    driver: str
    pythons: tuple[str, ...]
    architectures: tuple[str, ...]
    gpu_extra: str
    """Where kernels come in packages of their own: the extra that brings them, with `{arch}` in it."""
    cells: Mapping[str, Cell]
    evidence: str
    """The row's own level, or the higher one that `runs` earned."""
    source: str
    data: Mapping[str, Any]
    """The row as its file has it."""
    runs: tuple[Run, ...] = ()
    """Those that were made with the row as it is now."""
    unlisted: bool = False
    """No file of the matrix has it: it was read from the wheels for one lock."""

    @cached_property
    def digest(self) -> str:
        return digest_of(self.data)

    @property
    def is_generated(self) -> bool:
        """Whether it is as `matrix add` wrote it. Any other row is somebody's own, and is left alone."""
        return self.data.get("generated") == self.digest

    @cached_property
    def id(self) -> str:
        return stack_id(self.torch, self.flavour, self.backends, self.platform)

    @cached_property
    def build(self) -> Version:
        """torch's version as `torch.__version__` gives it."""
        return labelled(self.torch, self.flavour)


def stack_rows(file: Table) -> list[Table]:
    return file.format(1).only("format", "stack").tables("stack")


def read_stacks(file: Table) -> list[Stack]:
    return list(map(read_stack, stack_rows(file)))


def read_stack(row: Table) -> Stack:
    row.only(
        *("torch", "flavour", "backends", "platform", "index", "runtime", "driver", "pythons"),
        *("architectures", "gpu-extra", *COLUMNS, "evidence", "source", "generated"),
    )
    backends = row.texts("backends", required=True)
    if not backends or not set(backends) <= set(BACKENDS):
        row.fail("backends", f"must hold one or more of {', '.join(BACKENDS)}")
    if row.text("evidence") in EARNED:
        row.fail("evidence", "must be wheel or documented; `matrix verify --install` earns the higher levels")
    if "generated" in row:
        row.parsed("generated", digest)
    return Stack(
        torch=row.parsed("torch", version_of),
        flavour=row.parsed("flavour", parse_flavour),
        backends=backends,
        platform=row.choice("platform", PLATFORMS),
        index=row.text("index"),
        runtime=row.text("runtime", ""),
        driver=row.parsed("driver", dotted) if "driver" in row else "",
        pythons=row.each("pythons", dotted, required=True),
        architectures=sum(row.each("architectures", as_codes), ()),
        gpu_extra=row.text("gpu-extra", ""),
        cells={column: _read_cell(row, column) for column in COLUMNS},
        evidence=row.choice("evidence", [level for level in EVIDENCE if level not in EARNED]),
        source=row.text("source"),
        data=row.data,
    )

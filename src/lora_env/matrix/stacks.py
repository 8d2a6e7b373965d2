"""The stacks in `stacks/`. A stack is one build of torch with the versions known to work beside it."""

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

from lora_env.matrix.evidence import RUN_LEVELS, Run, row_digest
from lora_env.matrix.flavours import Flavour, as_codes, labelled, parse_flavour, version_of
from lora_env.tables import Table
from lora_env.target import BACKENDS, PLATFORMS
from lora_env.values import Struct

PYPI = "pypi"
ANY_VERSION = "*"
"""The value of a cell whose version is left to torch's own metadata."""
COLUMNS = ("torchvision", "torchaudio", "xformers", "triton", "jax", "bitsandbytes", "zluda")
EVIDENCE = {
    "ran": "a LoRA step was run on such a GPU",
    "imported": "installed and imported with one version of each cell; not tried on hardware",
    "wheel": "read from the wheels' bytes; not tried on hardware",
    "documented": "from cited sources; not tried on hardware",
}
"""The levels of evidence, strongest first, each with its meaning."""
_ROW_LEVELS = [level for level in EVIDENCE if level not in RUN_LEVELS]
_parse_requirement = cache(Requirement)


def stack_id(torch: Version, flavour: Flavour, backends: tuple[str, ...], platform: str) -> str:
    """Return a stack's id, such as `torch2.10.0-cu128-linux-x86_64`.

    The id names the backend too if the flavour does not imply it, as with ZLUDA.
    """
    backend = "" if flavour.family in backends else f"-{backends[0]}"
    return f"torch{torch}-{flavour}{backend}-{platform}"


def digest_of(row: Mapping[str, Any]) -> str:
    """Return a row's digest, which changes with any value but not with comments or the order of keys."""
    values = {key: value for key, value in row.items() if key != "generated"}
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


@cache
def dotted(text: str) -> str:
    """Return the text if it is numbers with dots between them, and else raise `ValueError`."""
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})*", text):
        raise ValueError("it must be numbers with dots between them")
    return text


class Cell(Struct, frozen=True):
    """One column of one stack: the versions of a package that work there, or the reason why none does."""

    package: str
    versions: SpecifierSet
    index: str = PYPI
    via: Requirement | None = None
    """How users ask for `package`, if not by its name: `jax[cuda12]` brings `jax-cuda12-plugin`."""
    unavailable: str = ""
    """The reason why no version works in this stack, or empty if some version does."""
    leave_out: bool = False
    """Whether a list that names this unavailable package is locked without it, instead of being refused."""

    def offers(self, package: str) -> bool:
        """Return whether the cell has versions of this package."""
        return package == self.package and not self.unavailable


@cache
def _parse_versions(text: str) -> SpecifierSet:
    """Parse a cell's versions, which are one version, a range or `*`."""
    return SpecifierSet(f"=={text}" if text[:1].isdigit() else text.removeprefix(ANY_VERSION))


def _read_cell(row: Table, column: str) -> Cell:
    if not isinstance(row.data.get(column), dict):
        return Cell(column, row.parsed(column, _parse_versions))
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
        versions=cell.parsed("versions", _parse_versions),
        index=cell.text("index", PYPI),
        via=cell.parsed("via", _parse_requirement) if "via" in cell else None,
    )


class Stack(Struct, frozen=True, kw_only=True, eq=False, dict=True):
    """One row of the matrix: a build of torch on one platform, with a cell for each companion package."""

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
    """The extra of torch that installs a GPU's kernels, if those are separate. It contains `{arch}`."""
    cells: Mapping[str, Cell]
    evidence: str
    """The row's own level of evidence, or the higher level that `runs` earned."""
    source: str
    data: Mapping[str, Any]
    """The row exactly as it is written in its file."""
    runs: tuple[Run, ...] = ()
    """The recorded runs that were made with the row in its present form."""
    unlisted: bool = False
    """Whether the stack is in no file of the matrix, and was derived from the wheels for one lock."""

    @cached_property
    def digest(self) -> str:
        return digest_of(self.data)

    @property
    def is_generated(self) -> bool:
        """Whether the row is exactly as `matrix add` wrote it. That command leaves any other row alone."""
        return self.data.get("generated") == self.digest

    @cached_property
    def id(self) -> str:
        return stack_id(self.torch, self.flavour, self.backends, self.platform)

    @cached_property
    def build(self) -> Version:
        """torch's version with its label, as `torch.__version__` reports it."""
        return labelled(self.torch, self.flavour)


def read_stacks(file: Table) -> list[Stack]:
    return [read_stack(row) for row in file.format(1).only("format", "stack").tables("stack")]


def read_stack(row: Table) -> Stack:
    row.only(
        *("torch", "flavour", "backends", "platform", "index", "runtime", "driver", "pythons"),
        *("architectures", "gpu-extra", *COLUMNS, "evidence", "source", "generated"),
    )
    backends = row.texts("backends", required=True)
    if not backends or not set(backends) <= set(BACKENDS):
        row.fail("backends", f"must hold one or more of {', '.join(BACKENDS)}")
    if row.text("evidence") in RUN_LEVELS:
        row.fail("evidence", "must be wheel or documented; `matrix verify --install` earns the higher levels")
    if "generated" in row:
        row.parsed("generated", row_digest)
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
        evidence=row.choice("evidence", _ROW_LEVELS),
        source=row.text("source"),
        data=row.data,
    )

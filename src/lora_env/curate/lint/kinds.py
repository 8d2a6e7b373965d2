"""The kinds of file in a matrix folder, and what reads each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env.curate.derive.plan import ZludaReasons, read_zluda_reasons
from lora_env.distributions.binaries.readers import READERS
from lora_env.matrix import signatures
from lora_env.matrix.builds import read_builds
from lora_env.matrix.catalog import Catalog
from lora_env.matrix.evidence import read_runs
from lora_env.matrix.flavours import parse_flavour
from lora_env.matrix.gpus import GpuTable
from lora_env.matrix.records import read_records
from lora_env.matrix.rules import read_rules
from lora_env.matrix.stacks import dotted, read_stacks
from lora_env.matrix.zluda import read_zluda
from lora_env.project.layouts import read_layouts
from lora_env.project.settings import read_targets
from lora_env.tables import Table
from lora_env.target import BACKENDS, PLATFORMS
from lora_env.values import Struct

Reader = Callable[[Table], Sequence[Any]]
"""Gives one value for each row of a file, or none."""


class Kind(Struct, frozen=True):
    name: str
    """Also the name of its JSON Schema."""
    patterns: tuple[str, ...]
    rows: str
    """Its array of tables, whose rows are read one by one."""
    reader: Callable[[Sequence[Table]], Reader]
    """Is given every file of the kind, since a row may build on another file's."""
    overlays: bool = True
    """Whether it is read from a folder that is laid over the shipped one."""


_requirement = cache(Requirement)


def _gpus(files: Sequence[Table]) -> Reader:
    table = GpuTable()

    def read(file: Table) -> Sequence[Any]:
        table.add_file(file)
        return ()

    return read


def _signatures(files: Sequence[Table]) -> Reader:
    tables = [file.data["terms"] for file in files if isinstance(file.data.get("terms"), dict)]
    terms = {name: str(text) for table in tables for name, text in table.items()}

    def read(file: Table) -> Sequence[Any]:
        own = file.format(1).only("format", "cause", "terms", "signature").table("terms")
        for name in own.data:
            own.text(name)
        cause = file.choice("cause", (signatures.NONE, signatures.UNKNOWN), "")
        return [signatures.read_signature(row, terms, cause) for row in file.tables("signature")]

    return read


def _builds(file: Table) -> Sequence[Any]:
    """The readers of builds and records leave requirements as text until one is needed."""
    for row in file.tables("build"):
        row.parsed("requires", lambda text: [_requirement(word) for word in text.split()], "")
    return read_builds(file)


def _records(file: Table) -> Sequence[Any]:
    for row in file.tables("release"):
        row.each("requires", _requirement)
    return read_records(file)


def _catalog(file: Table) -> Sequence[Any]:
    Catalog([file])
    return ()


def _zluda(file: Table) -> Sequence[Any]:
    zluda = read_zluda(file)
    file.text("source")
    setup = zluda.setup.only(
        *("default-hip-folder", "first", "from-hip-sdk", "optional", "torch-nvrtc"),
        *("renamed", "environment", "switches"),
    )
    for key in ("default-hip-folder", "torch-nvrtc"):
        setup.text(key)
    for key in ("first", "from-hip-sdk", "optional"):
        setup.texts(key)
    for table in (setup.table("renamed"), setup.table("environment")):
        for key in table.data:
            table.text(key)
    for key in (switches := setup.table("switches")).data:
        switches.flag(key)
    return zluda.releases


def _presets(file: Table) -> Sequence[Any]:
    file.format(1).only("format", "presets", "notes", "targets")
    for name in (presets := file.table("presets")).data:
        presets.each(name, Requirement)
    for name in (notes := file.table("notes")).data:
        notes.text(name)
        if name not in presets:
            notes.fail(name, "is not a preset")
    return read_targets(file)


def _layouts(file: Table) -> Sequence[Any]:
    for row in file.tables("layout"):
        for entry in row.tables("lists"):
            entry.each("packages", _requirement)
    return list(read_layouts(file))


def _plan(file: Table) -> Sequence[Any]:
    file.format(1).only("format", "oldest-stack", "pythons", "read", "triton-windows", "zluda", "flavour")
    read_zluda_reasons(file, ZludaReasons())
    file.parsed("oldest-stack", Version, "0")
    file.each("pythons", dotted)
    for name in (packages := file.table("read")).data:
        package = packages.table(name).only("reader", "since")
        package.choice("reader", READERS)
        package.parsed("since", Version)
    for key in (ports := file.table("triton-windows")).data:
        ports.parsed(key, dotted)
        try:
            SpecifierSet(key)
        except ValueError:
            ports.fail(key, "is not a range of torch's versions, such as ==2.6.*")
    for row in file.tables("flavour"):
        row.only(
            *("flavour", "index", "backend", "torch", "pythons", "architectures", "gpu-extra"),
            *("xformers", "triton", "zluda", "source"),
        )
        row.parsed("flavour", parse_flavour)
        row.parsed("torch", SpecifierSet)
        row.choice("backend", BACKENDS, "")
        row.each("pythons", dotted)
        row.parsed("triton", Requirement, "triton")
        row.parsed("zluda", SpecifierSet, "")
        row.text("source")
        for key in ("index", "gpu-extra"):
            row.text(key, "")
        for platform in (table := row.table("architectures").only(*PLATFORMS)).data:
            table.text(platform)
        for platform in (table := row.table("xformers").only(*PLATFORMS)).data:
            table.parsed(platform, SpecifierSet)
    return ()


KINDS = (
    Kind("catalog", ("catalog.toml",), "", lambda _: _catalog),
    Kind("gpus", ("gpus/*.toml",), "group", _gpus),
    Kind("builds", ("builds/*.toml",), "build", lambda _: _builds),
    Kind("wheels", ("wheels/*.toml",), "release", lambda _: _records),
    Kind("rules", ("rules/*.toml",), "rule", lambda _: read_rules),
    Kind(
        "stacks",
        (*(f"stacks/{platform}/*.toml" for platform in PLATFORMS), "stacks/*.toml"),
        "stack",
        lambda _: read_stacks,
    ),
    Kind(
        "evidence", tuple(f"evidence/{platform}.toml" for platform in PLATFORMS), "run", lambda _: read_runs
    ),
    Kind("signatures", ("signatures/*.toml",), "signature", _signatures),
    Kind("zluda", ("zluda.toml",), "release", lambda _: _zluda),
    Kind("presets", ("presets.toml",), "targets", lambda _: _presets, overlays=False),
    Kind("layouts", ("layouts.toml",), "layout", lambda _: _layouts, overlays=False),
    Kind("plan", ("sources/plan.toml",), "flavour", lambda _: _plan),
)

"""The kinds of file in a matrix folder, each with the reader that checks it.

Wherever lora-env has a reader for a kind, that reader is used, so the linter cannot disagree with it.
Values that lora-env parses only when it needs them are parsed here in addition.
"""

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
from lora_env.matrix.extensions import Extension
from lora_env.matrix.flavours import parse_flavour
from lora_env.matrix.gpus import GpuTable
from lora_env.matrix.modules import read_modules
from lora_env.matrix.records import read_records
from lora_env.matrix.rules import read_rule, read_rules
from lora_env.matrix.stacks import dotted, read_stacks
from lora_env.matrix.zluda import read_zluda
from lora_env.project.backend_extras import read_extra_names
from lora_env.project.layouts import read_layouts
from lora_env.project.settings import read_targets
from lora_env.tables import Table
from lora_env.target import BACKENDS, PLATFORMS
from lora_env.values import Struct

Reader = Callable[[Table], Sequence[Any]]
"""A function that checks one file. It returns a value for each row, or nothing if no check needs values."""


class FileKind(Struct, frozen=True):
    """One kind of matrix file: where such files lie, and how they are read."""

    name: str
    """The kind's name, which is also that of its JSON Schema in `schemas/`."""
    patterns: tuple[str, ...]
    rows: str
    """The name of the array of tables that holds the file's rows, if it has rows."""
    reader: Callable[[Sequence[Table]], Reader]
    """Makes the reader from all files of the kind, since a row may refer to another file's entries."""
    overlays: bool = True
    """Whether lora-env reads this kind from a user's overlay too, and not only from the shipped matrix."""


_requirement = cache(Requirement)


def _gpus_reader(files: Sequence[Table]) -> Reader:
    """Return a reader that fills one table, since an alias may name a card of an earlier group."""
    table = GpuTable()

    def read(file: Table) -> Sequence[Any]:
        table.add_file(file)
        return ()

    return read


def _signatures_reader(files: Sequence[Table]) -> Reader:
    """Return a reader that knows the `[terms]` of every file."""
    tables = [file.data["terms"] for file in files if isinstance(file.data.get("terms"), dict)]
    terms = {name: str(text) for table in tables for name, text in table.items()}

    def read(file: Table) -> Sequence[Any]:
        own_terms = file.format(1).only("format", "cause", "terms", "signature").table("terms")
        for name in own_terms.data:
            own_terms.text(name)
        cause = file.choice("cause", (signatures.NONE, signatures.UNKNOWN), "")
        return [signatures.read_signature(row, terms, cause) for row in file.tables("signature")]

    return read


def _read_builds(file: Table) -> Sequence[Any]:
    for row in file.tables("build"):
        row.parsed("requires", lambda text: [_requirement(word) for word in text.split()], "")
    return read_builds(file)


def _read_modules(file: Table) -> Sequence[Any]:
    read_modules([file])
    return ()


def _read_records(file: Table) -> Sequence[Any]:
    for row in file.tables("release"):
        row.each("requires", _requirement)
    return read_records(file)


def _read_extension(file: Table) -> Sequence[Any]:
    extension = Extension("", [file])
    for row in file.tables("release"):
        row.each("requires", _requirement)
    return [*extension.wheels, *extension.runs, *map(read_rule, extension.rows("rule"))]


def _read_catalog(file: Table) -> Sequence[Any]:
    Catalog([file])
    return ()


def _read_zluda(file: Table) -> Sequence[Any]:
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


def _read_presets(file: Table) -> Sequence[Any]:
    file.format(1).only("format", "presets", "notes", "targets")
    for name in (presets := file.table("presets")).data:
        presets.each(name, Requirement)
    for name in (notes := file.table("notes")).data:
        notes.text(name)
        if name not in presets:
            notes.fail(name, "is not a preset")
    return read_targets(file)


def _read_layouts(file: Table) -> Sequence[Any]:
    for row in file.tables("layout"):
        for entry in row.tables("lists"):
            entry.each("packages", _requirement)
    read_extra_names(file)
    return list(read_layouts(file))


def _read_plan(file: Table) -> Sequence[Any]:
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
    FileKind("catalog", ("catalog.toml",), "", lambda _: _read_catalog),
    FileKind("gpus", ("gpus/*.toml",), "group", _gpus_reader),
    FileKind("builds", ("builds/*.toml",), "build", lambda _: _read_builds),
    FileKind("wheels", ("wheels/*.toml",), "release", lambda _: _read_records),
    FileKind("extensions", ("extensions/*.toml",), "", lambda _: _read_extension),
    FileKind("rules", ("rules/*.toml",), "rule", lambda _: read_rules),
    FileKind(
        "stacks",
        (*(f"stacks/{platform}/*.toml" for platform in PLATFORMS), "stacks/*.toml"),
        "stack",
        lambda _: read_stacks,
    ),
    FileKind(
        "evidence", tuple(f"evidence/{platform}.toml" for platform in PLATFORMS), "run", lambda _: read_runs
    ),
    FileKind("signatures", ("signatures/*.toml",), "signature", _signatures_reader),
    FileKind("modules", ("modules.toml",), "", lambda _: _read_modules),
    FileKind("zluda", ("zluda.toml",), "release", lambda _: _read_zluda),
    FileKind("presets", ("presets.toml",), "targets", lambda _: _read_presets, overlays=False),
    FileKind("layouts", ("layouts.toml",), "layout", lambda _: _read_layouts, overlays=False),
    FileKind("plan", ("sources/plan.toml",), "flavour", lambda _: _read_plan),
)

"""The small tables: packages that need special care, backends, drivers and indexes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cache

from lora_env import finding_ids
from lora_env.finding_ids import FindingId
from lora_env.matrix.flavours import Flavour
from lora_env.matrix.stacks import COLUMNS, dotted
from lora_env.tables import Table
from lora_env.target import BACKENDS, OSES
from lora_env.values import Struct


class Package(Struct, frozen=True, kw_only=True):
    column: str = ""
    """The column of a stack that governs it."""
    fault: FindingId = finding_ids.LIBRARY_MISMATCH
    """The finding's id when it is the wrong version, or cannot be had."""
    module: str = ""
    """What `sync` imports to test it."""
    plugin_column: str = ""
    """The column of the plugin without which it runs only on the CPU."""
    reader: str = ""
    """Which of `binaries/readers.py` tells what an installed copy was built for."""
    unlabelled_since: str = ""
    """From this release on, every flavour has the same bare version."""
    conda_name: str = ""
    own_backend: bool = False
    """It drives the GPU itself, beside a CPU build of torch."""
    enforces: tuple[str, ...] = ()
    """The packages on which it checks its own declared bounds when it is imported."""
    source_build: str = ""
    """`never` for a GPU extension, `safe` for an sdist that only looks like one, and `with-torch` for one
    that compiles nothing when it is installed but must see the torch that it will run beside."""

    @property
    def is_gpu_library(self) -> bool:
        """Whether the package is tied to one CUDA or cuDNN release, as NVIDIA's libraries are."""
        return self.fault == finding_ids.CUDA_MISMATCH


class Backend(Struct, frozen=True, kw_only=True):
    family: str
    """The family of flavours that it runs."""
    flavours: tuple[str, ...]
    """If not empty, the only ones."""
    vendor: str
    os: tuple[str, ...]


@cache
def _is_among(name: str, patterns: tuple[str, ...]) -> bool:
    return name in patterns or any(_matches(name, pattern) for pattern in patterns)


def _matches(name: str, pattern: str) -> bool:
    """The start is compared first, since each pattern that is tried is compiled."""
    return name.startswith(re.split(r"[*?[]", pattern)[0]) and fnmatchcase(name, pattern)


class OtherIndex(Struct, frozen=True, kw_only=True):
    url: str
    folder_per_flavour: bool
    packages: tuple[str, ...]
    """The only names that may be taken from it; `*` stands for any text."""

    def holds(self, name: str) -> bool:
        return _is_among(name, self.packages)


class Catalog:
    def __init__(self, files: list[Table]) -> None:
        self.packages: dict[str, Package] = {}
        self.backends: dict[str, Backend] = {}
        self.indexes: dict[str, OtherIndex] = {}
        self._drivers: dict[str, Mapping[str, str]] = {}
        self._assumed_cuda = ""
        self._matched: dict[str, Package] = {}
        self.libraries: dict[str, tuple[str, ...]] = {}
        """Patterns for the file names of torch's own shared libraries, and of the GPU runtimes'."""
        for file in files:
            self._read(
                file.format(1).only("format", "packages", "backends", "drivers", "indexes", "libraries")
            )
        self._patterns = [name for name in self.packages if "*" in name]
        self.plugin_hosts = [name for name, package in self.packages.items() if package.plugin_column]

    def _read(self, file: Table) -> None:
        for name in (packages := file.table("packages")).data:
            row = packages.table(name).only(
                *("column", "plugin-column", "fault", "module", "source-build"),
                *("reader", "unlabelled-since", "conda-name", "own-backend", "enforces"),
            )
            self.packages[name] = Package(
                column=row.choice("column", COLUMNS, ""),
                plugin_column=row.choice("plugin-column", COLUMNS, ""),
                reader=row.text("reader", ""),
                unlabelled_since=row.parsed("unlabelled-since", dotted) if "unlabelled-since" in row else "",
                conda_name=row.text("conda-name", ""),
                own_backend=row.flag("own-backend"),
                enforces=row.texts("enforces"),
                fault=FindingId(row.text("fault", Package().fault)),
                module=row.text("module", ""),
                source_build=row.choice("source-build", ("never", "safe", "with-torch"), ""),
            )
        for name in (backends := file.table("backends").only(*BACKENDS)).data:
            row = backends.table(name).only("family", "flavours", "vendor", "os")
            self.backends[name] = Backend(
                family=row.text("family"),
                flavours=row.texts("flavours"),
                vendor=row.text("vendor", ""),
                os=row.texts("os", required=True),
            )
        for name in (indexes := file.table("indexes")).data:
            row = indexes.table(name).only("url", "folder-per-flavour", "packages", "source")
            self.indexes[name] = OtherIndex(
                url=row.text("url"),
                folder_per_flavour=row.flag("folder-per-flavour"),
                packages=row.texts("packages", required=True),
            )
        libraries = file.table("libraries").only("torch", "torch-gpu", "runtime")
        self.libraries.update({kind: libraries.texts(kind) for kind in libraries.data})
        drivers = file.table("drivers").only("assume-cuda", "cuda", "source")
        self._assumed_cuda = drivers.text("assume-cuda", self._assumed_cuda)
        for major in (majors := drivers.table("cuda")).data:
            row = majors.table(major).only(*OSES)
            self._drivers[major] = {os: row.parsed(os, dotted) for os in row.data}

    def package(self, name: str) -> Package:
        if name in self.packages:
            return self.packages[name]
        if name not in self._matched:
            matching = (self.packages[key] for key in self._patterns if _matches(name, key))
            self._matched[name] = next(matching, Package())
        return self._matched[name]

    def is_library(self, kind: str, file_name: str) -> bool:
        return any(fnmatchcase(file_name.lower(), pattern) for pattern in self.libraries.get(kind, ()))

    def min_driver(self, flavour: Flavour, os: str) -> str:
        return self._drivers.get(flavour.major, {}).get(os, "") if flavour.family == "cuda" else ""

    def assumed_driver(self, os: str) -> tuple[str, str]:
        """The CUDA major, and its oldest driver, that a machine with an unknown driver is taken to have."""
        return self._assumed_cuda, self._drivers.get(self._assumed_cuda, {}).get(os, "")

"""The tables of `catalog.toml`: packages that need special care, backends, drivers and other indexes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env import finding_ids
from lora_env.finding_ids import FindingId
from lora_env.matrix.flavours import Flavour, parse_flavour, specifier_of
from lora_env.matrix.stacks import COLUMNS, dotted
from lora_env.matrix.standard_library import StandardLibrary
from lora_env.matrix.visual_cpp import VisualCpp
from lora_env.tables import Table
from lora_env.target import BACKENDS, OSES
from lora_env.values import Struct, field

_TABLES = (
    *("packages", "backends", "drivers", "hip", "indexes", "libraries"),
    *("standard-library", "cxx11-abi", "visual-cpp"),
)


class Package(Struct, frozen=True, kw_only=True):
    """What lora-env must know about one package. The defaults describe an ordinary package."""

    column: str = ""
    """The column of a stack that decides the package's version."""
    fault: FindingId = finding_ids.LIBRARY_MISMATCH
    """The id of the finding to report when the package has the wrong version or is unavailable."""
    module: str = ""
    """The module that `sync` imports to test the package."""
    plugin_column: str = ""
    """The column of the plugin that the package needs in order to use a GPU."""
    reader: str = ""
    """The name of the reader that tells from an installed copy's files what it was built for."""
    unlabelled_since: str = ""
    """The first release whose version carries no label, so that all flavours look the same."""
    conda_name: str = ""
    own_backend: bool = False
    """Whether the package drives the GPU itself, so that a CPU build of torch is right for it."""
    enforces: tuple[str, ...] = ()
    """The dependencies whose versions the package checks against its declared bounds when imported."""
    provides: tuple[str, ...] = ()
    """The modules for which `lock` adds this package, if they are imported and nothing provides them."""
    source_build: str = ""
    """Whether the package may be built from its sdist. This is `never` for a GPU extension, `safe` for an
    sdist that only looks like one, and `with-torch` for an sdist that compiles nothing during its install
    but must see the torch that it will run beside."""

    @property
    def is_gpu_library(self) -> bool:
        """Whether the package is tied to one CUDA or cuDNN release, as NVIDIA's libraries are."""
        return self.fault == finding_ids.CUDA_MISMATCH


class Backend(Struct, frozen=True, kw_only=True):
    """A way to run torch, such as `cuda` or `zluda`, with the GPUs and systems that it is for."""

    family: str
    """The family of flavours that the backend runs, such as `cuda`."""
    flavours: tuple[str, ...]
    """The only flavours that the backend runs. If empty, it runs the whole family."""
    vendor: str
    os: tuple[str, ...]


@cache
def _matches_any(name: str, patterns: tuple[str, ...]) -> bool:
    return name in patterns or any(_matches(name, pattern) for pattern in patterns)


def _matches(name: str, pattern: str) -> bool:
    """Return whether a name fits a glob pattern. The literal start is tried first, to spare compiling it."""
    return name.startswith(re.split(r"[*?[]", pattern)[0]) and fnmatchcase(name, pattern)


class OtherIndex(Struct, frozen=True, kw_only=True):
    """A package index other than PyPI that publishes builds of torch."""

    url: str
    folder_per_flavour: bool
    flavour_urls: Mapping[str, str] = field(default_factory=dict)
    """The address of each flavour that is published elsewhere than at `url`."""
    packages: tuple[str, ...]
    """The only packages that may be taken from the index. In a name, `*` stands for any text."""

    def holds(self, name: str) -> bool:
        """Return whether a package may be taken from this index."""
        return _matches_any(name, self.packages)


class Catalog:
    """The merged contents of every folder's `catalog.toml`. A later file's entry replaces an earlier one."""

    def __init__(self, files: list[Table]) -> None:
        self.packages: dict[str, Package] = {}
        self.backends: dict[str, Backend] = {}
        self.indexes: dict[str, OtherIndex] = {}
        self._hip_versions: dict[str, str] = {}
        self._drivers: dict[str, Mapping[str, str]] = {}
        self._assumed_cuda = ""
        self._packages_by_pattern: dict[str, Package] = {}
        self.libraries: dict[str, tuple[str, ...]] = {}
        """Patterns for the file names of shared libraries, by kind: `torch`, `torch-gpu` or `runtime`."""
        self.standard_library = StandardLibrary()
        self.visual_cpp = VisualCpp()
        self._cxx11_abi_from: SpecifierSet | None = None
        self._cxx11_abi_before: dict[str, bool] = {}
        for file in files:
            self._read(file.format(1).only("format", *_TABLES))
        self._name_patterns = [name for name in self.packages if "*" in name]
        self.plugin_hosts = [name for name, package in self.packages.items() if package.plugin_column]
        """The packages, such as jax, that use a GPU only through a plugin."""

    def _read(self, file: Table) -> None:
        for name in (packages := file.table("packages")).data:
            row = packages.table(name).only(
                *("column", "plugin-column", "fault", "module", "source-build"),
                *("reader", "unlabelled-since", "conda-name", "own-backend", "enforces", "provides"),
            )
            self.packages[name] = Package(
                column=row.choice("column", COLUMNS, ""),
                plugin_column=row.choice("plugin-column", COLUMNS, ""),
                reader=row.text("reader", ""),
                unlabelled_since=row.parsed("unlabelled-since", dotted) if "unlabelled-since" in row else "",
                conda_name=row.text("conda-name", ""),
                own_backend=row.flag("own-backend"),
                enforces=row.texts("enforces"),
                provides=row.texts("provides"),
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
            row = indexes.table(name).only("url", "flavour-urls", "folder-per-flavour", "packages", "source")
            self.indexes[name] = OtherIndex(
                url=row.text("url"),
                flavour_urls={
                    key: row.table("flavour-urls").text(key) for key in row.table("flavour-urls").data
                },
                folder_per_flavour=row.flag("folder-per-flavour"),
                packages=row.texts("packages", required=True),
            )
        self.standard_library.read(file.table("standard-library"))
        self.visual_cpp.read(file.table("visual-cpp"))
        abi = file.table("cxx11-abi").only("always", "before", "source")
        if "always" in abi:
            self._cxx11_abi_from = abi.parsed("always", specifier_of)
        self._cxx11_abi_before |= {
            label: abi.table("before").flag(label) for label in abi.table("before").data
        }
        libraries = file.table("libraries").only("torch", "torch-gpu", "runtime")
        self.libraries.update({kind: libraries.texts(kind) for kind in libraries.data})
        hip = file.table("hip").only("versions", "source").table("versions")
        self._hip_versions |= {flavour: hip.parsed(flavour, dotted) for flavour in hip.data}
        drivers = file.table("drivers").only("assume-cuda", "cuda", "source")
        self._assumed_cuda = drivers.text("assume-cuda", self._assumed_cuda)
        for major in (majors := drivers.table("cuda")).data:
            row = majors.table(major).only(*OSES)
            self._drivers[major] = {os: row.parsed(os, dotted) for os in row.data}

    def package(self, name: str) -> Package:
        """Return a package's entry, found by name or else by pattern, or the defaults if it has none."""
        if name in self.packages:
            return self.packages[name]
        if name not in self._packages_by_pattern:
            matching = (self.packages[key] for key in self._name_patterns if _matches(name, key))
            self._packages_by_pattern[name] = next(matching, Package())
        return self._packages_by_pattern[name]

    def provider_of(self, module: str) -> str:
        """Return the package that is known to provide a top-level module, or an empty string."""
        return next((name for name, package in self.packages.items() if module in package.provides), "")

    def is_library(self, kind: str, file_name: str) -> bool:
        """Return whether a file name is that of a shared library of this kind."""
        return any(fnmatchcase(file_name.lower(), pattern) for pattern in self.libraries.get(kind, ()))

    def has_only_cxx11_abi(self, torch: Version) -> bool:
        """Return whether every Linux build of this release of torch has libstdc++'s new ABI."""
        return self._cxx11_abi_from is not None and self._cxx11_abi_from.contains(torch.base_version)

    def has_cxx11_abi(self, torch: Version, platform: str) -> bool | None:
        """Return whether a labelled torch has libstdc++'s new ABI, or None if that is unknown or moot."""
        if platform != "linux-x86_64":
            return None
        return self.has_only_cxx11_abi(torch) or self._cxx11_abi_before.get(torch.local or "")

    def as_reported(self, flavour: Flavour) -> Flavour:
        """Return a flavour as its torch reports it to other packages. ROCm 10 reports HIP's own version."""
        hip = self._hip_versions.get(flavour.name)
        return parse_flavour(f"rocm{hip}") if hip else flavour

    def min_driver(self, flavour: Flavour, os: str) -> str:
        """Return the oldest NVIDIA driver that runs a flavour, or an empty string if none is known."""
        return self._drivers.get(flavour.major, {}).get(os, "") if flavour.family == "cuda" else ""

    def assumed_driver(self, os: str) -> tuple[str, str]:
        """Return the CUDA major that is assumed when the driver is unknown, and its oldest driver."""
        return self._assumed_cuda, self._drivers.get(self._assumed_cuda, {}).get(os, "")

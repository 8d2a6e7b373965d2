"""Add the link check to the reading of a lock's imports, using the binaries in the chosen wheels."""

from __future__ import annotations

import re
from collections.abc import Iterator

from packaging.version import Version

from lora_env.errors import OutsideError
from lora_env.imports.distributions import Distribution
from lora_env.imports.link_faults import LinkFault, lacks_library, lacks_runtime, lacks_symbols
from lora_env.imports.links import BrokenLink, OwnImports
from lora_env.imports.walk import Packages, WalkResult
from lora_env.index.pages import File
from lora_env.matrix.catalog import Catalog
from lora_env.matrix.flavours import flavour_in, public
from lora_env.matrix.judge import TORCH
from lora_env.matrix.stacks import PYPI
from lora_env.resolve.fetch.libraries import Linkage, WheelLibraries
from lora_env.resolve.holds.reading import ImportReader, LockImports
from lora_env.resolve.solver.release_files import Candidate
from lora_env.values import Struct, field, replace

_MAY_BE_FOR_GPU = re.compile(r"cuda|cudnn|cublas|hip|xpu|nccl|native|sparse", re.IGNORECASE)
"""Such a symbol may lie in torch's GPU libraries, which are too large to read."""
_DEPENDS_ON_ABI = re.compile(r"cxx11|Ss")
"""Such a symbol is spelled by the C++ ABI, in which two builds of one release may differ."""


class _Wheel(Struct, frozen=True):
    """The wheel from which a distribution was read."""

    libraries: WheelLibraries
    stands_in_for: Version | None
    """The build that is locked, if this is PyPI's wheel of the same release."""


class LinkingReader(ImportReader, frozen=True):
    """An import reader that also reports the binaries that would not load beside the chosen torch."""

    has_every_package: bool = False
    """The walks are given all of a lock, so a CUDA library that none of its wheels has is missing."""
    _wheels: dict[Distribution, _Wheel] = field(default_factory=dict)

    def distributions_of(self, candidate: Candidate) -> list[Distribution]:
        found, fetcher = super().distributions_of(candidate), self.modules.fetcher
        source, file = candidate.source, candidate.direct.file if candidate.direct else candidate.file
        if not (found and file and file.name.endswith(".whl") and candidate.version):
            return found
        stands_in = source != PYPI and ":" not in source
        if stands_in:
            source, file = PYPI, self.pypi_wheel(candidate.name, candidate.version) or file
        libraries = WheelLibraries(fetcher.sources.index(source), file, fetcher.matrix.catalog)
        self._wheels[found[0]] = _Wheel(libraries, candidate.version if stands_in else None)
        return found

    def installed_build(self, name: str, build: Version, wheel: File) -> list[Distribution]:
        """Return the modules of an installed build, as PyPI's `wheel` of the same release has them."""
        (found,) = self.distributions_of(Candidate(name=name, version=public(build), file=wheel))
        self._wheels[found] = replace(self._wheels[found], stands_in_for=build if build.local else None)
        return [found]

    def walk(self, packages: Packages) -> LockImports:
        imports = super().walk(packages)
        packages, walk = imports.packages, imports.walk
        torch = next((d for d in packages.distributions if d.name == TORCH and d in self._wheels), None)
        unread = dict(packages.unread)
        for package in packages.distributions if torch else ():
            try:
                if torch and (link := self._broken_link(package, torch, packages, walk)):
                    walk.missing.append(link)
            except OutsideError:
                unread[package.name] = "its binaries are too large or could not be fetched"
        walk.missing.sort(key=lambda fault: -fault.need)
        return LockImports(replace(packages, unread=unread), walk)

    def _broken_link(
        self, package: Distribution, torch: Distribution, packages: Packages, walk: WalkResult
    ) -> BrokenLink | None:
        """Return a package's fault. Nothing is fetched unless it has binaries and always imports torch."""
        matrix, wheel = self.modules.fetcher.matrix, self._wheels.get(package)
        if package.name not in walk.packages_read or matrix.governs(package.name):
            return None
        if not wheel or wheel.stands_in_for or wheel.libraries.is_pure or self.target.os == "macos":
            return None
        own = OwnImports(package, walk, self.target)
        if not own.imports_torch:
            return None
        others = [self._wheels[d] for d in packages.distributions if d in self._wheels]
        is_whole = self.has_every_package and not packages.unread
        links = _Links(self._wheels[torch], others if is_whole else None, matrix.catalog)
        linkages = wheel.libraries.linkages
        defined = {symbol for linkage in linkages.values() for symbol in linkage.defines}
        faults = {
            path: fault
            for path, linkage in linkages.items()
            if (fault := next(links.faults(linkage, defined), None))
        }
        libraries = {path: linkage.libraries for path, linkage in linkages.items()}
        return own.broken_link(torch, faults, libraries) if faults else None


class _Links:
    """The libraries and the symbols that a lock's wheels offer. Each table is read only if it is needed."""

    def __init__(self, torch: _Wheel, everything: list[_Wheel] | None, catalog: Catalog) -> None:
        """`everything` has all the lock's wheels, or is None if some could not be read."""
        self._torch = torch
        self._everything = everything
        self._catalog = catalog
        self._tables: dict[str, bytes] = {}

    def faults(self, binary: Linkage, defined: set[str]) -> Iterator[LinkFault]:
        """Yield the reasons why a binary would not load, with those that are cheap to find first."""
        catalog, offered = self._catalog, self._torch.libraries.paths
        from_torch = [name for name in binary.libraries if catalog.is_library("torch", name)]
        if not (from_torch and any(catalog.is_library("torch", name) for name in offered)):
            return
        yield from (lacks_library(name, catalog) for name in from_torch if self._torch_lacks(name))
        runtimes = [name for name in binary.libraries if catalog.is_library("runtime", name)]
        yield from (lacks_runtime(name, "no locked package has") for name in runtimes if self._lack(name))
        if missing := self._missing([symbol for symbol in binary.needs if symbol not in defined]):
            yield lacks_symbols(missing)

    def _torch_lacks(self, library: str) -> bool:
        build = self._torch.stands_in_for
        if build is None or not self._catalog.is_library("torch-gpu", library):
            return library.lower() not in self._torch.libraries.paths
        flavour = flavour_in(build.local)
        return bool(flavour and flavour.family != "cuda" and "cuda" in library.lower())

    def _lack(self, runtime: str) -> bool:
        """Return whether it is certain that none of the lock's wheels has a CUDA library."""
        if self._everything is None or self._torch.stands_in_for:
            return False
        wheels = (wheel.libraries for wheel in self._everything if not wheel.libraries.is_pure)
        return not any(runtime.lower() in wheel.paths for wheel in wheels)

    def _missing(self, symbols: list[str]) -> list[str]:
        """Return the symbols that torch certainly lacks, reading its smallest libraries first."""
        catalog, torch = self._catalog, self._torch.libraries
        symbols = [symbol for symbol in symbols if not _MAY_BE_FOR_GPU.search(symbol)]
        if self._torch.stands_in_for:
            symbols = [symbol for symbol in symbols if not _DEPENDS_ON_ABI.search(symbol)]
        paths = [
            path
            for name, path in torch.paths.items()
            if catalog.is_library("torch", name) and not catalog.is_library("torch-gpu", name)
        ]
        for path in sorted(paths, key=torch.sizes.__getitem__):
            if symbols:
                table = self._tables[path] = self._tables.get(path) or torch.names(path)
                symbols = [symbol for symbol in symbols if symbol.encode() + b"\0" not in table]
        return symbols if any(self._tables.values()) else []

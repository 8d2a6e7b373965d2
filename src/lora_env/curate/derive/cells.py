"""The cells of a stack, worked out by asking the judge about every known build."""

from __future__ import annotations

import re
from functools import cache
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env.curate.derive.plan import ZludaReasons
from lora_env.findings import errors_in
from lora_env.matrix.builds import Build
from lora_env.matrix.flavours import Flavour, labelled, public
from lora_env.matrix.judge import TORCH, Judge
from lora_env.matrix.load import Matrix
from lora_env.matrix.stacks import ANY_VERSION, PYPI, stack_id
from lora_env.target import Target
from lora_env.values import Struct, replace

CellData = str | dict[str, Any]


class Row(Struct, frozen=True, kw_only=True):
    """What is known of a build of torch before its cells are filled."""

    torch: Version
    flavour: Flavour
    backend: str
    platform: str
    index: str
    pythons: tuple[str, ...]
    architectures: tuple[str, ...]
    evidence: str
    source: str
    pins: tuple[Requirement, ...] = ()
    """torch's own requirements on triton and NVIDIA's libraries, where they are known."""
    triton: Requirement | None = None
    """Where torch's pins do not say which triton goes with it."""
    xformers: SpecifierSet | None = None
    """The xformers releases that its index has."""
    zluda: str = ""
    gpu_extra: str = ""
    is_read: bool = False
    """Its own index has been read, so the records say all that the index has for it."""

    @property
    def backends(self) -> tuple[str, ...]:
        return (self.backend, "cpu") if self.backend == "mps" else (self.backend,)

    @property
    def id(self) -> str:
        return stack_id(self.torch, self.flavour, (self.backend,), self.platform)


def suits(build: Build, torch: Version) -> bool:
    """Whether it was built for this release of torch, in whichever flavour."""
    return build.torch is None or _admits(str(build.torch), public(torch))


@cache
def _admits(versions: str, torch: Version) -> bool:
    return torch in SpecifierSet(re.sub(r"\+[^,]*", "", versions))


def could_suit(matrix: Matrix, package: str, version: Version, torch: Version) -> bool:
    """PyPI's build of a release, where there is one, tells which torch all its flavours are for."""
    siblings = matrix.builds(package).get(public(version), {}).values()
    return not siblings or any(suits(build, torch) for build in siblings)


def _unavailable(reason: str) -> CellData:
    return {"unavailable": reason}


def _cell(column: str, package: str, versions: str, **more: str) -> CellData:
    more = {key: value for key, value in more.items() if value != PYPI}
    named = {} if package == column else {"package": package}
    return {**named, "versions": versions, **more} if named or more else versions


class CellMaker:
    def __init__(self, matrix: Matrix, row: Row) -> None:
        self.matrix = matrix
        self.row = row
        self.torch = labelled(row.torch, row.flavour)
        os, arch = row.platform.split("-")
        self._targets = {
            python: Target(os=os, arch=arch, python=python, backend=row.backend) for python in row.pythons
        }

    def cells(self, zluda: ZludaReasons) -> dict[str, CellData]:
        cells = {
            "torchvision": self._domain_library("torchvision"),
            "torchaudio": self._domain_library("torchaudio"),
            "xformers": self._xformers(),
            "triton": self._triton(),
            "jax": self._jax(),
            "bitsandbytes": self._bitsandbytes(),
            "zluda": self.row.zluda or _unavailable(zluda.unavailable),
        }
        if self.row.zluda:
            for column, reason in zluda.left_out.items():
                cells[column] = {"unavailable": reason, "leave-out": True}
        return cells

    def objection(self, package: str, version: Version, build: Build | None = None) -> str:
        """Why it works beside this torch on none of the stack's Pythons.

        `build` is believed over the matrix.
        """
        seen = {package: replace(build, version=version)} if build else {}
        build = build or self.matrix.builds(package).get(public(version), {}).get(self.row.platform)
        # Only a missing wheel makes the verdict differ between Pythons, so one that has a wheel will do.
        python = next((p for p in self.row.pythons if build and p in build.pythons), self.row.pythons[0])
        judge = Judge(self.matrix, self._targets[python], installed_builds=seen)
        if errors := errors_in(judge.findings({TORCH: self.torch, package: version})):
            return errors[0].message
        pins = {pin.name: pin for pin in self.row.pins}
        for demand in judge.demands(package, version, self.torch):
            pin = pins.get(demand.requirement.name)
            if pin and demand.requirement.specifier.is_disjoint(pin.specifier):
                return f"{demand.message}; torch brings {pin.name}{pin.specifier}"
        build = judge.pypi_build(package, version)
        if build and build.libraries and self.row.flavour.family == "rocm":
            # Unlike CUDA, ROCm makes no promise that a library for one minor runs on another.
            exact = "rocm" + ".".join(self.row.flavour.runtime.split(".")[:2])
            if build.library_for(self.row.flavour) != exact:
                return f"{package} {version} holds no library for {self.row.flavour.in_words}"
        return ""

    def _on_pypi(self, package: str, *, same_flavour: bool = False) -> list[Version]:
        return [
            version
            for version, builds in self.matrix.builds(package).items()
            if (build := builds.get(self.row.platform))
            and (not same_flavour or build.flavour == self.row.flavour)
            and suits(build, self.row.torch)
            and not self.objection(package, version)
        ]

    def _own_builds(self, package: str) -> dict[Version, Build | None]:
        """What the row's own index has; until that is read, every release is taken to be there."""
        if not self.row.is_read:
            return dict.fromkeys(self.matrix.builds(package) if self.row.index != PYPI else ())
        records = self.matrix.records(self.row.index, package, self.row.platform)
        return {public(record.version): record.build for record in records if record.build}

    def _on_own_index(self, package: str) -> list[Version]:
        return [
            version
            for version, build in self._own_builds(package).items()
            if could_suit(self.matrix, package, version, self.row.torch)
            and not self.objection(package, labelled(version, self.row.flavour), build)
        ]

    def _span(self, package: str, versions: list[Version]) -> str:
        """Bounded on both sides, so that no release is vouched for before it has been read."""
        low, high = min(versions), max(versions)
        if low == high:
            return str(low)
        known = {*self.matrix.builds(package), *self._own_builds(package)}
        gaps = sorted(version for version in known if low < version < high and version not in versions)
        return ",".join([f">={low}", f"<={high}", *(f"!={gap}" for gap in gaps)])

    def _domain_library(self, package: str) -> CellData:
        if versions := self._on_own_index(package):
            return _cell(package, package, self._span(package, versions), index=self.row.index)
        if versions := self._on_pypi(package, same_flavour=True) or self._on_pypi(package):
            return self._span(package, versions)
        return _unavailable("no release was built for it")

    def _xformers(self) -> CellData:
        if self.row.flavour.family != "cuda":
            return _unavailable("the matrix knows only its CUDA builds; use PyTorch's own attention (SDPA)")
        if versions := self._on_pypi("xformers", same_flavour=True):
            return self._span("xformers", versions)
        there = SpecifierSet() if self.row.is_read else self.row.xformers
        if there is not None and (versions := list(there.filter(self._on_own_index("xformers")))):
            return _cell("xformers", "xformers", self._span("xformers", versions), index=self.row.index)
        if versions := self._on_pypi("xformers"):
            return self._span("xformers", versions)
        return _unavailable("no release holds an attention operator built for it; use PyTorch's own (SDPA)")

    def _triton(self) -> CellData:
        triton = next((pin for pin in self.row.pins if "triton" in pin.name), self.row.triton)
        if triton is None:
            return _unavailable("none is published for this torch and platform")
        own_index = self.row.index != PYPI and self.matrix.catalog.indexes[
            self.row.index.partition("/")[0]
        ].holds(triton.name)
        versions = str(triton.specifier) or ANY_VERSION
        if versions.count("=") == 2 and "*" not in versions:
            versions = versions.removeprefix("==")
        return _cell("triton", triton.name, versions, index=self.row.index if own_index else PYPI)

    def _jax(self) -> CellData:
        if self.row.backend != "cuda" or not self.row.platform.startswith("linux"):
            return _unavailable("its GPU plugin is for CUDA on Linux")
        extra = f"cuda{self.row.flavour.major}"
        plugin = f"jax-{extra}-plugin"
        if plugin not in self.matrix.built_packages:
            return _unavailable(f"PyPI has no plugin for CUDA {self.row.flavour.major}")
        if not any(pin.name.startswith("nvidia-") for pin in self.row.pins):
            return _unavailable("the CUDA libraries of this build are not known")
        if versions := self._on_pypi(plugin):
            return _cell("jax", plugin, self._span(plugin, versions), via=f"jax[{extra}]")
        return _unavailable("no plugin accepts the CUDA libraries that it pins")

    def _bitsandbytes(self) -> CellData:
        if versions := self._on_pypi("bitsandbytes"):
            return self._span("bitsandbytes", versions)
        return _unavailable(f"no release holds a library for {self.row.flavour.in_words} on this platform")

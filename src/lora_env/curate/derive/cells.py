"""This module derives the cells of a stack, by asking the judge about every known build of each package.

The reasons for unavailable cells are part of a row. Rewording one changes the row's digest, and the runs that
`evidence/` has for the row then stop counting.
"""

from __future__ import annotations

import re
from functools import cache
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env.curate.derive.draft import RowDraft
from lora_env.curate.derive.plan import ZludaReasons
from lora_env.findings import errors_in
from lora_env.matrix.builds import Build
from lora_env.matrix.flavours import labelled, public
from lora_env.matrix.judge import TORCH, Judge
from lora_env.matrix.load import Matrix
from lora_env.matrix.stacks import ANY_VERSION, PYPI
from lora_env.target import Target
from lora_env.values import replace

CellData = str | dict[str, Any]
"""A cell as a file of `stacks/` holds it: a range of versions, or a table."""


def is_built_for(build: Build, torch: Version) -> bool:
    """Return whether a build is for this release of torch, in any flavour, or is tied to no release."""
    return build.torch is None or _admits_in_any_flavour(str(build.torch), public(torch))


@cache
def _admits_in_any_flavour(versions: str, torch: Version) -> bool:
    return torch in SpecifierSet(re.sub(r"\+[^,]*", "", versions))


def may_be_built_for(matrix: Matrix, package: str, version: Version, torch: Version) -> bool:
    """Return whether a release of a package could be for this torch, without reading the release's wheel.

    All flavours of a release are for the same torch, so PyPI's builds of the release decide, if it has any.
    """
    pypi_builds = matrix.builds(package).get(public(version), {}).values()
    return not pypi_builds or any(is_built_for(build, torch) for build in pypi_builds)


class CellMaker:
    """A cell maker finds the versions of each companion package that work beside one build of torch."""

    def __init__(self, matrix: Matrix, draft: RowDraft) -> None:
        self.matrix = matrix
        self.draft = draft
        self.torch = labelled(draft.torch, draft.flavour)
        os, arch = draft.platform.split("-")
        self._targets = {
            python: Target(os=os, arch=arch, python=python, backend=draft.backend) for python in draft.pythons
        }

    def make_cells(self, zluda: ZludaReasons) -> dict[str, CellData]:
        """Return the cell of every column, in the order in which a row has them."""
        cells = {
            "torchvision": self._domain_library_cell("torchvision"),
            "torchaudio": self._domain_library_cell("torchaudio"),
            "xformers": self._xformers_cell(),
            "triton": self._triton_cell(),
            "jax": self._jax_cell(),
            "bitsandbytes": self._bitsandbytes_cell(),
            "zluda": self.draft.zluda or _unavailable(zluda.unavailable),
        }
        if self.draft.zluda:
            for column, reason in zluda.left_out.items():
                cells[column] = {"unavailable": reason, "leave-out": True}
        return cells

    def find_objection(self, package: str, version: Version, build: Build | None = None) -> str:
        """Return why a release works beside this torch on none of the row's Pythons, or "" if it works.

        `build` is what the release's wheel was found to hold. It takes the place of what the matrix says.
        """
        draft = self.draft
        given_builds = {package: replace(build, version=version)} if build else {}
        build = build or self.matrix.builds(package).get(public(version), {}).get(draft.platform)
        # Only a missing wheel makes the verdict differ between Pythons, so any Python with a wheel will do.
        python = next((p for p in draft.pythons if build and p in build.pythons), draft.pythons[0])
        judge = Judge(self.matrix, self._targets[python], installed_builds=given_builds)
        if errors := errors_in(judge.findings({TORCH: self.torch, package: version})):
            return errors[0].message
        pins = {pin.name: pin for pin in draft.pins}
        for constraint in judge.demands(package, version, self.torch):
            pin = pins.get(constraint.requirement.name)
            if pin and constraint.requirement.specifier.is_disjoint(pin.specifier):
                return f"{constraint.message}; torch brings {pin.name}{pin.specifier}"
        build = judge.pypi_build(package, version)
        if build and build.libraries and draft.flavour.family == "rocm":
            # Unlike CUDA, ROCm does not promise that a library for one minor version runs on another.
            reported = self.matrix.catalog.as_reported(draft.flavour)
            exact = "rocm" + ".".join(reported.runtime.split(".")[:2])
            if build.library_for(reported) != exact:
                return f"{package} {version} holds no library for {draft.flavour.in_words}"
        return ""

    def _working_on_pypi(self, package: str, *, same_flavour: bool = False) -> list[Version]:
        """Return the releases of a package on PyPI that work beside this torch."""
        return [
            version
            for version, builds in self.matrix.builds(package).items()
            if (build := builds.get(self.draft.platform))
            and (not same_flavour or build.flavour == self.draft.flavour)
            and is_built_for(build, self.draft.torch)
            and not self.find_objection(package, version)
        ]

    def _working_on_own_index(self, package: str) -> list[Version]:
        """Return the releases of a package that work beside this torch and are on the same index."""
        return [
            version
            for version, build in self._builds_on_own_index(package).items()
            if may_be_built_for(self.matrix, package, version, self.draft.torch)
            and not self.find_objection(package, labelled(version, self.draft.flavour), build)
        ]

    def _builds_on_own_index(self, package: str) -> dict[Version, Build | None]:
        """Return a package's releases on the row's index, each with its build if its wheel has been read.

        An index that has not been read is taken to have every release that PyPI has.
        """
        if not self.draft.is_recorded:
            return dict.fromkeys(self.matrix.builds(package) if self.draft.index != PYPI else ())
        records = self.matrix.records(self.draft.index, package, self.draft.platform)
        return {public(record.version): record.build for record in records if record.build}

    def _format_range(self, package: str, versions: list[Version]) -> str:
        """Return a range that admits exactly these of the package's known releases.

        The range is closed at both ends, so that a row never vouches for a release that has not been read.
        """
        low, high = min(versions), max(versions)
        if low == high:
            return str(low)
        known = {*self.matrix.builds(package), *self._builds_on_own_index(package)}
        gaps = sorted(version for version in known if low < version < high and version not in versions)
        return ",".join([f">={low}", f"<={high}", *(f"!={gap}" for gap in gaps)])

    def _domain_library_cell(self, package: str) -> CellData:
        """Derive the cell of torchvision or torchaudio, from torch's own index if possible, or else PyPI."""
        if versions := self._working_on_own_index(package):
            return _cell(package, package, self._format_range(package, versions), index=self.draft.index)
        if versions := self._working_on_pypi(package, same_flavour=True) or self._working_on_pypi(package):
            return self._format_range(package, versions)
        return _unavailable("no release was built for it")

    def _xformers_cell(self) -> CellData:
        """Derive the cell from PyPI's builds of this flavour, else torch's own index, else any on PyPI."""
        package = "xformers"
        if self.draft.flavour.family != "cuda":
            return _unavailable("the matrix knows only its CUDA builds; use PyTorch's own attention (SDPA)")
        if versions := self._working_on_pypi(package, same_flavour=True):
            return self._format_range(package, versions)
        published = SpecifierSet() if self.draft.is_recorded else self.draft.xformers
        if published is not None and (versions := [*published.filter(self._working_on_own_index(package))]):
            return _cell(package, package, self._format_range(package, versions), index=self.draft.index)
        if versions := self._working_on_pypi(package):
            return self._format_range(package, versions)
        return _unavailable("no release holds an attention operator built for it; use PyTorch's own (SDPA)")

    def _triton_cell(self) -> CellData:
        """Derive the cell from torch's pin or the plan, as triton's wheels name no release of torch."""
        draft = self.draft
        triton = next((pin for pin in draft.pins if "triton" in pin.name), draft.triton)
        if triton is None:
            return _unavailable("none is published for this torch and platform")
        host = draft.index.partition("/")[0]
        is_on_own_index = draft.index != PYPI and self.matrix.catalog.indexes[host].holds(triton.name)
        versions = str(triton.specifier) or ANY_VERSION
        if versions.count("=") == 2 and "*" not in versions:  # A cell gives one exact version without `==`.
            versions = versions.removeprefix("==")
        return _cell("triton", triton.name, versions, index=draft.index if is_on_own_index else PYPI)

    def _jax_cell(self) -> CellData:
        """Derive the cell from the releases of JAX's CUDA plugin that accept the libraries torch pins."""
        draft = self.draft
        if draft.backend != "cuda" or not draft.platform.startswith("linux"):
            return _unavailable("its GPU plugin is for CUDA on Linux")
        extra = f"cuda{draft.flavour.major}"
        plugin = f"jax-{extra}-plugin"
        if plugin not in self.matrix.built_packages:
            return _unavailable(f"PyPI has no plugin for CUDA {draft.flavour.major}")
        if not any(pin.name.startswith("nvidia-") for pin in draft.pins):
            return _unavailable("the CUDA libraries of this build are not known")
        if versions := self._working_on_pypi(plugin):
            return _cell("jax", plugin, self._format_range(plugin, versions), via=f"jax[{extra}]")
        return _unavailable("no plugin accepts the CUDA libraries that it pins")

    def _bitsandbytes_cell(self) -> CellData:
        if versions := self._working_on_pypi("bitsandbytes"):
            return self._format_range("bitsandbytes", versions)
        return _unavailable(f"no release holds a library for {self.draft.flavour.in_words} on this platform")


def _unavailable(reason: str) -> CellData:
    return {"unavailable": reason}


def _cell(column: str, package: str, versions: str, *, index: str = PYPI, via: str = "") -> CellData:
    """Return a cell in its shortest form, which leaves out every key that has its default value."""
    cell = {
        "package": "" if package == column else package,
        "versions": versions,
        "index": "" if index == PYPI else index,
        "via": via,
    }
    cell = {key: value for key, value in cell.items() if value}
    return cell if len(cell) > 1 else versions

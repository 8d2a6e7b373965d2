"""This module compares what one row claims with the wheels. A row may claim less than the wheels allow."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from packaging.requirements import Requirement
from packaging.version import Version

from lora_env.curate.derive.builds import WheelReader, WheelSet
from lora_env.curate.derive.cells import CellMaker
from lora_env.curate.derive.draft import RowDraft
from lora_env.curate.derive.flavour_index import FlavourIndex
from lora_env.matrix.builds import Build
from lora_env.matrix.flavours import has_kernels, labelled, public
from lora_env.matrix.judge import TORCH, driver_below
from lora_env.matrix.load import Matrix
from lora_env.matrix.rules import requirement
from lora_env.matrix.stacks import PYPI, Cell, Stack
from lora_env.values import Struct

FalseClaims = Iterator[tuple[str, str]]
"""Each key of a row that is false, with the rest of a sentence that begins with that key."""


class ClaimChecker(Struct, frozen=True):
    """A claim checker finds the false values in one row.

    Each method that checks a cell returns what is wrong with the cell, or "" if nothing is.
    """

    matrix: Matrix
    """The matrix without its stacks, so that no row vouches for itself."""
    reader: WheelReader
    stack: Stack
    draft: RowDraft | None
    """What the builds and the plan say about this torch. It stands in for an index that cannot be read."""
    can_read: Callable[[str], bool]
    """Tells whether the wheels on an index can be read."""

    def find_false_claims(self) -> FalseClaims:
        """Check the row against the catalog, then its torch against the wheel, and then each cell."""
        stack = self.stack
        if false_claims := list(self._check_against_catalog()):
            yield from false_claims
            return
        pins = self.draft.pins if self.draft else ()
        if self.can_read(stack.index):
            published = self._list_wheels(stack.index, TORCH)
            torches = [torch for torch in published if public(torch.version) == stack.torch]
            build = self.reader.read(torches[-1]) if torches else None
            if build is None:
                index = _index_name(stack.index)
                yield "torch", f"is {stack.torch}, but {index} has no such wheel for this platform"
                return
            if build.flavour != stack.flavour:
                yield "flavour", f"is {stack.flavour}, but {build.data['wheel']} is a {build.flavour} build"
                return
            yield from self._check_against_torch_build(build)
            pins = (*build.requirements, *self._read_triton_pins(torches[-1]))
        elif stack.data["evidence"] == "wheel" and not (self.draft and self.draft.is_recorded):
            yield "evidence", f"is wheel, but wheels/ has no record that its wheel on {stack.index} was read"
        yield from self._check_cells(pins)

    def _list_wheels(self, index: str, package: str) -> list[WheelSet]:
        wheel_sets = self.reader.list_flavour_wheels(index, package, self.stack.flavour)
        return [wheel_set for wheel_set in wheel_sets if wheel_set.platform == self.stack.platform]

    def _read_triton_pins(self, torch: WheelSet) -> list[Requirement]:
        """Return the pins on triton, under any of its names, of a torch that is not from PyPI."""
        if torch.index == PYPI:
            return []
        lines = FlavourIndex(self.matrix, self.reader, self.stack.flavour, torch.index).read_requires(torch)
        return [requirement(line) for line in lines if "triton" in line and "extra" not in line]

    def _check_against_catalog(self) -> FalseClaims:
        """Check what needs no wheel: the backends, indexes, runtime and driver, and that no list is empty."""
        stack, catalog = self.stack, self.matrix.catalog
        flavour, os = stack.flavour, stack.platform.partition("-")[0]
        for name in stack.backends:
            backend = catalog.backends[name]
            runs = backend.family == flavour.family and flavour.name in (backend.flavours or [flavour.name])
            if os not in backend.os or not (runs or (name, flavour.family) == ("cpu", "mps")):
                yield "backends", f"holds {name}, which does not run a {flavour} build on {os}"
        offered = [
            (key, cell.index, cell.package) for key, cell in stack.cells.items() if not cell.unavailable
        ]
        for key, index, package in (("index", stack.index, TORCH), *offered):
            host, _, folder = index.partition("/")
            entry = catalog.indexes.get(host)
            if index != PYPI and not (entry and folder == flavour.name and entry.holds(package)):
                yield key, f"takes {package} from {index}, which has no {flavour} build of it"
        if stack.runtime and stack.runtime != flavour.runtime:
            yield "runtime", f"is {stack.runtime}, but {flavour} is {flavour.in_words}"
        min_driver = catalog.min_driver(flavour, os) if "cuda" in stack.backends else ""
        if stack.driver and min_driver and driver_below(stack.driver, min_driver):
            yield "driver", f"is {stack.driver}, but {flavour.in_words} needs {min_driver}"
        if not stack.pythons:
            yield "pythons", "is empty, so the stack would pass for every Python"
        if not stack.architectures and flavour.family not in ("cpu", "mps"):
            yield "architectures", "is empty, so the stack would pass for every GPU"

    def _check_against_torch_build(self, build: Build) -> FalseClaims:
        """Check the row's Pythons and GPU architectures against those of torch's wheels."""
        stack = self.stack
        if extra := [python for python in stack.pythons if python not in build.pythons]:
            yield "pythons", f"holds {extra[0]}, but torch has wheels only for {' '.join(build.pythons)}"
        # A row for ZLUDA lists the AMD cards that ZLUDA translates for, which the wheel knows nothing about.
        if stack.flavour.family not in stack.backends:
            return
        if not build.architectures and stack.flavour.family in ("rocm", "xpu"):
            if stack.data["evidence"] == "wheel":
                yield "evidence", "is wheel, but the wheel does not say which GPUs it is for"
            return
        for arch in stack.architectures:
            if arch not in build.architectures and (
                arch.startswith("compute") or not has_kernels(build.architectures, arch)
            ):
                yield (
                    "architectures",
                    f"holds {arch}, but torch has {' '.join(build.architectures) or 'none'}",
                )
                return

    def _check_cells(self, pins: tuple[Requirement, ...]) -> FalseClaims:
        stack = self.stack
        as_claimed = RowDraft(
            torch=stack.torch,
            flavour=stack.flavour,
            backend=stack.backends[0],
            platform=stack.platform,
            index=stack.index,
            pythons=stack.pythons,
            architectures=stack.architectures,
            pins=pins,
            evidence=stack.evidence,
            source=stack.source,
        )
        maker = CellMaker(self.matrix, as_claimed)
        for column, cell in stack.cells.items():
            if column == "zluda":
                problem = self._check_zluda_cell(cell)
            else:
                problem = self._check_against_pins(column, cell, pins) or self._check_cell(
                    maker, column, cell
                )
            if problem:
                yield column, problem

    def _check_zluda_cell(self, cell: Cell) -> str:
        if ("zluda" in self.stack.backends) == bool(cell.unavailable):
            return "does not agree with `backends`"
        releases = (Version(release.version) for release in self.matrix.zluda.releases)
        if cell.unavailable or any(release in cell.versions for release in releases):
            return ""
        return f"is {cell.versions}, which admits no release of ZLUDA"

    def _check_against_pins(self, column: str, cell: Cell, pins: tuple[Requirement, ...]) -> str:
        """Check that a cell offers the package that torch itself requires in that column."""
        for pin in (pin for pin in pins if self.matrix.catalog.package(pin.name).column == column):
            if not cell.offers(pin.name) or cell.versions.is_disjoint(pin.specifier):
                claimed = "unavailable" if cell.unavailable else f"{cell.package}{cell.versions}"
                return f"is {claimed}, but torch requires {pin.name}{pin.specifier}"
        return ""

    def _check_cell(self, maker: CellMaker, column: str, cell: Cell) -> str:
        """Check that a cell names a package of its column, and admits only releases that work."""
        catalog = self.matrix.catalog
        if cell.unavailable:
            return ""
        if catalog.package(cell.package).column != column:
            return f"names {cell.package}, which does not belong in this column"
        if cell.via and catalog.package(cell.via.name).plugin_column != column:
            return f"is reached through {cell.via}, which has no plugins"
        if self.can_read(cell.index):
            return self._check_against_wheels(maker, cell)
        return self._check_against_known_releases(maker, cell)

    def _check_against_known_releases(self, maker: CellMaker, cell: Cell) -> str:
        """Check a cell whose index cannot be read, taking it to have the releases that `builds/` lists."""
        for release in self.matrix.builds(cell.package):
            if release in cell.versions:
                version = labelled(release, self.stack.flavour)
                if objection := maker.find_objection(cell.package, version):
                    return f"admits {version}, but {objection}"
        return ""

    def _check_against_wheels(self, maker: CellMaker, cell: Cell) -> str:
        """Check that a cell's index has a wheel for the stack, and that every admitted release works."""
        package = cell.package
        published = self._list_wheels(cell.index, package)
        admitted = [wheel_set for wheel_set in published if wheel_set.version in cell.versions]
        if not any(set(wheel_set.wheels) & set(self.stack.pythons) for wheel_set in admitted):
            return (
                f"is {package}{cell.versions}, but {_index_name(cell.index)} has no such wheel for this stack"
            )
        if package not in self.reader.plan.readers:
            return self._check_package_without_reader(maker, cell, admitted)
        self.reader.read_all(admitted)
        for wheel_set in admitted:
            release, build = wheel_set.version, self.reader.read(wheel_set)
            if build is None:
                return f"admits {release}, whose wheel holds no extension for CUDA"
            version = release if cell.index == PYPI else labelled(release, self.stack.flavour)
            if objection := maker.find_objection(package, version, build):
                return f"admits {release}, but {objection}"
        return ""

    def _check_package_without_reader(self, maker: CellMaker, cell: Cell, admitted: list[WheelSet]) -> str:
        """Check triton's cell against torch's pin or the plan, as triton's wheels name no torch release."""
        pins = [*maker.draft.pins, *([self.draft.triton] if self.draft and self.draft.triton else [])]
        pin = next((pin for pin in pins if pin.name == cell.package), None)
        if pin and cell.versions:
            for wheel_set in admitted:
                if wheel_set.version not in pin.specifier:
                    return f"admits {wheel_set.version}, but this torch goes with {pin}"
        return ""


def _index_name(index: str) -> str:
    return "PyPI" if index == PYPI else index

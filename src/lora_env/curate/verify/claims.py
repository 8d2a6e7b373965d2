"""What one row claims, held against the wheels themselves. It may claim less than they allow."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from packaging.requirements import Requirement
from packaging.version import Version

from lora_env.curate.derive.builds import Published, WheelReader
from lora_env.curate.derive.cells import CellMaker, Row
from lora_env.curate.derive.flavour_index import FlavourIndex, on_index
from lora_env.matrix.builds import Build
from lora_env.matrix.flavours import has_kernels, labelled, public
from lora_env.matrix.judge import TORCH, driver_below
from lora_env.matrix.load import Matrix
from lora_env.matrix.rules import requirement
from lora_env.matrix.stacks import PYPI, Cell, Stack
from lora_env.values import Struct

Problems = Iterator[tuple[str, str]]
"""Each false key, and the rest of a sentence that begins with it."""


def _name(index: str) -> str:
    return "PyPI" if index == PYPI else index


class Claims(Struct, frozen=True):
    matrix: Matrix
    """Without stacks, so that no row vouches for itself."""
    reader: WheelReader
    stack: Stack
    derived: Row | None
    """What the builds and the plan say of this torch. It stands in where an index does not answer."""
    answers: Callable[[str], bool]

    def false(self) -> Problems:
        stack = self.stack
        if problems := list(self._identity()):
            yield from problems
            return
        pins = self.derived.pins if self.derived else ()
        if self.answers(stack.index):
            found = [one for one in self._published(stack.index, TORCH) if public(one.version) == stack.torch]
            build = self.reader.read(found[-1]) if found else None
            if build is None:
                yield (
                    "torch",
                    f"is {stack.torch}, and {_name(stack.index)} has no such wheel for this platform",
                )
                return
            if build.flavour != stack.flavour:
                yield "flavour", f"is {stack.flavour}, and {build.data['wheel']} is a {build.flavour} build"
                return
            yield from self._torch(build)
            pins = (*build.requirements, *self._own_triton(found[-1]))
        elif stack.data["evidence"] == "wheel" and not (self.derived and self.derived.is_read):
            yield "evidence", f"is wheel, and no wheel of it on {stack.index} is recorded as read"
        yield from self._cells(pins)

    def _published(self, index: str, package: str) -> list[Published]:
        found = on_index(self.reader, index, package, self.stack.flavour)
        return [one for one in found if one.platform == self.stack.platform]

    def _own_triton(self, torch: Published) -> list[Requirement]:
        if torch.index == PYPI:
            return []
        lines = FlavourIndex(self.matrix, self.reader, self.stack.flavour, torch.index).requires(torch)
        return [requirement(line) for line in lines if "triton" in line and "extra" not in line]

    def _identity(self) -> Problems:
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
            other = catalog.indexes.get(host)
            if index != PYPI and not (other and folder == flavour.name and other.holds(package)):
                yield key, f"takes {package} from {index}, which has no {flavour} build of it"
        if stack.runtime and stack.runtime != flavour.runtime:
            yield "runtime", f"is {stack.runtime}, and {flavour} is {flavour.in_words}"
        needed = catalog.min_driver(flavour, os) if "cuda" in stack.backends else ""
        if stack.driver and needed and driver_below(stack.driver, needed):
            yield "driver", f"is {stack.driver}, and {flavour.in_words} needs {needed}"
        if not stack.pythons:
            yield "pythons", "is empty, so the stack would pass for every Python"
        if not stack.architectures and flavour.family not in ("cpu", "mps"):
            yield "architectures", "is empty, so the stack would pass for every GPU"

    def _torch(self, build: Build) -> Problems:
        stack = self.stack
        if odd := [python for python in stack.pythons if python not in build.pythons]:
            yield "pythons", f"holds {odd[0]}, and torch has wheels for {' '.join(build.pythons)}"
        # ZLUDA's architectures are those of the cards that it translates for.
        if stack.flavour.family not in stack.backends:
            return
        if not build.architectures and stack.flavour.family in ("rocm", "xpu"):
            if stack.data["evidence"] == "wheel":
                yield "evidence", "is wheel, and the wheel does not say which GPUs it is for"
            return
        for arch in stack.architectures:
            if arch not in build.architectures and (
                arch.startswith("compute") or not has_kernels(build.architectures, arch)
            ):
                yield (
                    "architectures",
                    f"holds {arch}, and torch has {' '.join(build.architectures) or 'none'}",
                )
                return

    def _cells(self, pins: tuple[Requirement, ...]) -> Problems:
        stack = self.stack
        row = Row(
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
        maker = CellMaker(self.matrix, row)
        for column, cell in stack.cells.items():
            if column == "zluda":
                problem = self._zluda(cell)
            else:
                problem = self._against_pin(column, cell, pins) or self._cell(maker, column, cell)
            if problem:
                yield column, problem

    def _zluda(self, cell: Cell) -> str:
        if ("zluda" in self.stack.backends) == bool(cell.unavailable):
            return "does not agree with `backends`"
        if cell.unavailable or any(
            Version(one.version) in cell.versions for one in self.matrix.zluda.releases
        ):
            return ""
        return f"is {cell.versions}, which admits no release of ZLUDA"

    def _against_pin(self, column: str, cell: Cell, pins: tuple[Requirement, ...]) -> str:
        for pin in (pin for pin in pins if self.matrix.catalog.package(pin.name).column == column):
            if not cell.offers(pin.name) or cell.versions.is_disjoint(pin.specifier):
                stated = "unavailable" if cell.unavailable else f"{cell.package}{cell.versions}"
                return f"is {stated}, and torch requires {pin.name}{pin.specifier}"
        return ""

    def _cell(self, maker: CellMaker, column: str, cell: Cell) -> str:
        catalog, name = self.matrix.catalog, cell.package
        if cell.unavailable:
            return ""
        if catalog.package(name).column != column:
            return f"names {name}, which is not of this column"
        if cell.via and catalog.package(cell.via.name).plugin_column != column:
            return f"is reached through {cell.via}, which has no plugins"
        if not self.answers(cell.index):
            known = [labelled(v, self.stack.flavour) for v in self.matrix.builds(name) if v in cell.versions]
            return next((f"admits {v}, but {why}" for v in known if (why := maker.objection(name, v))), "")
        admitted = [one for one in self._published(cell.index, name) if one.version in cell.versions]
        if not any(set(one.wheels) & set(self.stack.pythons) for one in admitted):
            return f"is {name}{cell.versions}, and {_name(cell.index)} has no such wheel for this stack"
        if name not in self.reader.plan.readers:
            return self._unread(maker, cell, admitted)
        self.reader.read_all(admitted)
        for one in admitted:
            build = self.reader.read(one)
            if build is None:
                return f"admits {one.version}, whose wheel holds no extension for CUDA"
            version = one.version if cell.index == PYPI else labelled(one.version, self.stack.flavour)
            if why := maker.objection(name, version, build):
                return f"admits {one.version}, but {why}"
        return ""

    def _unread(self, maker: CellMaker, cell: Cell, admitted: list[Published]) -> str:
        """triton's wheels do not say which torch they are for: torch's pin does, or the port's own table."""
        pins = [*maker.row.pins, *([self.derived.triton] if self.derived and self.derived.triton else [])]
        pin = next((pin for pin in pins if pin.name == cell.package), None)
        odd = [one.version for one in admitted if pin and cell.versions and one.version not in pin.specifier]
        return f"admits {odd[0]}, and this torch goes with {pin}" if odd else ""

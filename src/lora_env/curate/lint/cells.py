"""Faults in a stack's cells: a cell must hold a release, and nothing that the judge would refuse."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.requirements import Requirement
from packaging.version import Version

from lora_env.curate.lint import shapes
from lora_env.curate.lint.faults import CONTRADICTION, MALFORMED, Fault, Place
from lora_env.curate.lint.reading import Reading
from lora_env.findings import Finding, errors_in
from lora_env.matrix.flavours import labelled
from lora_env.matrix.judge import TORCH, Judge
from lora_env.matrix.stacks import PYPI, Cell, Stack
from lora_env.resolve.root_requirements import disjoint
from lora_env.target import Target


def check_index(
    reading: Reading, place: Place, key: str, index: str, package: str, stack: Stack
) -> Iterator[Fault]:
    host, _, flavour = index.partition("/")
    known = reading.catalog.indexes.get(host)
    if index != PYPI and not (known and flavour == stack.flavour.name and known.holds(package)):
        hosts = [name for name, other in reading.catalog.indexes.items() if other.holds(package)]
        choices = " or ".join([PYPI, *(f"{name}/{stack.flavour}" for name in hosts)])
        problem = f"takes {package} from {index}, which has no {stack.flavour} build of it"
        yield place.fault(CONTRADICTION, key, problem, f"Use {choices}.")


def check_cells(reading: Reading, place: Place, stack: Stack) -> Iterator[Fault]:
    os, arch = stack.platform.split("-")
    judges = [
        Judge(reading, Target(os=os, arch=arch, python=python, backend=stack.backends[0]))
        for python in stack.pythons
    ]
    for column, cell in stack.cells.items():
        if column == "zluda":
            yield from _zluda(reading, place, stack, cell)
        elif judges:
            yield from list(_cell(reading, place, stack, column, judges))[:1]


def _zluda(reading: Reading, place: Place, stack: Stack, cell: Cell) -> Iterator[Fault]:
    if ("zluda" in stack.backends) == bool(cell.unavailable):
        fix = "Give ZLUDA's releases in a stack of the zluda backend, and in no other."
        yield place.fault(CONTRADICTION, "zluda", "does not agree with `backends`", fix)
    elif not cell.unavailable and "zluda" not in reading.damaged and reading.files["zluda"]:
        known = [Version(release.version) for release in reading.zluda.releases]
        yield from _bounds(place, "zluda", cell, known, "zluda.toml")


def _cell(reading: Reading, place: Place, stack: Stack, column: str, judges: list[Judge]) -> Iterator[Fault]:
    cell, catalog = stack.cells[column], reading.catalog
    pins = judges[0].torch_pins(stack.build)
    for pin in pins:
        if catalog.package(pin.name).column == column and (
            not cell.offers(pin.name) or (cell.versions and cell.versions != pin.specifier)
        ):
            problem = f"is {'unavailable' if cell.unavailable else f'{cell.package}{cell.versions}'}"
            yield place.fault(CONTRADICTION, column, f"{problem}, and torch requires {pin}", f"Use {pin}.")
    if cell.unavailable:
        return
    if catalog.package(cell.package).column != column:
        fix = f'Name a package that has `column = "{column}"` in catalog.toml.'
        yield place.fault(CONTRADICTION, column, f"names {cell.package}, which is not of this column", fix)
    if cell.via and catalog.package(cell.via.name).plugin_column != column:
        fix = f'Name a package that has `plugin-column = "{column}"` in catalog.toml.'
        yield place.fault(CONTRADICTION, column, f"is reached through {cell.via}, which has no plugins", fix)
    yield from check_index(reading, place, column, cell.index, cell.package, stack)
    if shapes.admits_nothing(cell.versions):
        yield place.fault(CONTRADICTION, column, f"is {cell.versions}, which admits nothing", "Correct it.")
    if cell.package not in reading.built_packages:
        return
    builds = reading.builds(cell.package)
    known = [version for version in builds if cell.index != PYPI or stack.platform in builds[version]]
    yield from _bounds(place, column, cell, known, f"builds/{cell.package}.toml for {stack.platform}")
    for version in cell.versions.filter(known, prereleases=True):
        built = version if cell.index == PYPI else labelled(version, stack.flavour)
        refused = _objection(judges[len(judges) // 2], stack, cell.package, built, pins)
        if refused and all(_objection(judge, stack, cell.package, built, pins) for judge in judges):
            problem = f"admits {version}, but {refused.message}"
            yield place.fault(CONTRADICTION, column, problem, f"Leave {version} out of the cell.")


def _bounds(place: Place, column: str, cell: Cell, known: list[Version], where: str) -> Iterator[Fault]:
    named = [
        Version(clause.version)
        for clause in cell.versions
        if clause.operator in ("==", ">=", "<=") and "*" not in clause.version
    ]
    if unknown := [version for version in named if version not in known]:
        problem = f"names {cell.package} {unknown[0]}, which is not in {where}"
        yield place.fault(CONTRADICTION, column, problem, "Name a release that is there, or add this one.")
    elif not list(cell.versions.filter(known, prereleases=True)):
        problem = f"is {cell.versions}, which admits no release in {where}"
        yield place.fault(CONTRADICTION, column, problem, "Name a release that is there.")
    elif cell.versions.contains("99999"):
        problem = "has no upper bound, so it vouches for releases that nobody has read"
        yield place.fault(MALFORMED, column, problem, f"Add <={max(cell.versions.filter(known, True))}.")


def _objection(
    judge: Judge, stack: Stack, name: str, version: Version, pins: list[Requirement]
) -> Finding | None:
    if errors := errors_in(judge.about(name, version, stack.build)):
        return errors[0]
    for demand in judge.demands(name, version, stack.build):
        needed = demand.requirement
        if needed.name == TORCH and (unmet := demand.judge(stack.build)):
            return unmet
        for pin in pins:
            if pin.name == needed.name and disjoint(pin.specifier, needed.specifier):
                return demand.finding(f"torch brings {pin}")
    return None

"""Checks of a stack's cells. A cell must admit some release, and none that the judge would refuse."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.requirements import Requirement
from packaging.version import Version

from lora_env.curate.lint import single_values
from lora_env.curate.lint.faults import Fault, Place
from lora_env.curate.lint.reading import ReviewedMatrix
from lora_env.finding_ids import MATRIX_CONTRADICTION, MATRIX_MALFORMED
from lora_env.findings import Finding, errors_in
from lora_env.matrix.flavours import labelled
from lora_env.matrix.judge import TORCH, Judge
from lora_env.matrix.stacks import PYPI, Cell, Stack
from lora_env.resolve.root_requirements import disjoint
from lora_env.target import Target


def check_index(
    matrix: ReviewedMatrix, place: Place, key: str, index: str, package: str, stack: Stack
) -> Iterator[Fault]:
    """Yield a fault unless the index is PyPI, or a known index with the stack's flavour of the package."""
    host, _, flavour = index.partition("/")
    other_index = matrix.catalog.indexes.get(host)
    if index != PYPI and not (other_index and flavour == stack.flavour.name and other_index.holds(package)):
        hosts = [name for name, other in matrix.catalog.indexes.items() if other.holds(package)]
        choices = " or ".join([PYPI, *(f"{name}/{stack.flavour}" for name in hosts)])
        problem = f"takes {package} from {index}, which has no {stack.flavour} build of it"
        yield place.fault(MATRIX_CONTRADICTION, key, problem, f"Use {choices}.")


def check_cells(matrix: ReviewedMatrix, place: Place, stack: Stack) -> Iterator[Fault]:
    """Yield the first fault of each of a stack's cells."""
    os, arch = stack.platform.split("-")
    judges = [
        Judge(matrix, Target(os=os, arch=arch, python=python, backend=stack.backends[0]))
        for python in stack.pythons
    ]
    for column, cell in stack.cells.items():
        if column == "zluda":
            yield from _check_zluda_cell(matrix, place, stack, cell)
        elif judges:
            yield from list(_check_cell(matrix, place, stack, column, judges))[:1]


def _check_zluda_cell(matrix: ReviewedMatrix, place: Place, stack: Stack, cell: Cell) -> Iterator[Fault]:
    """Yield a fault unless exactly the stacks of the zluda backend name ZLUDA releases, and known ones."""
    if ("zluda" in stack.backends) == bool(cell.unavailable):
        fix = "Give ZLUDA's releases in a stack of the zluda backend, and in no other."
        yield place.fault(MATRIX_CONTRADICTION, "zluda", "does not agree with `backends`", fix)
    elif not cell.unavailable and "zluda" not in matrix.damaged and matrix.files["zluda"]:
        known = [Version(release.version) for release in matrix.zluda.releases]
        yield from _check_bounds(place, "zluda", cell, known, "zluda.toml")


def _check_cell(
    matrix: ReviewedMatrix, place: Place, stack: Stack, column: str, judges: list[Judge]
) -> Iterator[Fault]:
    """Yield the faults of one cell. `judges` has a judge for each of the stack's Python versions."""
    cell, catalog = stack.cells[column], matrix.catalog
    pins = judges[0].torch_pins(stack.build)
    for pin in pins:
        if catalog.package(pin.name).column == column and (
            not cell.offers(pin.name) or (cell.versions and cell.versions != pin.specifier)
        ):
            problem = f"is {'unavailable' if cell.unavailable else f'{cell.package}{cell.versions}'}"
            yield place.fault(
                MATRIX_CONTRADICTION, column, f"{problem}, and torch requires {pin}", f"Use {pin}."
            )
    if cell.unavailable:
        return
    if catalog.package(cell.package).column != column:
        fix = f'Name a package that has `column = "{column}"` in catalog.toml.'
        yield place.fault(
            MATRIX_CONTRADICTION, column, f"names {cell.package}, which does not belong in this column", fix
        )
    if cell.via and catalog.package(cell.via.name).plugin_column != column:
        fix = f'Name a package that has `plugin-column = "{column}"` in catalog.toml.'
        yield place.fault(
            MATRIX_CONTRADICTION, column, f"is reached through {cell.via}, which has no plugins", fix
        )
    yield from check_index(matrix, place, column, cell.index, cell.package, stack)
    if single_values.admits_nothing(cell.versions):
        yield place.fault(
            MATRIX_CONTRADICTION,
            column,
            f"is {cell.versions}, which no version can satisfy",
            "Correct its bounds.",
        )
    if cell.package not in matrix.built_packages:
        return
    builds = matrix.builds(cell.package)
    known = [version for version in builds if cell.index != PYPI or stack.platform in builds[version]]
    yield from _check_bounds(place, column, cell, known, f"builds/{cell.package}.toml for {stack.platform}")
    for version in cell.versions.filter(known, prereleases=True):
        built = version if cell.index == PYPI else labelled(version, stack.flavour)
        # One Python that works is enough. A middle one is the likeliest to, so it is tried first.
        error = _first_error(judges[len(judges) // 2], stack, cell.package, built, pins)
        if error and all(_first_error(judge, stack, cell.package, built, pins) for judge in judges):
            problem = f"admits {version}, but {error.message}"
            yield place.fault(MATRIX_CONTRADICTION, column, problem, f"Leave {version} out of the cell.")


def _check_bounds(place: Place, column: str, cell: Cell, known: list[Version], where: str) -> Iterator[Fault]:
    """Yield a fault if the cell's bounds name an unknown release, admit no known one, or have no top."""
    named = [
        Version(clause.version)
        for clause in cell.versions
        if clause.operator in ("==", ">=", "<=") and "*" not in clause.version
    ]
    if unknown := [version for version in named if version not in known]:
        problem = f"names {cell.package} {unknown[0]}, which is not in {where}"
        yield place.fault(
            MATRIX_CONTRADICTION, column, problem, "Name a release that is there, or add this one."
        )
    elif not list(cell.versions.filter(known, prereleases=True)):
        problem = f"is {cell.versions}, which admits no release in {where}"
        yield place.fault(MATRIX_CONTRADICTION, column, problem, "Name a release that is there.")
    elif cell.versions.contains("99999"):
        problem = "has no upper bound, so it vouches for releases that nobody has read"
        yield place.fault(
            MATRIX_MALFORMED, column, problem, f"Add <={max(cell.versions.filter(known, True))}."
        )


def _first_error(
    judge: Judge, stack: Stack, name: str, version: Version, pins: list[Requirement]
) -> Finding | None:
    """Return the first reason why a version cannot work beside the stack's torch and its `pins`, if any."""
    if errors := errors_in(judge.about(name, version, stack.build)):
        return errors[0]
    for constraint in judge.demands(name, version, stack.build):
        needed = constraint.requirement
        if needed.name == TORCH and (unmet := constraint.judge(stack.build)):
            return unmet
        for pin in pins:
            if pin.name == needed.name and disjoint(pin.specifier, needed.specifier):
                return constraint.finding(f"torch brings {pin}")
    return None

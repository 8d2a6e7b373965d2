"""Checks of a stack's own facts against each other, the catalog, and the build or the plan behind it."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env.curate.lint import single_values
from lora_env.curate.lint.cells import check_cells, check_index
from lora_env.curate.lint.faults import Fault, Place
from lora_env.curate.lint.reading import Entry, ReviewedMatrix
from lora_env.finding_ids import MATRIX_CONTRADICTION, MATRIX_MALFORMED, MATRIX_OVERLAP, MATRIX_UNREAD
from lora_env.matrix.flavours import public
from lora_env.matrix.judge import TORCH, driver_below
from lora_env.matrix.stacks import PYPI, Stack

_IDENTIFYING_KEYS = ("torch", "flavour", "backends", "platform", "index")


def check_stacks(matrix: ReviewedMatrix) -> Iterator[Fault]:
    """Yield the faults of each stack in force, and a fault where two serve a backend with the same torch."""
    yield from matrix.duplicates("stacks", "torch", lambda stack: stack.id)
    serving: dict[tuple[Version, str, str], Entry] = {}
    for row in matrix.in_force("stacks", lambda stack: stack.id):
        stack: Stack = row.value
        for backend in stack.backends:
            if (other := serving.setdefault((stack.build, stack.platform, backend), row)) is not row:
                problem = f"holds {backend}, which {other.place} serves with the same torch"
                yield row.place.fault(
                    MATRIX_OVERLAP, "backends", problem, "Keep the backend in one of the two."
                )
        if row.folder in matrix.reviewed:
            yield from _check_stack(matrix, row)


def _check_stack(matrix: ReviewedMatrix, row: Entry) -> list[Fault]:
    """Return the faults of one stack.

    The checks stop once the row's torch or platform is in doubt, since every cell would then look wrong.
    """
    stack: Stack = row.value
    faults = list(_check_row(row.place, row.folder, stack))
    if "catalog" not in matrix.damaged:
        faults += _check_against_catalog(matrix, row.place, stack)
    if matrix.damaged & {"catalog", "builds"} or _is_identity_in_doubt(faults):
        return faults
    faults += _check_against_sources(matrix, row, stack)
    if not _is_identity_in_doubt(faults):
        faults += check_cells(matrix, row.place, stack)
    return faults


def _is_identity_in_doubt(faults: list[Fault]) -> bool:
    return any(fault.key in _IDENTIFYING_KEYS for fault in faults)


def _check_row(place: Place, folder: Path, stack: Stack) -> Iterator[Fault]:
    """Yield the faults that a stack has by itself."""
    if place.path.parent not in (folder / "stacks", folder / "stacks" / stack.platform):
        problem = f"is {stack.platform}, so the row is never read in {place.path.parent.name}/"
        yield place.fault(
            MATRIX_UNREAD, "platform", problem, f"Correct it, or move the row to {stack.platform}/."
        )
    if "generated" in stack.data and not stack.is_generated:
        fix = "Undo the edit; or cite your own `source` and delete the row's `generated` line."
        yield place.fault(
            MATRIX_CONTRADICTION,
            "generated",
            "says that `matrix add` wrote the row, but the row has been edited since",
            fix,
        )
    if stack.torch.local:
        fix = f"Write {public(stack.torch)}; `flavour` gives the label."
        yield place.fault(MATRIX_MALFORMED, "torch", f"is {stack.torch}", fix)
    if stack.runtime != stack.flavour.runtime:
        problem = f"is {stack.runtime or 'missing'}, and {stack.flavour} is {stack.flavour.in_words}"
        fix = f'Write "{stack.flavour.runtime}".' if stack.flavour.runtime else "Remove it."
        yield place.fault(MATRIX_CONTRADICTION, "runtime", problem, fix)
    if stack.gpu_extra and "{arch}" not in stack.gpu_extra:
        yield place.fault(MATRIX_MALFORMED, "gpu-extra", "lacks {arch}", 'Write it like "device-{arch}".')
    yield from single_values.check_pythons(place, stack.pythons)
    yield from single_values.check_repeats(place, "backends", stack.backends)


def _check_against_catalog(matrix: ReviewedMatrix, place: Place, stack: Stack) -> Iterator[Fault]:
    """Yield a fault wherever a stack's backends, index, architectures or driver contradict the catalog."""
    os, flavour = stack.platform.partition("-")[0], stack.flavour
    for name in stack.backends:
        backend = matrix.catalog.backends.get(name)
        runs_flavour = (
            backend
            and backend.family == flavour.family
            and flavour.name in (backend.flavours or [flavour.name])
        )
        if (
            not backend
            or os not in backend.os
            or not (runs_flavour or (name, flavour.family) == ("cpu", "mps"))
        ):
            problem = f"holds {name}, which does not run a {flavour} build on {os}"
            yield place.fault(MATRIX_CONTRADICTION, "backends", problem, "See `backends` in catalog.toml.")
            return
    yield from check_index(matrix, place, "index", stack.index, TORCH, stack)
    yield from _check_architectures(matrix, place, stack)
    needed = matrix.catalog.min_driver(flavour, os) if "cuda" in stack.backends else ""
    if stack.driver != needed and (needed or "cuda" not in stack.backends):
        problem = f"is {stack.driver or 'missing'}, and catalog.toml gives {needed or 'none'} for {flavour}"
        is_stricter = needed and stack.driver and driver_below(needed, stack.driver)
        fix = f'Write "{needed}".' if needed else "Remove it."
        yield place.fault(MATRIX_CONTRADICTION, "driver", problem, fix, "warning" if is_stricter else "error")


def _check_architectures(matrix: ReviewedMatrix, place: Place, stack: Stack) -> Iterator[Fault]:
    """Yield a fault unless the stack lists architectures of its backend's vendor, where that has any."""
    vendor, key = matrix.catalog.backends[stack.backends[0]].vendor, "architectures"
    yield from single_values.check_architectures(place, key, stack.architectures, vendor)
    if vendor in ("", "apple"):
        if stack.architectures:
            yield place.fault(
                MATRIX_CONTRADICTION, key, f"is given for a {stack.flavour} build", "Remove it."
            )
    elif not stack.architectures:
        problem = "is empty, so the stack would pass for every GPU"
        yield place.fault(MATRIX_MALFORMED, key, problem, "List those that the build has kernels for.")
    elif vendor == "intel" and "gpus" not in matrix.damaged:
        for name in stack.architectures:
            if not ((gpu := matrix.gpus.match(name)) and (gpu.vendor, gpu.arch) == (vendor, name)):
                yield place.fault(
                    MATRIX_CONTRADICTION, key, f"holds {name}", "Use an `arch` of gpus/intel.toml."
                )


def _check_against_sources(matrix: ReviewedMatrix, row: Entry, stack: Stack) -> Iterator[Fault]:
    """Yield a fault wherever a stack differs from PyPI's build of its torch, or else from the plan."""
    place = row.place
    if stack.index != PYPI:
        yield from _check_against_plan(matrix, row, stack)
        return
    build = matrix.builds(TORCH).get(stack.torch, {}).get(stack.platform)
    if build is None:
        problem = f"is {stack.torch}, and builds/torch.toml has no such wheel of PyPI's for {stack.platform}"
        yield place.fault(
            MATRIX_CONTRADICTION, "torch", problem, f"Run `lora-env matrix add torch=={stack.torch}`."
        )
        return
    for key, stated, actual in (
        ("flavour", (str(stack.flavour),), (str(build.flavour),)),
        ("pythons", stack.pythons, build.pythons),
        ("architectures", stack.architectures, build.architectures),
    ):
        if set(stated) != set(actual) and not (key == "architectures" and "zluda" in stack.backends):
            problem = f"is {' '.join(stated) or 'empty'}, and PyPI's wheel has {' '.join(actual) or 'none'}"
            yield place.fault(MATRIX_CONTRADICTION, key, problem, "Write what builds/torch.toml gives.")


def _check_against_plan(matrix: ReviewedMatrix, row: Entry, stack: Stack) -> Iterator[Fault]:
    """Yield a fault if a documented stack has other architectures than the plan's entry that cites them."""
    entries = [
        entry
        for entry in matrix.rows["plan"]
        if entry.folder == row.folder
        and entry.table.text("flavour") == stack.flavour.name
        and entry.table.text("backend", stack.flavour.family) in stack.backends
        and stack.torch in SpecifierSet(entry.table.text("torch"))
        and stack.platform in entry.table.table("architectures")
    ]
    if entries and stack.evidence == "documented":
        documented = entries[-1].table.table("architectures").text(stack.platform)
        if set(documented.split()) != set(stack.architectures):
            problem = f"differs from {entries[-1].place}, which gives {documented or 'none'}"
            yield row.place.fault(MATRIX_CONTRADICTION, "architectures", problem, "Make the two agree.")

"""Faults in a stack's own facts: against each other, the catalog and the build that was read."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env.curate.lint import shapes
from lora_env.curate.lint.cells import check_cells, check_index
from lora_env.curate.lint.faults import CONTRADICTION, MALFORMED, OVERLAP, UNREAD, Fault, Place
from lora_env.curate.lint.reading import Entry, Reading
from lora_env.matrix.flavours import public
from lora_env.matrix.judge import TORCH, driver_below
from lora_env.matrix.stacks import PYPI, Stack

_IDENTITY = ("torch", "flavour", "backends", "platform", "index")


def check_stacks(reading: Reading) -> Iterator[Fault]:
    yield from reading.duplicates("stacks", "torch", lambda stack: stack.id)
    serving: dict[tuple[Version, str, str], Entry] = {}
    for row in reading.in_force("stacks", lambda stack: stack.id):
        stack: Stack = row.value
        for backend in stack.backends:
            if (other := serving.setdefault((stack.build, stack.platform, backend), row)) is not row:
                problem = f"holds {backend}, which {other.place} serves with the same torch"
                yield row.place.fault(OVERLAP, "backends", problem, "Keep the backend in one of the two.")
        if row.folder not in reading.reviewed:
            continue
        faults = list(_alone(row.place, row.folder, stack))
        if "catalog" not in reading.damaged:
            faults += _against_catalog(reading, row.place, stack)
        yield from faults
        # A row whose torch or platform is in doubt would make every cell look wrong.
        if not reading.damaged & {"catalog", "builds"} and not any(f.key in _IDENTITY for f in faults):
            faults = list(_against_sources(reading, row, stack))
            yield from faults
            if not any(fault.key in _IDENTITY for fault in faults):
                yield from check_cells(reading, row.place, stack)


def _alone(place: Place, folder: Path, stack: Stack) -> Iterator[Fault]:
    if place.path.parent not in (folder / "stacks", folder / "stacks" / stack.platform):
        problem = f"is {stack.platform}, so the row is never read in {place.path.parent.name}/"
        yield place.fault(UNREAD, "platform", problem, f"Correct it, or move the row to {stack.platform}/.")
    if "generated" in stack.data and not stack.is_generated:
        fix = "Undo the edit; or cite your own `source` and delete the row's `generated` line."
        yield place.fault(CONTRADICTION, "generated", "is there, and the row has been edited since", fix)
    if stack.torch.local:
        fix = f"Write {public(stack.torch)}; `flavour` gives the label."
        yield place.fault(MALFORMED, "torch", f"is {stack.torch}", fix)
    if stack.runtime != stack.flavour.runtime:
        problem = f"is {stack.runtime or 'missing'}, and {stack.flavour} is {stack.flavour.in_words}"
        fix = f'Write "{stack.flavour.runtime}".' if stack.flavour.runtime else "Remove it."
        yield place.fault(CONTRADICTION, "runtime", problem, fix)
    if stack.gpu_extra and "{arch}" not in stack.gpu_extra:
        yield place.fault(MALFORMED, "gpu-extra", "lacks {arch}", 'Write it like "device-{arch}".')
    yield from shapes.pythons(place, stack.pythons)
    yield from shapes.repeats(place, "backends", stack.backends)


def _against_catalog(reading: Reading, place: Place, stack: Stack) -> Iterator[Fault]:
    os, flavour = stack.platform.partition("-")[0], stack.flavour
    for name in stack.backends:
        backend = reading.catalog.backends.get(name)
        fits = (
            backend
            and backend.family == flavour.family
            and flavour.name in (backend.flavours or [flavour.name])
        )
        if not backend or os not in backend.os or not (fits or (name, flavour.family) == ("cpu", "mps")):
            problem = f"holds {name}, which does not run a {flavour} build on {os}"
            yield place.fault(CONTRADICTION, "backends", problem, "See `backends` in catalog.toml.")
            return
    yield from check_index(reading, place, "index", stack.index, TORCH, stack)
    yield from _architectures(reading, place, stack)
    needed = reading.catalog.min_driver(flavour, os) if "cuda" in stack.backends else ""
    if stack.driver != needed and (needed or "cuda" not in stack.backends):
        problem = f"is {stack.driver or 'missing'}, and catalog.toml gives {needed or 'none'} for {flavour}"
        stricter = needed and stack.driver and driver_below(needed, stack.driver)
        fix = f'Write "{needed}".' if needed else "Remove it."
        yield place.fault(CONTRADICTION, "driver", problem, fix, "warning" if stricter else "error")


def _architectures(reading: Reading, place: Place, stack: Stack) -> Iterator[Fault]:
    vendor, key = reading.catalog.backends[stack.backends[0]].vendor, "architectures"
    yield from shapes.architectures(place, key, stack.architectures, vendor)
    if vendor in ("", "apple"):
        if stack.architectures:
            yield place.fault(CONTRADICTION, key, f"is given for a {stack.flavour} build", "Remove it.")
    elif not stack.architectures:
        problem = "is empty, so the stack would pass for every GPU"
        yield place.fault(MALFORMED, key, problem, "List those that the build has kernels for.")
    elif vendor == "intel" and "gpus" not in reading.damaged:
        for name in stack.architectures:
            if not ((gpu := reading.gpus.match(name)) and (gpu.vendor, gpu.arch) == (vendor, name)):
                yield place.fault(CONTRADICTION, key, f"holds {name}", "Use an `arch` of gpus/intel.toml.")


def _against_sources(reading: Reading, row: Entry, stack: Stack) -> Iterator[Fault]:
    place = row.place
    if stack.index != PYPI:
        yield from _against_plan(reading, row, stack)
        return
    build = reading.builds(TORCH).get(stack.torch, {}).get(stack.platform)
    if build is None:
        problem = f"is {stack.torch}, and builds/torch.toml has no such wheel of PyPI's for {stack.platform}"
        yield place.fault(CONTRADICTION, "torch", problem, f"Run `lora-env matrix add torch=={stack.torch}`.")
        return
    for key, stated, read in (
        ("flavour", (str(stack.flavour),), (str(build.flavour),)),
        ("pythons", stack.pythons, build.pythons),
        ("architectures", stack.architectures, build.architectures),
    ):
        if set(stated) != set(read) and not (key == "architectures" and "zluda" in stack.backends):
            problem = f"is {' '.join(stated) or 'empty'}, and PyPI's wheel has {' '.join(read) or 'none'}"
            yield place.fault(CONTRADICTION, key, problem, "Write what builds/torch.toml gives.")


def _against_plan(reading: Reading, row: Entry, stack: Stack) -> Iterator[Fault]:
    """A documented row says no more and no less than the entry that cites its source."""
    entries = [
        entry
        for entry in reading.rows["plan"]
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
            yield row.place.fault(CONTRADICTION, "architectures", problem, "Make the two agree.")

"""Faults in what was read from PyPI's wheels, and in the records of other indexes' wheels."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.utils import canonicalize_name

from lora_env.curate.lint import shapes
from lora_env.curate.lint.faults import CONTRADICTION, DUPLICATE, MALFORMED, NO_SOURCE, UNREAD, Fault, Place
from lora_env.curate.lint.reading import Reading
from lora_env.matrix.builds import Build
from lora_env.matrix.flavours import flavour_in
from lora_env.matrix.records import Record

_VENDORS = {"cuda": "nvidia", "rocm": "amd"}


def check_builds(reading: Reading) -> Iterator[Fault]:
    for file in reading.files["builds"]:
        if (package := file.table.text("package")) != file.place.path.stem or package != canonicalize_name(
            package
        ):
            problem = f"is {package}, and builds are looked up by the file's name"
            yield file.place.fault(UNREAD, "package", problem, "Give both the package's name, in lower case.")
    yield from reading.duplicates("builds", "version", lambda b: f"{b.package} {b.version} for {b.platform}")
    for row in reading.to_review(reading.rows["builds"]):
        build: Build = row.value
        place = row.place
        yield from shapes.pythons(place, build.pythons)
        vendor = _VENDORS.get(build.flavour.family, "") if build.flavour else ""
        yield from shapes.architectures(place, "architectures", build.architectures, vendor)
        if build.torch and shapes.admits_nothing(build.torch):
            yield place.fault(CONTRADICTION, "torch", "admits no version", "Correct its bounds.")
        for name, held in (build.libraries or {}).items():
            if flavour := flavour_in(name):
                vendor = _VENDORS.get(flavour.family, "")
                yield from shapes.architectures(place.inside("libraries"), name, held, vendor)
            else:
                fix = "Name the library by its flavour, as in cu128."
                yield place.inside("libraries").fault(MALFORMED, name, "is not a flavour", fix)
        if isinstance(wheel := row.table.data.get("wheel"), str):
            yield from shapes.wheel(place, "wheel", wheel, build.package, build.version, build.platform)
        else:
            yield place.fault(
                NO_SOURCE, "wheel", "names no file", "Give the name of the wheel that was read."
            )


def check_records(reading: Reading) -> Iterator[Fault]:
    for file in reading.files["wheels"]:
        index = file.table.text("index")
        if index.rpartition("/")[2] != file.place.path.stem:
            problem = f"is {index}, whose records are looked for in another file"
            yield file.place.fault(
                UNREAD, "index", problem, f"Name the file {index.rpartition('/')[2]}.toml."
            )
    yield from reading.duplicates(
        "wheels", "version", lambda r: f"{r.name} {r.version} for {r.platform} on {r.index}"
    )
    hashes: dict[tuple[str, str], tuple[str, Place]] = {}
    names: dict[str, tuple[str, Place]] = {}
    for row in reading.in_force("wheels", lambda r: (r.index, r.name, r.version, r.platform)):
        record: Record = row.value
        place = row.place
        if row.folder in reading.reviewed:
            yield from _record(reading, place, record)
        for name, sha256 in record.files:
            fix = "Take each file's hash from the index again."
            if (first := hashes.setdefault((record.index, name), (sha256, place)))[0] != sha256:
                yield place.fault(CONTRADICTION, "files", f"gives {name} another hash than {first[1]}", fix)
            if (first := names.setdefault(sha256, (name, place)))[0] != name:
                yield place.fault(DUPLICATE, "files", f"gives {name} the hash of {first[0]}", fix)


def _record(reading: Reading, place: Place, record: Record) -> Iterator[Fault]:
    yield from shapes.repeats(place, "files", [name for name, _ in record.files])
    if not record.files:
        yield place.fault(MALFORMED, "files", "names no wheel", "List each wheel's name and sha256.")
    for name, _ in record.files:
        yield from shapes.wheel(place, "files", name, record.name, record.version, record.platform)
    host, _, flavour = record.index.partition("/")
    if flavour_in(record.version.local) not in (None, flavour_in(flavour)):
        problem = f"is {record.version}, which is not a {flavour} build"
        yield place.fault(CONTRADICTION, "version", problem, "Move the row to its own flavour's file.")
    index = reading.catalog.indexes.get(host)
    if "catalog" not in reading.damaged and not (index and index.holds(record.name)):
        problem = f"is {record.name}, which is never taken from {host}"
        yield place.fault(UNREAD, "name", problem, f"Add it to `indexes.{host}.packages` in catalog.toml.")

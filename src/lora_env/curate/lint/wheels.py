"""Checks of `builds/`, which was read from PyPI's wheels, and of the other indexes' records in `wheels/`."""

from __future__ import annotations

from collections.abc import Iterator
from operator import attrgetter

from packaging.utils import canonicalize_name

from lora_env.curate.lint import single_values
from lora_env.curate.lint.faults import Fault, Place
from lora_env.curate.lint.reading import ReviewedMatrix
from lora_env.finding_ids import (
    MATRIX_CONTRADICTION,
    MATRIX_DUPLICATE,
    MATRIX_MALFORMED,
    MATRIX_NO_SOURCE,
    MATRIX_UNREAD,
)
from lora_env.matrix.builds import Build
from lora_env.matrix.flavours import flavour_in
from lora_env.matrix.records import Record

_VENDORS = {"cuda": "nvidia", "rocm": "amd"}


def check_builds(matrix: ReviewedMatrix) -> Iterator[Fault]:
    """Yield a fault for a misnamed file, a repeated build, or a build at odds with its wheel's name."""
    for file in matrix.files["builds"]:
        package = file.table.text("package")
        if package != file.place.path.stem or package != canonicalize_name(package):
            problem = f"is {package}, and builds are looked up by the file's name"
            yield file.place.fault(
                MATRIX_UNREAD,
                "package",
                problem,
                "Name the file after the package, and write both in lower case with hyphens.",
            )
    yield from matrix.duplicates(
        "builds", "version", lambda build: f"{build.package} {build.version} for {build.platform}"
    )
    for row in matrix.to_review(matrix.rows["builds"]):
        build: Build = row.value
        place = row.place
        yield from single_values.check_pythons(place, build.pythons)
        vendor = _VENDORS.get(build.flavour.family, "") if build.flavour else ""
        yield from single_values.check_architectures(place, "architectures", build.architectures, vendor)
        if build.torch and single_values.admits_nothing(build.torch):
            yield place.fault(MATRIX_CONTRADICTION, "torch", "admits no version", "Correct its bounds.")
        for name, architectures in (build.libraries or {}).items():
            if flavour := flavour_in(name):
                vendor = _VENDORS.get(flavour.family, "")
                yield from single_values.check_architectures(
                    place.inside("libraries"), name, architectures, vendor
                )
            else:
                fix = "Name the library by its flavour, as in cu128."
                yield place.inside("libraries").fault(MATRIX_MALFORMED, name, "is not a flavour", fix)
        if isinstance(wheel := row.table.data.get("wheel"), str):
            yield from single_values.check_wheel(
                place, "wheel", wheel, build.package, build.version, build.platform
            )
        else:
            yield place.fault(
                MATRIX_NO_SOURCE, "wheel", "names no file", "Give the name of the wheel that was read."
            )


def check_records(matrix: ReviewedMatrix) -> Iterator[Fault]:
    """Yield the faults of each record, and a fault where a file has two hashes or a hash has two files."""
    for file in matrix.files["wheels"]:
        index = file.table.text("index")
        if index.rpartition("/")[2] != file.place.path.stem:
            problem = f"is {index}, whose records are looked for in another file"
            yield file.place.fault(
                MATRIX_UNREAD, "index", problem, f"Name the file {index.rpartition('/')[2]}.toml."
            )
    yield from matrix.duplicates("wheels", "version", _name_of_record)
    hash_of_file: dict[tuple[str, str], tuple[str, Place]] = {}
    file_of_hash: dict[str, tuple[str, Place]] = {}
    for row in matrix.in_force("wheels", attrgetter("index", "name", "version", "platform")):
        record: Record = row.value
        place = row.place
        if row.folder in matrix.reviewed:
            yield from _check_record(matrix, place, record)
        for name, sha256 in record.files:
            fix = "Take each file's hash from the index again."
            if (first := hash_of_file.setdefault((record.index, name), (sha256, place)))[0] != sha256:
                yield place.fault(
                    MATRIX_CONTRADICTION, "files", f"gives {name} another hash than {first[1]}", fix
                )
            if (first := file_of_hash.setdefault(sha256, (name, place)))[0] != name:
                yield place.fault(MATRIX_DUPLICATE, "files", f"gives {name} the hash of {first[0]}", fix)


def _name_of_record(record: Record) -> str:
    return f"{record.name} {record.version} for {record.platform} on {record.index}"


def _check_record(matrix: ReviewedMatrix, place: Place, record: Record) -> Iterator[Fault]:
    """Yield a fault unless a record's files are its own, and its index is one that serves the package."""
    yield from single_values.check_repeats(place, "files", [name for name, _ in record.files])
    if not record.files:
        yield place.fault(MATRIX_MALFORMED, "files", "names no wheel", "List each wheel's name and sha256.")
    for name, _ in record.files:
        yield from single_values.check_wheel(
            place, "files", name, record.name, record.version, record.platform
        )
    host, _, flavour = record.index.partition("/")
    if flavour_in(record.version.local) not in (None, flavour_in(flavour)):
        problem = f"is {record.version}, which is not a {flavour} build"
        yield place.fault(MATRIX_CONTRADICTION, "version", problem, "Move the row to its own flavour's file.")
    index = matrix.catalog.indexes.get(host)
    if "catalog" not in matrix.damaged and not (index and index.holds(record.name)):
        problem = f"is {record.name}, which is never taken from {host}"
        yield place.fault(
            MATRIX_UNREAD, "name", problem, f"Add it to `indexes.{host}.packages` in catalog.toml."
        )

"""Checks of the three small files: `catalog.toml`, `zluda.toml` and `presets.toml`."""

from __future__ import annotations

import re
from collections.abc import Iterator

from lora_env.curate.lint import single_values
from lora_env.curate.lint.collecting_table import CITE_A_SOURCE
from lora_env.curate.lint.faults import Fault
from lora_env.curate.lint.reading import Entry, ReviewedMatrix
from lora_env.distributions.binaries.readers import READERS
from lora_env.finding_ids import MATRIX_CONTRADICTION, MATRIX_MALFORMED, MATRIX_NO_SOURCE
from lora_env.machine.targets import NO_GPU
from lora_env.matrix.flavours import flavour_in
from lora_env.target import OSES

_FAMILIES = ("cuda", "rocm", "xpu", "mps", "cpu")
_VENDORS = ("nvidia", "amd", "intel", "apple")


def check_catalog(matrix: ReviewedMatrix) -> Iterator[Fault]:
    """Yield the faults of each folder's `catalog.toml`."""
    for file in matrix.files["catalog"]:
        yield from _check_choices(file)
        yield from _check_packages(file)
        yield from _check_backends(file)
        yield from _check_indexes(file)
        yield from _check_drivers(matrix, file)


def _check_choices(file: Entry) -> Iterator[Fault]:
    """Yield a fault for each value that is not among the few that its key allows."""
    for part, key, choices in (
        ("packages", "reader", tuple(READERS)),
        ("backends", "family", _FAMILIES),
        ("backends", "vendor", _VENDORS),
        ("backends", "os", OSES),
    ):
        for name in (table := file.table.table(part)).data:
            for value in sorted(set(table.table(name).texts(key)) - set(choices)):
                fix = f"Use one of {', '.join(choices)}."
                yield file.place.inside(part, name).fault(MATRIX_MALFORMED, key, f"holds {value!r}", fix)


def _check_packages(file: Entry) -> Iterator[Fault]:
    for name in (packages := file.table.table("packages")).data:
        if finding_id := packages.table(name).text("fault", ""):
            yield from single_values.check_finding_id(
                file.place.inside("packages", name), "fault", finding_id
            )
        if re.search(r"[A-Z_.]", name):
            problem = "is not a normalised name, so no package ever matches it"
            fix = "Write the name in lower case, with hyphens."
            yield file.place.inside("packages").fault(MATRIX_MALFORMED, name, problem, fix)


def _check_backends(file: Entry) -> Iterator[Fault]:
    for name in (backends := file.table.table("backends")).data:
        for label in backends.table(name).texts("flavours"):
            if not flavour_in(label):
                place = file.place.inside("backends", name)
                yield place.fault(MATRIX_MALFORMED, "flavours", f"holds {label!r}", "Write each like cu118.")


def _check_indexes(file: Entry) -> Iterator[Fault]:
    for name in (indexes := file.table.table("indexes")).data:
        place = file.place.inside("indexes", name)
        if not re.match(r"https?://", indexes.table(name).text("url")):
            yield place.fault(MATRIX_MALFORMED, "url", "is not a web address", "Begin it with https://.")
        if "source" not in indexes.table(name):
            yield place.fault(MATRIX_NO_SOURCE, "source", "is missing", CITE_A_SOURCE)


def _check_drivers(matrix: ReviewedMatrix, file: Entry) -> Iterator[Fault]:
    drivers, place = file.table.table("drivers"), file.place.inside("drivers")
    if "cuda" in drivers and "source" not in drivers:
        yield place.fault(MATRIX_NO_SOURCE, "source", "is missing", CITE_A_SOURCE)
    if "assume-cuda" in drivers and not matrix.catalog.assumed_driver("linux")[1]:
        fix = "Name one of the major versions in `drivers.cuda`."
        yield place.fault(
            MATRIX_CONTRADICTION, "assume-cuda", "names a CUDA version with no driver listed", fix
        )


def check_zluda(matrix: ReviewedMatrix) -> Iterator[Fault]:
    """Yield a fault for a repeated or empty release of ZLUDA, and for an unusable download address."""
    yield from matrix.duplicates("zluda", "version", lambda release: f"ZLUDA {release.version}")
    yield from matrix.duplicates("zluda", "commit", lambda release: release.commit)
    for file in matrix.files["zluda"]:
        if set(re.findall(r"\{[^{}]*\}", file.table.text("url"))) != {"{commit}", "{asset}"}:
            fix = "Put {commit} and {asset} in it, and no other braces."
            yield file.place.fault(MATRIX_MALFORMED, "url", "has the wrong placeholders", fix)
    for row in matrix.rows["zluda"]:
        if not row.value.assets:
            yield row.place.fault(
                MATRIX_MALFORMED, "assets", "names no file", "List the release's .zip files."
            )


def check_presets(matrix: ReviewedMatrix) -> Iterator[Fault]:
    """Yield a fault for each default target that names an unknown or ambiguous GPU."""
    for row in matrix.rows["presets"] if "gpus" not in matrix.damaged else ():
        for name in row.value.gpus:
            if name != NO_GPU and not matrix.gpus.match(name):
                fix = "Use a name that `lora-env matrix gpus` shows."
                yield row.place.fault(
                    MATRIX_CONTRADICTION, "gpu", f"holds {name!r}, which does not name exactly one GPU", fix
                )

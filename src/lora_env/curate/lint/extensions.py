"""Checks of the files in `extensions/`."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.utils import canonicalize_name

from lora_env.curate.lint import single_values
from lora_env.curate.lint.faults import Fault, Place
from lora_env.curate.lint.reading import Entry, ReviewedMatrix
from lora_env.curate.lint.rules import check_rule
from lora_env.finding_ids import (
    MATRIX_CONTRADICTION,
    MATRIX_DUPLICATE,
    MATRIX_MALFORMED,
    MATRIX_NO_SOURCE,
    MATRIX_UNREAD,
)
from lora_env.index.releases import version_in
from lora_env.matrix.extensions import Extension, read_wheel
from lora_env.matrix.labels import Label, read_label
from lora_env.matrix.rules import read_rule


def check_extensions(matrix: ReviewedMatrix) -> Iterator[Fault]:
    """Yield the faults of each extension's file that reading it does not already show."""
    for file in matrix.to_review(matrix.files["extensions"]):
        path, package = file.place.path, file.table.text("package")
        if package != path.stem or package != canonicalize_name(package):
            problem = f"is {package}, and an extension is looked up by the file's name"
            fix = "Name the file after the package, and write both in lower case with hyphens."
            yield file.place.fault(MATRIX_UNREAD, "package", problem, fix)
            continue
        extension = Extension(package, [file.table])
        if (extension.shares_files_with or extension.unrelated_on_pypi) and "source" not in file.table:
            yield file.place.fault(
                MATRIX_NO_SOURCE, "source", "is missing", "Say where these facts are from."
            )
        if package in extension.shares_files_with:
            problem = "names the package itself"
            yield file.place.fault(MATRIX_CONTRADICTION, "shares-files-with", problem, "Name the other one.")
        yield from _check_releases(matrix, file, extension)
        yield from _check_wheels(file, package)
        for number, rule in enumerate(map(read_rule, file.table.tables("rule")), 1):
            place = Place(path, "rule", number)
            yield from check_rule(matrix, place, rule)
            if rule.when.name != package:
                problem = f"is about {rule.when.name}, and this file is read only for {package}"
                yield place.fault(MATRIX_UNREAD, "when", problem, "Move the rule to a file in rules/.")


def _check_releases(matrix: ReviewedMatrix, file: Entry, extension: Extension) -> Iterator[Fault]:
    for number, row in enumerate(extension.releases, 1):
        place, facts = Place(file.place.path, "release", number), row.facts
        for key, bound in (("versions", row.versions), *(("torch", torch) for torch in facts.torches)):
            if single_values.admits_nothing(bound):
                yield place.fault(MATRIX_CONTRADICTION, key, "admits no version", "Correct its bounds.")
        yield from single_values.check_architectures(place, "architectures", facts.architectures, "nvidia")
        if facts.index and "catalog" not in matrix.damaged and facts.index not in matrix.catalog.indexes:
            fix = "Name one of the `indexes` in catalog.toml."
            yield place.fault(MATRIX_MALFORMED, "index", f"is {facts.index}, which is unknown", fix)


def _check_wheels(file: Entry, package: str) -> Iterator[Fault]:
    first: dict[str, Place] = {}
    for number, wheel in enumerate(map(read_wheel, file.table.tables("wheel")), 1):
        place = Place(file.place.path, "wheel", number)
        if not version_in(wheel.name, package):
            yield place.fault(
                MATRIX_CONTRADICTION, "url", f"is no wheel of {package}", "Correct the address."
            )
        if read_label(wheel.build.local) == Label():
            problem, fix = "does not say what the wheel was built for", "Add `label`, such as cu128torch2.8."
            yield place.fault(MATRIX_MALFORMED, "url", problem, fix)
        if (earlier := first.setdefault(wheel.url.replace("%2B", "+"), place)) is not place:
            yield place.fault(MATRIX_DUPLICATE, "url", f"repeats {earlier}", "Remove one of the two.")

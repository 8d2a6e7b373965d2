"""This module compares the rows, builds and records of a matrix with the wheels that are published."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence

from packaging.version import Version

from lora_env import finding_ids
from lora_env.curate.derive.builds import WheelReader, WheelSet
from lora_env.curate.derive.cells import is_built_for
from lora_env.curate.derive.draft import RowDraft
from lora_env.curate.derive.flavour_index import FlavourIndex
from lora_env.curate.derive.parallel import map_in_parallel
from lora_env.curate.derive.stacks import StackMaker, differing_keys
from lora_env.curate.verify.claims import ClaimChecker
from lora_env.errors import OutsideError
from lora_env.findings import Finding
from lora_env.matrix.builds import Build
from lora_env.matrix.flavours import parse_flavour, public
from lora_env.matrix.judge import TORCH
from lora_env.matrix.load import Matrix
from lora_env.matrix.records import Record
from lora_env.matrix.stacks import PYPI, Stack
from lora_env.values import replace


class Verifier:
    """A verifier reads the published wheels again, and returns a finding for each false fact of a matrix."""

    def __init__(self, matrix: Matrix, reader: WheelReader, *, pypi_only: bool) -> None:
        self._matrix = matrix
        self._reader = reader
        self._maker = StackMaker(matrix, reader.plan)
        self._pypi_only = pypi_only
        self.unreachable_hosts: dict[str, OutsideError] = {}
        """The hosts that did not answer, each with its failure. Such a host is not asked again."""

    def can_read(self, index: str) -> bool:
        """Return whether an index may be asked and answers. PyPI is taken to answer."""
        host = index.partition("/")[0]
        if index == PYPI or self._pypi_only or host in self.unreachable_hosts:
            return index == PYPI
        try:
            self._reader.fetcher.sources.index(index).files(TORCH)
        except OutsideError as error:
            self.unreachable_hosts[host] = error
        return host not in self.unreachable_hosts

    def can_read_wheels(self, stack: Stack) -> bool:
        """Return whether every index that a row takes a package from can be read."""
        cells = (cell for cell in stack.cells.values() if not cell.unavailable)
        return all(self.can_read(index) for index in {stack.index, *(cell.index for cell in cells)})

    def check_builds(self, stacks: Sequence[Stack] | None) -> list[Finding]:
        """Check the entries of `builds/` that these stacks depend on, or all entries if `stacks` is None."""
        packages = self._reader.plan.readers
        pairs = [
            (build, published.get((build.version, build.platform)))
            for package, published in zip(packages, map_in_parallel(self._list_pypi, packages), strict=True)
            for builds in self._matrix.builds(package).values()
            for build in builds.values()
            if stacks is None or any(_depends_on_build(stack, build) for stack in stacks)
        ]
        self._reader.read_all(wheel_set for _, wheel_set in pairs if wheel_set)
        return [
            finding
            for build, wheel_set in pairs
            for finding in self._check_build("builds/", build, wheel_set)
        ]

    def check_records(self, stacks: Sequence[Stack] | None) -> list[Finding]:
        """Check the records in `wheels/` that these stacks depend on, or all records if `stacks` is None.

        The records of an index that cannot be read are skipped.
        """
        records = [
            record
            for index in self._matrix.recorded_indexes
            for record in self._matrix.records_of(index)
            if stacks is None or any(_depends_on_record(stack, record) for stack in stacks)
            if self.can_read(index)
        ]
        per_record = map_in_parallel(lambda record: list(self._check_record(record)), records)
        return [finding for findings in per_record for finding in findings]

    def check_stack(self, stack: Stack) -> list[Finding]:
        """Check a row against the wheels, and a generated row also against what `matrix add` would write."""
        draft = self._maker.drafts.get(stack.id)
        checker = ClaimChecker(self._maker.matrix, self._reader, stack, draft, self.can_read)
        findings = [
            Finding(finding_ids.FALSE_CELL, "error", (), f"{stack.id}: `{key}` {problem}", "Correct the row.")
            for key, problem in dict(checker.find_false_claims()).items()
        ]
        if "generated" in stack.data and not findings:
            findings += self._check_generated_row(stack, draft)
        return findings

    def _list_pypi(self, package: str) -> dict[tuple[Version, str], WheelSet]:
        return _by_version_and_platform(self._reader.list_wheels(PYPI, package))

    def _check_build(self, location: str, build: Build, wheel_set: WheelSet | None) -> Iterator[Finding]:
        """Compare a build with its published wheels. `location` says where the matrix has the build."""
        subject, packages = (
            f"{location}: {build.package} {build.version} for {build.platform}",
            (build.package,),
        )
        actual = self._reader.read(wheel_set) if wheel_set else None
        if actual is None:
            message = f"{subject} has no such wheel, or it has been yanked"
            fix = "Delete the entry, then run `lora-env matrix add --refresh`."
            yield Finding(finding_ids.FALSE_BUILD, "error", packages, message, fix)
            return
        claimed_data, actual_data = dict(build.data), dict(actual.data)
        if not self._reader.kernels:  # The libraries were not downloaded, so only their names are compared.
            for data in (claimed_data, actual_data):
                data["libraries"] = sorted(data.get("libraries", ()))
        # Neither a rebuild under a new file name nor a wheel for one more Python makes an entry false.
        ignored = {"wheel", "pythons"} if set(build.pythons) <= set(actual.pythons) else {"wheel"}
        for key in dict.fromkeys((*actual_data, *claimed_data)):
            claimed_value, actual_value = claimed_data.get(key), actual_data.get(key)
            if claimed_value != actual_value and key not in ignored:
                message = (
                    f"{subject}: `{key}` is {_quote(claimed_value)}, "
                    f"but the wheel gives {_quote(actual_value)}"
                )
                fix = "Delete the entry, then run `lora-env matrix add --new`."
                yield Finding(finding_ids.FALSE_BUILD, "error", packages, message, fix)

    def _check_record(self, record: Record) -> Iterator[Finding]:
        """Compare a record's files, hashes, build and dependencies with what its index has."""
        index, name = record.index, record.name
        flavour = parse_flavour(index.rpartition("/")[2])
        location = f"wheels/{flavour}.toml"
        fix = f"Delete the record, then run `lora-env matrix add --new --flavour {flavour}`."
        releases = self._reader.fetcher.releases(index, name)
        files = {file.name: file for release in releases for file in release.wheels}
        for file_name, sha256 in record.files:
            if file_name not in files or files[file_name].sha256 not in (None, sha256):
                problem = "has another sha256 on" if file_name in files else "is not on"
                message = f"{location}: {file_name} {problem} {index}"
                yield Finding(finding_ids.FALSE_RECORD, "error", (name,), message, fix)
        if not record.build:
            return
        published = self._reader.list_flavour_wheels(index, name, flavour)
        wheel_set = _by_version_and_platform(published).get((record.version, record.platform))
        for finding in self._check_build(location, record.build, wheel_set):
            yield replace(finding, fix=fix)
        # The markers in `requires` name Pythons, so the lines can be compared only for the same Pythons.
        if wheel_set and set(record.build.pythons) == set(wheel_set.wheels):
            actual = FlavourIndex(self._matrix, self._reader, flavour, index).read_requires(wheel_set)
            if differing := sorted(set(actual) ^ set(record.requires)):
                subject = f"{location}: `requires` of {name} {record.version}"
                message = f"{subject} differs from the wheel's in {differing[0]}"
                yield Finding(finding_ids.FALSE_RECORD, "error", (name,), message, fix)

    def _check_generated_row(self, stack: Stack, draft: RowDraft | None) -> Iterator[Finding]:
        """Compare a generated row with its sources. Unlike a hand-written row, it may not claim less."""
        fix = (
            "Run `lora-env matrix add --refresh`."
            if stack.is_generated
            else "Undo the edit; or cite your own `source` and delete the row's `generated` line."
        )
        if draft is None:
            message = f"{stack.id} is marked `generated`, but no build or entry of the plan gives such a row"
            yield Finding(finding_ids.FALSE_CELL, "error", (), message, fix)
            return
        derived = self._maker.make_stack(draft)
        for key in differing_keys(stack, derived):
            claimed, actual = _quote(stack.data.get(key)), _quote(derived.data.get(key))
            message = f"{stack.id}: `{key}` is {claimed}, but its sources give {actual}"
            yield Finding(finding_ids.FALSE_CELL, "error", (), message, fix)


def _depends_on_build(stack: Stack, build: Build) -> bool:
    """Return whether a build is the stack's torch, is admitted by a cell, or was compiled for that torch."""
    if build.platform != stack.platform:
        return False
    if build.package == TORCH:
        return build.version == stack.torch
    cells = (cell for cell in stack.cells.values() if cell.offers(build.package))
    return any(build.version in cell.versions for cell in cells) or (
        build.torch is not None and build.libraries is None and is_built_for(build, stack.torch)
    )


def _depends_on_record(stack: Stack, record: Record) -> bool:
    """Return whether a record is of the stack's torch, or of a release that one of its cells admits."""
    if record.platform != stack.platform:
        return False
    if record.name == TORCH:
        return (record.index, public(record.version)) == (stack.index, stack.torch)
    return any(
        cell.offers(record.name) and cell.index == record.index and record.version in cell.versions
        for cell in stack.cells.values()
    )


def _by_version_and_platform(wheel_sets: Sequence[WheelSet]) -> dict[tuple[Version, str], WheelSet]:
    return {(wheel_set.version, wheel_set.platform): wheel_set for wheel_set in wheel_sets}


def _quote(value: object) -> str:
    """Return a value of a matrix file as a message shows it."""
    return "missing" if value is None else json.dumps(value, ensure_ascii=False)

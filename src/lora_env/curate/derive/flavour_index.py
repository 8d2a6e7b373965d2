"""This module reads a flavour's own index, such as `pytorch/cu128`, into records for `wheels/`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from lora_env import finding_ids
from lora_env.curate.derive.builds import WheelReader, WheelSet
from lora_env.curate.derive.cells import is_built_for, may_be_built_for
from lora_env.curate.derive.parallel import map_in_parallel
from lora_env.distributions.metadata import parse_metadata, repair_specifiers, wheel_metadata_text
from lora_env.errors import OutsideError
from lora_env.findings import Finding
from lora_env.index.client import Index
from lora_env.index.pages import File
from lora_env.matrix.builds import Build
from lora_env.matrix.flavours import Flavour, public
from lora_env.matrix.judge import TORCH
from lora_env.matrix.load import Matrix
from lora_env.matrix.records import Record, read_record
from lora_env.matrix.rules import requirement
from lora_env.platforms import applies
from lora_env.tables import Table
from lora_env.values import Struct, field

RecordData = dict[str, Any]
"""A record as a file of `wheels/` holds it."""


class FlavourIndex(Struct):
    """The index that publishes one flavour of torch, with the companion packages that were built for it."""

    matrix: Matrix
    reader: WheelReader
    flavour: Flavour
    name: str
    """The index as the matrix names it, such as `pytorch/cu128`."""
    hash_missing: bool = False
    """Whether to download and hash a file for which the index gives no hash, instead of leaving it out."""
    findings: list[Finding] = field(default_factory=list)
    """What `read_records` found wrong with the files' hashes."""

    def list_torches(self, is_wanted: Callable[[WheelSet], bool]) -> list[WheelSet]:
        """Return the wanted wheels of torch, except where PyPI has the same flavour of that release."""
        # Ask the index directly first. The fetcher would blame a failure on a record that the matrix lacks.
        self._client.files(TORCH)
        return [
            torch
            for torch in self.reader.list_flavour_wheels(self.name, TORCH, self.flavour)
            if public(torch.version) >= self.reader.plan.oldest_stack and is_wanted(torch)
            if not self._is_on_pypi(torch)
        ]

    def read_records(self, torches: list[WheelSet]) -> list[tuple[Record, RecordData]]:
        """Return the records of these builds of torch, of their companions, and of the triton they pin."""
        self.reader.read_all(torches)
        torches = [torch for torch in torches if self._read_build(torch)]
        entries = map_in_parallel(self._make_record, torches)
        candidates = list(dict.fromkeys(itertools.chain.from_iterable(map(self._list_companions, torches))))
        self.reader.read_all(candidates)
        companions = [
            candidate
            for candidate in candidates
            if (build := self._read_build(candidate))
            and any(
                torch.platform == candidate.platform and is_built_for(build, torch.version)
                for torch in torches
            )
        ]
        companions += [triton for entry in entries for triton in self._list_tritons(entry)]
        entries += map_in_parallel(self._make_record, dict.fromkeys(companions))
        return [(read_record(self.name, Table(entry, self.name)), entry) for entry in entries]

    def read_requires(self, wheel_set: WheelSet) -> list[str]:
        """Return the dependencies of a release on its platform, as a record's `requires` holds them.

        One record serves every Python, so a dependency that only some Pythons have gets a marker for them.
        """
        pythons_by_line: dict[str, list[str]] = {}
        optional_lines = []
        for python, file in wheel_set.wheels.items():
            for dependency in self._read_dependencies(file):
                marker, dependency.marker = dependency.marker, None
                if applies(marker, wheel_set.target(python)):
                    pythons_by_line.setdefault(str(dependency), []).append(python)
                elif "extra" in str(marker):
                    optional_lines.append(f"{dependency}; {marker}")
        lines = [
            line
            if set(pythons) == set(wheel_set.wheels)
            else f"{line}; " + " or ".join(f"python_version == '{python}'" for python in pythons)
            for line, pythons in pythons_by_line.items()
        ]
        return [*lines, *dict.fromkeys(optional_lines)]

    @property
    def _client(self) -> Index:
        return self.reader.fetcher.sources.index(self.name)

    def _is_on_pypi(self, torch: WheelSet) -> bool:
        build = self.matrix.builds(TORCH).get(public(torch.version), {}).get(torch.platform)
        return build is not None and build.flavour == self.flavour

    def _holds(self, package: str) -> bool:
        """Return whether the catalog lets a package be taken from this index."""
        return self.matrix.catalog.indexes[self.name.partition("/")[0]].holds(package)

    def _read_build(self, wheel_set: WheelSet) -> Build | None:
        """Return what a release was built for, or None if unknown or if it is another flavour's torch."""
        build = self.reader.read(wheel_set) if wheel_set.package in self.reader.plan.readers else None
        # A companion may be another flavour's wheel under this flavour's label. The judge decides on those.
        return build if build and (wheel_set.package != TORCH or build.flavour == self.flavour) else None

    def _list_companions(self, torch: WheelSet) -> Iterator[WheelSet]:
        """Yield the wheels of other packages that may have been built for this torch, without reading any."""
        plan = self.reader.plan
        for package in plan.readers:
            if package == TORCH or not self._holds(package):
                continue
            for companion in self.reader.list_flavour_wheels(self.name, package, self.flavour):
                if (
                    companion.platform == torch.platform
                    and public(companion.version) >= plan.since[package]
                    and may_be_built_for(self.matrix, package, companion.version, torch.version)
                ):
                    yield companion

    def _list_tritons(self, torch: RecordData) -> Iterator[WheelSet]:
        """Yield the wheels of triton, under any of its names, that a record of torch requires."""
        for pin in map(requirement, torch["requires"]):
            if self.matrix.catalog.package(pin.name).column == "triton" and self._holds(pin.name):
                for triton in self.reader.list_wheels(self.name, pin.name):
                    if triton.platform == torch["platform"] and triton.version in pin.specifier:
                        yield triton

    def _make_record(self, wheel_set: WheelSet) -> RecordData:
        entry: RecordData = {
            "name": wheel_set.package,
            "version": str(wheel_set.version),
            "platform": wheel_set.platform,
            "source": f"the wheels on {self.name}",
            "requires": self.read_requires(wheel_set),
            "files": [{"name": name, "sha256": sha256} for name, sha256 in self._hash_files(wheel_set)],
        }
        if build := self._read_build(wheel_set):
            # The record already has the version and the platform. A build's `requires` holds other facts.
            entry["build"] = {
                key: value for key, value in build.data.items() if key not in entry or key == "requires"
            }
        return entry

    def _hash_files(self, wheel_set: WheelSet) -> Iterator[tuple[str, str]]:
        """Yield each wheel's name and sha256, and add a finding for a hash that is missing or has changed."""
        packages = (wheel_set.package,)
        records = self.matrix.records(self.name, wheel_set.package, wheel_set.platform)
        recorded = {name: sha256 for record in records for name, sha256 in record.files}
        for file in dict.fromkeys(wheel_set.wheels.values()):
            if self.hash_missing and file.name not in recorded:
                file = self._client.with_hash(file, self.reader.announce)
            if file.sha256 and recorded.get(file.name, file.sha256) != file.sha256:
                message = f"{self.name} gives another sha256 for {file.name} than the one that was recorded"
                fix = "Find out why the file changed before you commit the new hash."
                self.findings.append(Finding(finding_ids.HASH_CHANGED, "warning", packages, message, fix))
            if sha256 := file.sha256 or recorded.get(file.name):
                yield file.name, sha256
            else:
                message = f"{self.name} gives no hash for {file.name}, so it is not recorded"
                fix = "Pass --hash-missing to download and hash it."
                self.findings.append(Finding(finding_ids.NO_HASH, "note", packages, message, fix))

    def _read_dependencies(self, file: File) -> Iterator[Requirement]:
        """Yield the dependencies from inside a wheel.

        The index's `.metadata` files are not used, since PyTorch's has served one platform's for another.
        """
        client = self._client
        lines = client.cache.get("requires-1", file.sha256) if file.sha256 else None
        if lines is None:
            with client.open_wheel(file) as archive:
                lines = parse_metadata(wheel_metadata_text(archive)).requires
            if file.sha256:
                client.cache.put("requires-1", file.sha256, lines)
        for line in lines:
            try:
                yield Requirement(repair_specifiers(line))
            except InvalidRequirement:
                raise OutsideError(
                    f"{file.name} has a dependency that cannot be read: {line}",
                    "Write its record in wheels/ by hand.",
                    id=finding_ids.UNREADABLE_WHEEL,
                ) from None

"""Comparing rows, builds and records with the wheels that are published."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence

from packaging.version import Version

from lora_env import finding_ids
from lora_env.curate.derive.builds import Published, WheelReader, in_parallel
from lora_env.curate.derive.cells import Row, suits
from lora_env.curate.derive.flavour_index import FlavourIndex, on_index
from lora_env.curate.derive.stacks import StackMaker
from lora_env.curate.verify.claims import Claims
from lora_env.curate.write.adding import differing
from lora_env.errors import OutsideError
from lora_env.findings import Finding
from lora_env.matrix.builds import Build
from lora_env.matrix.flavours import parse_flavour, public
from lora_env.matrix.judge import TORCH
from lora_env.matrix.load import Matrix
from lora_env.matrix.records import Record
from lora_env.matrix.stacks import PYPI, Stack
from lora_env.values import replace


def _shown(value: object) -> str:
    return "missing" if value is None else json.dumps(value, ensure_ascii=False)


class Verifier:
    def __init__(self, matrix: Matrix, reader: WheelReader, *, pypi_only: bool) -> None:
        self._matrix = matrix
        self._reader = reader
        self._maker = StackMaker(matrix, reader.plan)
        self._pypi_only = pypi_only
        self.silent: dict[str, OutsideError] = {}
        """The hosts that did not answer. Each is asked once."""

    def answers(self, index: str) -> bool:
        host = index.partition("/")[0]
        if index == PYPI or self._pypi_only or host in self.silent:
            return index == PYPI
        try:
            self._reader.fetcher.sources.index(index).files(TORCH)
        except OutsideError as error:
            self.silent[host] = error
        return host not in self.silent

    def was_read(self, stack: Stack) -> bool:
        """Whether every wheel that the row names was compared with it."""
        cells = (cell for cell in stack.cells.values() if not cell.unavailable)
        return all(self.answers(index) for index in {stack.index, *(cell.index for cell in cells)})

    def builds(self, stacks: Sequence[Stack] | None) -> list[Finding]:
        """The entries of `builds/` that these stacks rest on, or with None all of them."""
        plan, pairs = self._reader.plan, []
        for package, found in zip(plan.readers, in_parallel(self._on_pypi, plan.readers), strict=True):
            for builds in self._matrix.builds(package).values():
                pairs += [
                    (build, found.get((build.version, build.platform)))
                    for build in builds.values()
                    if stacks is None or any(self._rests_on(stack, build) for stack in stacks)
                ]
        self._reader.read_all(one for _, one in pairs if one)
        return [finding for build, one in pairs for finding in self._build("builds/", build, one)]

    def _on_pypi(self, package: str) -> dict[tuple[Version, str], Published]:
        return {(one.version, one.platform): one for one in self._reader.published(PYPI, package)}

    def _rests_on(self, stack: Stack, build: Build) -> bool:
        if build.platform != stack.platform:
            return False
        if build.package == TORCH:
            return build.version == stack.torch
        cells = (cell for cell in stack.cells.values() if cell.offers(build.package))
        return any(build.version in cell.versions for cell in cells) or (
            build.torch is not None and build.libraries is None and suits(build, stack.torch)
        )

    def _build(self, where: str, build: Build, one: Published | None) -> Iterator[Finding]:
        subject = f"{where}: {build.package} {build.version} for {build.platform}"
        fresh = self._reader.read(one) if one else None
        if fresh is None:
            message = f"{subject} has no such wheel, or it has been yanked"
            fix = "Delete the entry, then run `lora-env matrix add --refresh`."
            yield Finding(finding_ids.FALSE_BUILD, "error", (build.package,), message, fix)
            return
        stated, read = dict(build.data), dict(fresh.data)
        if not self._reader.kernels:
            for entry in (stated, read):
                entry["libraries"] = sorted(entry.get("libraries", ()))
        # Neither a wheel for one more Python nor a rebuild under a new file name makes an entry false.
        grown = set(build.pythons) <= set(fresh.pythons)
        for key in dict.fromkeys((*read, *stated)):
            if stated.get(key) != read.get(key) and key != "wheel" and not (key == "pythons" and grown):
                message = f"{subject}: `{key}` is {_shown(stated.get(key))}, and the wheel gives "
                fix = "Delete the entry, then run `lora-env matrix add --new`."
                yield Finding(
                    finding_ids.FALSE_BUILD, "error", (build.package,), message + _shown(read.get(key)), fix
                )

    def records(self, stacks: Sequence[Stack] | None) -> list[Finding]:
        """The records of these stacks' packages, or with None all of them, where the index answers."""
        records = [
            record
            for index in self._matrix.recorded_indexes
            for record in self._matrix.records_of(index)
            if (stacks is None or any(_names(stack, record) for stack in stacks)) and self.answers(index)
        ]
        return [
            finding for found in in_parallel(lambda r: list(self._record(r)), records) for finding in found
        ]

    def _record(self, record: Record) -> Iterator[Finding]:
        flavour = parse_flavour(record.index.rpartition("/")[2])
        where, name = f"wheels/{flavour}.toml", record.name
        fix = f"Delete the record, then run `lora-env matrix add --new --flavour {flavour}`."
        releases = self._reader.fetcher.releases(record.index, name)
        files = {file.name: file for release in releases for file in release.wheels}
        for file, sha256 in record.files:
            if file not in files or files[file].sha256 not in (None, sha256):
                problem = "has another sha256 on" if file in files else "is not on"
                yield Finding(
                    finding_ids.FALSE_RECORD,
                    "error",
                    (name,),
                    f"{where}: {file} {problem} {record.index}",
                    fix,
                )
        if record.build:
            found = on_index(self._reader, record.index, name, flavour)
            one = next(
                (o for o in found if (o.version, o.platform) == (record.version, record.platform)), None
            )
            yield from (replace(finding, fix=fix) for finding in self._build(where, record.build, one))
            if one and set(record.build.pythons) == set(one.wheels):
                read = FlavourIndex(self._matrix, self._reader, flavour, record.index).requires(one)
                if odd := sorted(set(read) ^ set(record.requires)):
                    message = (
                        f"{where}: `requires` of {name} {record.version} differs from the wheel's in {odd[0]}"
                    )
                    yield Finding(finding_ids.FALSE_RECORD, "error", (name,), message, fix)

    def stack(self, stack: Stack) -> list[Finding]:
        derived = self._maker.rows.get(stack.id)
        false = dict(Claims(self._maker.matrix, self._reader, stack, derived, self.answers).false())
        findings = [
            Finding(finding_ids.FALSE_CELL, "error", (), f"{stack.id}: `{key}` {problem}", "Correct the row.")
            for key, problem in false.items()
        ]
        if "generated" in stack.data and not false:
            findings += self._as_generated(stack, derived)
        return findings

    def _as_generated(self, stack: Stack, derived: Row | None) -> Iterator[Finding]:
        """A generated row also leaves out nothing that works."""
        fix = (
            "Run `lora-env matrix add --refresh`."
            if stack.is_generated
            else "Undo the edit; or cite your own `source` and delete the row's `generated` line."
        )
        if derived is None:
            message = f"{stack.id} is marked `generated`, and no build or entry of the plan gives it"
            yield Finding(finding_ids.FALSE_CELL, "error", (), message, fix)
            return
        new = self._maker.stack(derived)
        for key in differing(stack, new):
            message = f"{stack.id}: `{key}` is {_shown(stack.data.get(key))}, and its sources give "
            yield Finding(finding_ids.FALSE_CELL, "error", (), message + _shown(new.data.get(key)), fix)


def _names(stack: Stack, record: Record) -> bool:
    if record.platform != stack.platform:
        return False
    if record.name == TORCH:
        return (record.index, public(record.version)) == (stack.index, stack.torch)
    return any(
        cell.offers(record.name) and cell.index == record.index and record.version in cell.versions
        for cell in stack.cells.values()
    )

"""Reading a flavour's own index into the entries of `wheels/<flavour>.toml`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from lora_env import finding_ids
from lora_env.curate.derive.builds import Published, WheelReader, in_parallel
from lora_env.curate.derive.cells import could_suit, suits
from lora_env.distributions.metadata import parse_metadata, repair_specifiers, wheel_metadata_text
from lora_env.errors import OutsideError
from lora_env.findings import Finding
from lora_env.index.pages import File
from lora_env.matrix.builds import Build
from lora_env.matrix.flavours import Flavour, flavour_in, public
from lora_env.matrix.judge import TORCH
from lora_env.matrix.load import Matrix
from lora_env.matrix.records import Record, read_record
from lora_env.matrix.rules import requirement
from lora_env.platforms import applies
from lora_env.tables import Table
from lora_env.values import Struct, field

Entry = dict[str, Any]


def on_index(reader: WheelReader, index: str, package: str, flavour: Flavour) -> list[Published]:
    """Without the builds whose label names another flavour, which one folder may hold as well."""
    found = reader.published(index, package)
    return [one for one in found if flavour_in(one.version.local) in (None, flavour)]


class FlavourIndex(Struct):
    matrix: Matrix
    reader: WheelReader
    flavour: Flavour
    index: str
    hash_missing: bool = False
    """Download a file that the index gives no hash for, instead of leaving it out."""
    findings: list[Finding] = field(default_factory=list)

    def torches(self, wanted: Callable[[Published], bool]) -> list[Published]:
        """Those for which PyPI has no build of this flavour."""
        self.reader.fetcher.sources.index(self.index).files(TORCH)  # It fails in plainer words than `Supply`.
        builds = self.matrix.builds(TORCH)
        return [
            one
            for one in on_index(self.reader, self.index, TORCH, self.flavour)
            if public(one.version) >= self.reader.plan.oldest_stack and wanted(one)
            if getattr(builds.get(public(one.version), {}).get(one.platform), "flavour", None) != self.flavour
        ]

    def read(self, torches: list[Published]) -> list[tuple[Record, Entry]]:
        """These builds of torch, the companions that were built for them, and the triton that they pin."""
        self.reader.read_all(torches)
        torches = [one for one in torches if self._build(one)]
        entries = in_parallel(self._entry, torches)
        candidates = list(dict.fromkeys(other for one in torches for other in self._candidates(one)))
        self.reader.read_all(candidates)
        others = [
            other
            for other in candidates
            if (build := self._build(other))
            and any(one.platform == other.platform and suits(build, one.version) for one in torches)
        ]
        others += [other for entry in entries for other in self._tritons(entry)]
        entries += in_parallel(self._entry, dict.fromkeys(others))
        return [(read_record(self.index, Table(entry, self.index)), entry) for entry in entries]

    def _build(self, one: Published) -> Build | None:
        build = self.reader.read(one) if one.package in self.reader.plan.readers else None
        # A companion may be another flavour's wheel under this label, and the judge decides on those.
        return build if build and (one.package != TORCH or build.flavour == self.flavour) else None

    def _holds(self, package: str) -> bool:
        return self.matrix.catalog.indexes[self.index.partition("/")[0]].holds(package)

    def _candidates(self, torch: Published) -> Iterator[Published]:
        for package in filter(self._holds, self.reader.plan.readers):
            for other in on_index(self.reader, self.index, package, self.flavour) if package != TORCH else ():
                if (
                    other.platform == torch.platform
                    and public(other.version) >= self.reader.plan.since[package]
                    and could_suit(self.matrix, package, other.version, torch.version)
                ):
                    yield other

    def _tritons(self, torch: Entry) -> Iterator[Published]:
        for pin in map(requirement, torch["requires"]):
            if self.matrix.catalog.package(pin.name).column == "triton" and self._holds(pin.name):
                for one in self.reader.published(self.index, pin.name):
                    if one.platform == torch["platform"] and one.version in pin.specifier:
                        yield one

    def _entry(self, one: Published) -> Entry:
        entry: Entry = {
            "name": one.package,
            "version": str(one.version),
            "platform": one.platform,
            "source": f"the wheels on {self.index}",
            "requires": self.requires(one),
            "files": [{"name": name, "sha256": sha256} for name, sha256 in self._files(one)],
        }
        if build := self._build(one):
            entry["build"] = {
                key: build.data[key] for key in build.data if key not in entry or key == "requires"
            }
        return entry

    def _files(self, one: Published) -> Iterator[tuple[str, str]]:
        records = self.matrix.records(self.index, one.package, one.platform)
        recorded = {name: sha256 for record in records for name, sha256 in record.files}
        for file in dict.fromkeys(one.wheels.values()):
            if self.hash_missing and file.name not in recorded:
                file = self.reader.fetcher.sources.index(self.index).with_hash(file, self.reader.announce)
            if file.sha256 and recorded.get(file.name, file.sha256) != file.sha256:
                message = f"{self.index} gives another sha256 for {file.name} than the one that was recorded"
                fix = "Find out why before you commit the new one."
                self.findings.append(
                    Finding(finding_ids.HASH_CHANGED, "warning", (one.package,), message, fix)
                )
            if sha256 := file.sha256 or recorded.get(file.name):
                yield file.name, sha256
            else:
                message = f"{self.index} gives no hash for {file.name}, so it is not recorded"
                fix = "Pass --hash-missing to download and hash it."
                self.findings.append(Finding(finding_ids.NO_HASH, "note", (one.package,), message, fix))

    def requires(self, one: Published) -> list[str]:
        """What holds on this platform. A record serves every Python, so their differences become markers."""
        pythons: dict[str, list[str]] = {}
        optional = []
        for python, file in one.wheels.items():
            for needed in self._requirements(file):
                marker, needed.marker = needed.marker, None
                if applies(marker, one.target(python)):
                    pythons.setdefault(str(needed), []).append(python)
                elif "extra" in str(marker):
                    optional.append(f"{needed}; {marker}")
        lines = [
            line
            if set(some) == set(one.wheels)
            else f"{line}; " + " or ".join(f"python_version == '{python}'" for python in some)
            for line, some in pythons.items()
        ]
        return [*lines, *dict.fromkeys(optional)]

    def _requirements(self, file: File) -> Iterator[Requirement]:
        """From the wheel itself, since this index has served one platform's `.metadata` for another."""
        index = self.reader.fetcher.sources.index(self.index)
        lines = index.cache.get("requires-1", file.sha256) if file.sha256 else None
        if lines is None:
            with index.open_wheel(file) as archive:
                lines = parse_metadata(wheel_metadata_text(archive)).requires
            if file.sha256:
                index.cache.put("requires-1", file.sha256, lines)
        for line in lines:
            try:
                yield Requirement(repair_specifiers(line))
            except InvalidRequirement:
                raise OutsideError(
                    f"{file.name} has a dependency that cannot be read: {line}",
                    "Write its record by hand.",
                    id=finding_ids.UNREADABLE_WHEEL,
                ) from None

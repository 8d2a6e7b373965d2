"""`lock --allow-unlisted`: what `matrix add --new` would write for a target, kept in memory."""

from __future__ import annotations

from collections.abc import Iterable

from packaging.version import Version

from lora_env import finding_ids
from lora_env.curate.derive.builds import Published, WheelReader, in_parallel
from lora_env.curate.derive.flavour_index import FlavourIndex
from lora_env.curate.derive.stacks import REFERENCE, StackMaker
from lora_env.curate.write.adding import lacking
from lora_env.errors import OutsideError
from lora_env.findings import Finding, errors_in
from lora_env.matrix.builds import Build
from lora_env.matrix.flavours import Flavour, flavour_in, public
from lora_env.matrix.judge import TORCH, Judge
from lora_env.matrix.load import Matrix
from lora_env.resolve.root_requirements import RootRequirement
from lora_env.target import Target
from lora_env.values import replace


class UnlistedReleases:
    """A matrix that grows by the releases that it lacks."""

    def __init__(self, matrix: Matrix, reader: WheelReader) -> None:
        self.matrix = matrix
        self.findings: list[Finding] = []
        self._listed = matrix
        self._reader = reader

    def extend(self, target: Target, torch: RootRequirement, flavour: Flavour | None) -> None:
        """`torch` is what the user's lines ask of it, and `flavour` the one that their index names."""
        self._read_pypi(target, torch.unlabelled())
        self._work_out_stacks(target)
        flavour = (flavour_in(torch.pin.local) if torch.pin else None) or flavour
        if unserved := self._unserved(target, torch.unlabelled(), flavour):
            for one in [flavour] if flavour else self._flavours(target, unserved):
                name = self._reader.plan.index_of(one)
                index = FlavourIndex(self.matrix, self._reader, one, name)
                torches = index.torches(
                    lambda o: o.platform == target.platform and public(o.version) in unserved
                )
                self.matrix = self.matrix.with_facts(records=[record for record, _ in index.read(torches)])
                self.findings += [finding for finding in index.findings if finding.severity != "note"]
            self._work_out_stacks(target)

    def _read_pypi(self, target: Target, torch: RootRequirement) -> None:
        """The reference platform's builds speak for those of other indexes."""
        wanted = [
            one
            for found in in_parallel(self._lacking, self._reader.plan.readers)
            for one in found
            if one.platform in (target.platform, REFERENCE)
            if one.package != TORCH or torch.admits(one.version)
            if not (old := self._known(one)) or target.python in one.wheels.keys() - set(old.pythons)
        ]
        builds = [replace(build, unlisted=True) for build in in_parallel(self._read, wanted) if build]
        self.matrix = self.matrix.with_facts(builds=builds)

    def _lacking(self, package: str) -> list[Published]:
        return list(lacking(self.matrix, self._reader, package))

    def _known(self, one: Published) -> Build | None:
        """A build that is known and yet lacking has only gained a Python."""
        return self.matrix.builds(one.package).get(one.version, {}).get(one.platform)

    def _read(self, one: Published) -> Build | None:
        """A release that cannot be read stays unknown, and does not stop a lock that has no use for it."""
        if old := self._known(one):
            return replace(old, pythons=tuple(one.wheels), data={**old.data, "pythons": " ".join(one.wheels)})
        try:
            return self._reader.read(one)
        except OutsideError as error:
            if error.findings[0].id != finding_ids.UNREADABLE_WHEEL:
                raise
            self.findings += [replace(finding, severity="warning") for finding in error.findings]
            return None

    def _work_out_stacks(self, target: Target) -> None:
        """The new rows, and the generated ones that a new release widens."""
        maker = StackMaker(self.matrix, self._reader.plan)
        listed = {stack.id: stack for stack in self._listed.stacks(target.platform)}
        has_news = any(
            build.unlisted
            for package in self.matrix.built_packages
            for builds in self.matrix.builds(package).values()
            for build in builds.values()
        )
        stacks = []
        for row in maker.rows.values():
            if row.platform != target.platform or target.backend not in row.backends:
                continue
            old = listed.get(row.id)
            if lack := maker.lack_of(row):
                self.findings += [] if old else [lack]
            elif old is None:
                stacks.append(replace(maker.stack(row), unlisted=True))
            elif has_news and old.is_generated and (new := maker.stack(row)).digest != old.digest:
                stacks.append(new)
        self.matrix = self.matrix.with_facts(stacks=stacks)

    def _unserved(self, target: Target, torch: RootRequirement, flavour: Flavour | None) -> set[Version]:
        """The releases worth asking another index for: those that no stack offers this target."""
        family = self.matrix.catalog.backends[target.backend].family
        if family != target.backend or family == "mps" or (flavour and flavour.family != family):
            return set()
        judge = Judge(self.matrix, target)
        stacks = [stack for stack in judge.stacks if flavour in (None, stack.flavour)]
        newest = max((stack.torch for stack in stacks if not stack.unlisted), default=Version("0"))
        releases = [public(torch.pin)] if torch.pin else [v for v in self.matrix.builds(TORCH) if v > newest]
        served = {s.torch for s in stacks if flavour or not errors_in(judge.about(TORCH, s.build, s.build))}
        return set(filter(torch.admits, releases)) - served

    def _flavours(self, target: Target, releases: Iterable[Version]) -> list[Flavour]:
        """No page lists an index's flavours, so: those of PyPI's builds, and the last that had several."""
        stacks = [s for s in Judge(self._listed, target).stacks if s.index.endswith(f"/{s.flavour}")]
        newest = max((stack.torch for stack in stacks), default=None)
        flavours = [stack.flavour for stack in stacks if stack.torch == newest]
        for release in sorted(releases):
            build = self.matrix.builds(TORCH).get(release, {}).get(REFERENCE)
            if build and build.flavour and build.flavour.family == target.backend:
                flavours.append(build.flavour)
        return list(dict.fromkeys(flavours))

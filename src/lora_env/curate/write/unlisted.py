"""For `lock --allow-unlisted`, this module derives what `matrix add --new` would, but only in memory."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from packaging.version import Version

from lora_env import finding_ids
from lora_env.curate.derive.builds import WheelReader, WheelSet
from lora_env.curate.derive.flavour_index import FlavourIndex
from lora_env.curate.derive.parallel import map_in_parallel
from lora_env.curate.derive.stacks import REFERENCE_PLATFORM, StackMaker, check_architectures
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
    """A copy of a matrix that grows, target by target, by the releases that the matrix does not list."""

    def __init__(self, matrix: Matrix, reader: WheelReader) -> None:
        self.matrix = matrix
        """The matrix with everything that has been added so far."""
        self.findings: list[Finding] = []
        self._original = matrix
        self._reader = reader

    def extend(self, target: Target, torch: RootRequirement, flavour: Flavour | None) -> None:
        """Add the unlisted releases that a lock for the target could use.

        `torch` is the user's requirement on torch, and `flavour` is the flavour of the index that the user's
        list names, if any. Other indexes than PyPI are read only for releases that PyPI cannot provide.
        """
        self._add_pypi_builds(target, torch.unlabelled())
        self._derive_stacks(target)
        flavour = (flavour_in(torch.pin.local) if torch.pin else None) or flavour
        if releases := self._find_unserved_releases(target, torch.unlabelled(), flavour):
            for candidate in [flavour] if flavour else self._guess_flavours(target, releases):
                self._add_records(candidate, target.platform, releases)
            self._derive_stacks(target)

    def _add_pypi_builds(self, target: Target, torch: RootRequirement) -> None:
        """Add the builds that the matrix lacks for the target's platform and Python.

        The reference platform's builds are added too, since they stand in for the builds of other indexes.
        """
        list_missing = partial(self._reader.list_missing_wheels, matrix=self.matrix)
        needed = [
            wheel_set
            for missing in map_in_parallel(list_missing, self._reader.plan.readers)
            for wheel_set in missing
            if wheel_set.platform in (target.platform, REFERENCE_PLATFORM)
            if wheel_set.package != TORCH or torch.admits(wheel_set.version)
            if not (known := wheel_set.build_in(self.matrix))
            or target.python in wheel_set.wheels.keys() - set(known.pythons)
        ]
        builds = [build for build in map_in_parallel(self._read_build, needed) if build]
        self.matrix = self.matrix.with_facts(builds=[replace(build, unlisted=True) for build in builds])

    def _read_build(self, wheel_set: WheelSet) -> Build | None:
        """Return a release's build, or None with a warning if its wheel cannot be understood.

        Such a release stays unknown to the matrix, and so does not stop a lock that has no use for it.
        """
        if known := wheel_set.build_in(self.matrix):  # The release has only gained a Python.
            pythons = tuple(wheel_set.wheels)
            return replace(known, pythons=pythons, data={**known.data, "pythons": " ".join(pythons)})
        try:
            return self._reader.read(wheel_set)
        except OutsideError as error:
            if error.findings[0].id != finding_ids.UNREADABLE_WHEEL:
                raise
            self.findings += [replace(finding, severity="warning") for finding in error.findings]
            return None

    def _add_records(self, flavour: Flavour, platform: str, releases: set[Version]) -> None:
        """Add what a flavour's own index has of these releases of torch, and of their companions."""
        index = FlavourIndex(self.matrix, self._reader, flavour, self._reader.plan.index_of(flavour))
        torches = index.list_torches(
            lambda torch: torch.platform == platform and public(torch.version) in releases
        )
        self.matrix = self.matrix.with_facts(records=[record for record, _ in index.read_records(torches)])
        self.findings += [finding for finding in index.findings if finding.severity != "note"]

    def _derive_stacks(self, target: Target) -> None:
        """Add the target's new rows, and update the generated rows that a new companion release widens."""
        maker = StackMaker(self.matrix, self._reader.plan)
        listed = {stack.id: stack for stack in self._original.stacks(target.platform)}
        has_new_builds = any(
            build.unlisted
            for package in self.matrix.built_packages
            for builds in self.matrix.builds(package).values()
            for build in builds.values()
        )
        stacks = []
        for draft in maker.drafts.values():
            if draft.platform != target.platform or target.backend not in draft.backends:
                continue
            old = listed.get(draft.id)
            if warning := check_architectures(draft):
                if not old:
                    self.findings.append(warning)
            elif old is None:
                stacks.append(replace(maker.make_stack(draft), unlisted=True))
            elif (
                has_new_builds and old.is_generated and (new := maker.make_stack(draft)).digest != old.digest
            ):
                stacks.append(new)
        self.matrix = self.matrix.with_facts(stacks=stacks)

    def _find_unserved_releases(
        self, target: Target, torch: RootRequirement, flavour: Flavour | None
    ) -> set[Version]:
        """Return the releases of torch to look for on other indexes, because no stack offers them here.

        The candidates are the pinned release, or else every release that is newer than the listed stacks.
        """
        family = self.matrix.catalog.backends[target.backend].family
        if family != target.backend or family == "mps" or (flavour and flavour.family != family):
            return set()
        judge = Judge(self.matrix, target)
        stacks = [stack for stack in judge.stacks if flavour in (None, stack.flavour)]
        newest_listed = max((stack.torch for stack in stacks if not stack.unlisted), default=Version("0"))
        if torch.pin:
            releases = [public(torch.pin)]
        else:
            releases = [version for version in self.matrix.builds(TORCH) if version > newest_listed]
        served = {
            stack.torch
            for stack in stacks
            if flavour or not errors_in(judge.about(TORCH, stack.build, stack.build))
        }
        return set(filter(torch.admits, releases)) - served

    def _guess_flavours(self, target: Target, releases: Iterable[Version]) -> list[Flavour]:
        """Return the flavours that are likely to have new releases, since no page of an index lists them.

        They are the flavours of the newest listed release on other indexes, and those of PyPI's own builds.
        """
        listed = Judge(self._original, target).stacks
        stacks = [stack for stack in listed if stack.index.endswith(f"/{stack.flavour}")]
        newest = max((stack.torch for stack in stacks), default=None)
        flavours = [stack.flavour for stack in stacks if stack.torch == newest]
        for release in sorted(releases):
            build = self.matrix.builds(TORCH).get(release, {}).get(REFERENCE_PLATFORM)
            if build and build.flavour and build.flavour.family == target.backend:
                flavours.append(build.flavour)
        return list(dict.fromkeys(flavours))

"""Which releases of a package may be locked for a target, best first, and why the others may not."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env import finding_ids
from lora_env.distributions.metadata import Metadata
from lora_env.findings import Finding
from lora_env.index.releases import Release
from lora_env.lockfile.model import LockedPackage
from lora_env.matrix.flavours import flavour_in, flavour_of_index, labelled, public
from lora_env.matrix.judge import Judge
from lora_env.matrix.stacks import PYPI
from lora_env.platforms import tag_ranks
from lora_env.project.inputs import Inputs
from lora_env.resolve.fetch.fetcher import Fetcher
from lora_env.resolve.root_requirements import RootRequirement, all_of
from lora_env.resolve.solver.release_files import PORTABLE, Candidate, FileChooser, is_kept
from lora_env.resolve.stacks.torch_candidate import TorchCandidate
from lora_env.values import Struct, field


class Finder(Struct, frozen=True, kw_only=True):
    judge: Judge
    fetcher: Fetcher
    inputs: Inputs
    asked: Mapping[str, RootRequirement]
    choice: TorchCandidate | None
    kept: Mapping[str, LockedPackage]
    """The existing lock's pins."""
    shared: Mapping[str, Version]
    """What other targets' locks have."""
    may_compile: bool
    installed: Mapping[str, Metadata] = field(default_factory=dict)
    """For a repair: what is there and may stay. It is offered first, and needs no request."""
    preferred_versions: Mapping[str, Version] = field(default_factory=dict)
    """The version from which a package should move as little as it can."""
    cutoff: str = ""
    """Releases after this moment are for the stack, and for what only they can give it."""
    renews: Callable[[str], bool] = lambda name: False
    """Whether what is known of a package only by its address must be fetched again."""
    _known: dict[str, list[tuple[Version, Release]]] = field(default_factory=dict)

    def source(self, name: str) -> str:
        return self.choice.source(name) if self.choice else PYPI

    def find(self, name: str, specifier: SpecifierSet, *, any_age: bool = False) -> Iterator[Candidate]:
        if name in self.installed:
            version = Version(self.installed[name].version)
            if (specifier & self.asked.get(name, RootRequirement()).specifier).contains(
                version, prereleases=True
            ):
                yield Candidate(name=name, version=version)
        later = []
        for outcome in self.outcomes(name, specifier, any_age=any_age):
            if isinstance(outcome, Candidate):
                if outcome.tier == PORTABLE or is_kept(self.kept, name, outcome.version):
                    yield outcome
                else:
                    later.append(outcome)
        yield from sorted(later, key=lambda candidate: candidate.tier)

    def outcomes(
        self, name: str, specifier: SpecifierSet, *, any_age: bool = False
    ) -> Iterator[Candidate | Finding]:
        """For each release that the specifier admits, its candidate or the reason why it has none."""
        if name in self.asked:
            specifier = all_of((specifier, self.asked[name].specifier))
        files = FileChooser(self.judge, self.fetcher, self.inputs, self.asked, self.kept, self.may_compile)
        any_age |= name in self.judge.matrix.catalog.plugin_hosts and name in self.asked
        for version, release in self._in_order(name, specifier):
            if self.is_late(release) and not (any_age or self.judge.matrix.governs(name)):
                message = f"{name} {version} is of {release.uploaded[:10]}, after {self.cutoff[:10]}"
                yield Finding(
                    finding_ids.TOO_NEW, "error", (name,), message, "Give --exclude-newer a later date."
                )
            else:
                yield self._objection(name, version) or files.choose(name, version, release, specifier)

    def _admitted(self, name: str, specifier: SpecifierSet) -> Iterator[tuple[Version, Release]]:
        """Pre-releases only if they are asked for, are locked already, or are all that there is."""
        is_open, passed_over, has_final = not specifier, [], False
        for version, release in self.releases(name):
            if is_open or specifier.contains(version, True):
                if (
                    not version.is_prerelease
                    or self.inputs.wanted.pre
                    or specifier.prereleases
                    or is_kept(self.kept, name, version)
                ):
                    has_final = True
                    yield version, release
                else:
                    passed_over.append((version, release))
        yield from () if has_final else passed_over

    def _in_order(self, name: str, specifier: SpecifierSet) -> Iterator[tuple[Version, Release]]:
        """Lazily where it can be, since the first is nearly always the one that is taken."""
        admitted: Iterable[tuple[Version, Release]] = self._admitted(name, specifier)
        if self.choice and (cell := self.choice.plugins.get(name)):
            # Where only another package brings it, one without a GPU plugin will do as a last resort.
            admitted = sorted(admitted, key=lambda entry: not cell.versions.contains(entry[0], True))
        if name in self.preferred_versions:
            admitted = list(admitted)
            order = sorted(
                {public(self.preferred_versions[name]), *(public(version) for version, _ in admitted)}
            )
            place = {version: number for number, version in enumerate(order)}
            admitted.sort(
                key=lambda entry: abs(place[public(entry[0])] - place[public(self.preferred_versions[name])])
            )
        if name in self.kept or name in self.shared:
            admitted, shared = iter(admitted), self.shared.get(name)
            seen = []
            for entry in admitted:
                seen.append(entry)
                if is_kept(self.kept, name, entry[0]) if name in self.kept else entry[0] == shared:
                    break
            seen.sort(key=lambda entry: (not is_kept(self.kept, name, entry[0]), entry[0] != shared))
            admitted = itertools.chain(seen, admitted)
        later = []
        for entry in admitted:
            if self.is_late(entry[1]):
                later.append(entry)
            else:
                yield entry
        yield from sorted(later, key=lambda entry: entry[0])

    def is_late(self, release: Release | None) -> bool:
        return bool(self.cutoff and release and release.uploaded > self.cutoff)

    def releases(self, name: str) -> Iterable[tuple[Version, Release]]:
        wanted, own = self.inputs.wanted, self.asked.get(name, RootRequirement()).source
        if self.judge.matrix.governs(name) or self.source(name) != PYPI:
            if name not in self._known:
                self._known.setdefault(name, self._of_the_stack(name))  # Another thread may be first.
            return self._known[name]
        if own and not self.fetcher.sources.is_torch_mirror(own):
            releases = self.fetcher.releases(own, name)
        else:
            sources = [s for s in wanted.sources if not (wanted.no_index and s.startswith("index:"))]
            releases = self.fetcher.offered(sources, name, None if wanted.no_index else PYPI)
        return ((release.version, release) for release in releases)

    def _of_the_stack(self, name: str) -> list[tuple[Version, Release]]:
        """From the matrix's records if one will do, so that no request is needed; else from its index.

        A list's own sources serve only what that index cannot: a nightly, or somebody's own build.
        """
        source, target, wanted = self.source(name), self.judge.target, self.inputs.wanted
        ranks, requested = tag_ranks(target.platform, target.python), self.asked.get(name, RootRequirement())
        if requested.source and not flavour_of_index(requested.source):
            return self._as_built(name, self.fetcher.releases(requested.source, name))
        if (pin := requested.pin) and pin.is_prerelease and wanted.nightly and source != PYPI:
            return self._as_built(name, self.fetcher.releases(wanted.nightly, name))
        is_unusual = wanted.no_index or (pin and pin.local and pin.local != str(flavour_in(pin.local)))
        if is_unusual and (wanted.sources or wanted.no_index):
            return self._as_built(name, self.fetcher.offered(wanted.sources, name, None))
        recorded = self._as_built(name, self.fetcher.recorded(source, name, target.platform))
        if any(
            requested.admits(v) and r.wheels_for(ranks) and not self._objection(name, v) for v, r in recorded
        ):
            return recorded
        found = self._as_built(name, self.fetcher.releases(source, name))
        if wanted.sources and not any(requested.admits(v) and r.wheels_for(ranks) for v, r in found):
            return [*self._as_built(name, self.fetcher.offered(wanted.sources, name, None)), *found]
        return found

    def _as_built(self, name: str, releases: list[Release]) -> list[tuple[Version, Release]]:
        return [(self.as_built(name, release.version, release.source), release) for release in releases]

    def as_built(self, name: str, version: Version, source: str) -> Version:
        if not (self.choice and name in self.judge.matrix.built_packages):
            return version
        if ":" in source:
            return labelled(version, self.judge.flavour(name, version))
        return self.choice.as_built(name, version)

    def _objection(self, name: str, version: Version) -> Finding | None:
        return self.choice.objection(name, version) if self.choice else None

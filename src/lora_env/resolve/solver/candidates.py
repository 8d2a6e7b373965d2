"""Find the releases of a package that may be locked for a target, and say why the others may not."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env import finding_ids
from lora_env.distributions.metadata import Metadata
from lora_env.findings import Finding, errors_in
from lora_env.index.releases import Release
from lora_env.lockfile.model import LockedPackage
from lora_env.matrix.flavours import flavour_in, flavour_of_index, labelled, public
from lora_env.matrix.judge import Judge
from lora_env.matrix.stacks import PYPI
from lora_env.platforms import tag_ranks
from lora_env.project.inputs import Inputs
from lora_env.resolve.extensions.releases import ExtensionReleases
from lora_env.resolve.fetch.fetcher import Fetcher
from lora_env.resolve.root_requirements import RootRequirement, all_of, pin_of
from lora_env.resolve.solver.release_files import COMPILED, PORTABLE, Candidate, FileChooser, is_kept
from lora_env.resolve.stacks.extension_fit import ExtensionFit
from lora_env.resolve.stacks.torch_candidate import TorchCandidate
from lora_env.values import Struct, field

_RELEASES_FOR_OLD_GLIBC = 5


class Finder(Struct, frozen=True, kw_only=True):
    """Lists the candidates for each package, best first, for one target and one build of torch."""

    judge: Judge
    fetcher: Fetcher
    inputs: Inputs
    asked: Mapping[str, RootRequirement]
    choice: TorchCandidate | None
    """The build of torch to resolve around. None allows any torch from PyPI."""
    kept: Mapping[str, LockedPackage]
    """The existing lock's packages, whose versions are tried first."""
    shared: Mapping[str, Version]
    """The versions that other targets' locks have, which are tried next."""
    may_compile: bool
    installed: Mapping[str, Metadata] = field(default_factory=dict)
    """In a repair, the installed packages that may stay. They come before all, and need no request."""
    preferred_versions: Mapping[str, Version] = field(default_factory=dict)
    """For some packages, the version to stay as close to as possible."""
    cutoff: str = ""
    """The time that `--exclude-newer` sets. Only the stack and its dependencies may be newer."""
    renews: Callable[[str], bool] = lambda name: False
    """Tells whether a package is being upgraded, so that a file cached by its URL is fetched again."""
    _stack_release_cache: dict[str, list[tuple[Version, Release]]] = field(default_factory=dict)

    def source(self, name: str) -> str:
        return self.choice.source(name) if self.choice else PYPI

    def find(self, name: str, specifier: SpecifierSet, *, any_age: bool = False) -> Iterator[Candidate]:
        """Yield a package's candidates, best first.

        Those that need a compiler come last. One that needs a new glibc waits only for the next few releases,
        since a much older release does more harm than the need for a recent Linux.
        """
        if name in self.installed:
            version = Version(self.installed[name].version)
            if (specifier & self.asked.get(name, RootRequirement()).specifier).contains(
                version, prereleases=True
            ):
                yield Candidate(name=name, version=version)
        waiting: dict[int, Candidate] = {}
        compiled = []
        for place, outcome in enumerate(self.outcomes(name, specifier, any_age=any_age)):
            if overdue := waiting.pop(place - _RELEASES_FOR_OLD_GLIBC, None):
                yield overdue
            if not isinstance(outcome, Candidate):
                continue
            if outcome.tier == PORTABLE or is_kept(self.kept, name, outcome.version):
                yield outcome
            elif outcome.tier == COMPILED:
                compiled.append(outcome)
            else:
                waiting[place] = outcome
        yield from (*waiting.values(), *compiled)

    def outcomes(
        self, name: str, specifier: SpecifierSet, *, any_age: bool = False
    ) -> Iterator[Candidate | Finding]:
        """Yield, for each release that the specifier admits, its candidate or the reason why it has none."""
        if name in self.asked:
            specifier = all_of((specifier, self.asked[name].specifier))
        files = FileChooser(self.judge, self.fetcher, self.inputs, self.asked, self.kept, self.may_compile)
        any_age |= name in self.judge.matrix.catalog.plugin_hosts and name in self.asked
        for version, release in self._in_order(name, specifier):
            if self.is_late(release) and not (any_age or self.judge.matrix.governs(name)):
                message = (
                    f"{name} {version} was released on {release.uploaded[:10]}, after {self.cutoff[:10]}"
                )
                yield Finding(
                    finding_ids.TOO_NEW, "error", (name,), message, "Give --exclude-newer a later date."
                )
            else:
                yield self._objection(name, version) or files.choose(name, version, release, specifier)

    def _admitted(self, name: str, specifier: SpecifierSet) -> Iterator[tuple[Version, Release]]:
        """Yield the releases that the specifier admits, newest first.

        Pre-releases count with `--pre`, an exact pin or an existing lock. Otherwise they come after every
        final release, and only if a bound names a pre-release or all the final ones were yanked.
        """
        is_open, passed_over, finals = not specifier, [], []
        is_pinned = pin_of(specifier) is not None
        for version, release in self.releases(name):
            if is_open or specifier.contains(version, True):
                if (
                    not version.is_prerelease
                    or self.inputs.wanted.pre
                    or is_pinned
                    or is_kept(self.kept, name, version)
                ):
                    finals.append(release)
                    yield version, release
                else:
                    passed_over.append((version, release))
        files = (file for release in finals for file in (*release.wheels, *release.sdists))
        if passed_over and (specifier.prereleases or all(file.yanked is not None for file in files)):
            yield from passed_over

    def _in_order(self, name: str, specifier: SpecifierSet) -> Iterator[tuple[Version, Release]]:
        """Yield the admitted releases in the order in which to try them.

        This is lazy where it can be, since the first release is nearly always the one that is taken.
        """
        admitted: Iterable[tuple[Version, Release]] = self._admitted(name, specifier)
        if self.choice and (cell := self.choice.plugins.get(name)):
            # Versions that have a GPU plugin come first. The others are a last resort.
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
        """Return whether a release was uploaded after the time that `--exclude-newer` sets."""
        return bool(self.cutoff and release and release.uploaded > self.cutoff)

    def releases(self, name: str) -> Iterable[tuple[Version, Release]]:
        """Return all the releases of a package from its source, each with its labelled version."""
        wanted, own = self.inputs.wanted, self.asked.get(name, RootRequirement()).source
        if self.judge.matrix.governs(name) or self.source(name) != PYPI:
            if name not in self._stack_release_cache:
                self._stack_release_cache.setdefault(
                    name, self._stack_releases(name)
                )  # Another thread may be first.
            return self._stack_release_cache[name]
        if own and not self.fetcher.sources.is_torch_mirror(own):
            releases = self.fetcher.releases(own, name)
        else:
            sources = [s for s in wanted.sources if not (wanted.no_index and s.startswith("index:"))]
            releases = self.fetcher.offered(sources, name, None if wanted.no_index else PYPI)
        offered = ((release.version, release) for release in releases)
        if own or wanted.no_index or not (fit := self.extension_fit(name)):
            return offered
        if name not in self._stack_release_cache:
            requested = self.asked.get(name, RootRequirement())
            more = ExtensionReleases(fit, self.fetcher, requested, self.kept.get(name))
            self._stack_release_cache.setdefault(name, more.added_to(offered))
        return self._stack_release_cache[name]

    def extension_fit(self, name: str) -> ExtensionFit | None:
        """Return how a package fits the chosen torch, or None unless its file tells its builds apart."""
        extension = self.judge.matrix.extension(name)
        if not (extension and extension.has_builds):
            return None
        return ExtensionFit(
            self.judge, extension, self.choice.torch if self.choice else None, self.inputs.wanted.trust
        )

    def _stack_releases(self, name: str) -> list[tuple[Version, Release]]:
        """Return the releases of a package that belongs to the stack.

        The matrix's records are used if one of them fits, which saves a request to the stack's index. The
        list's own sources serve only what that index cannot, such as a nightly or somebody's own build.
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
        """Return the version with the label, such as `+cu121`, of the build that `source` has."""
        if not (self.choice and name in self.judge.matrix.built_packages):
            return version
        if ":" in source:
            return labelled(version, self.judge.flavour(name, version))
        return self.choice.as_built(name, version)

    def _objection(self, name: str, version: Version) -> Finding | None:
        if self.choice:
            return self.choice.objection(name, version)
        # What rules an extension out on the target does so beside any torch.
        fit = self.extension_fit(name)
        return next(iter(errors_in(fit.findings(version))), None) if fit else None

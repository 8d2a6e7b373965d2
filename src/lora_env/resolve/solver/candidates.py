"""Which releases of a package may be locked for a target, best first, and why the others may not."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env import finding_ids
from lora_env.distributions.metadata import Metadata, allows_python
from lora_env.finding_ids import FindingId
from lora_env.findings import Finding
from lora_env.index.pages import File
from lora_env.index.releases import Release
from lora_env.lockfile.model import LockedPackage
from lora_env.matrix.flavours import flavour_in, flavour_of_index, labelled, public
from lora_env.matrix.judge import Judge
from lora_env.matrix.stacks import PYPI
from lora_env.platforms import newer_glibc_ranks, tag_ranks
from lora_env.project.inputs import Inputs
from lora_env.resolve.fetch.direct import Direct
from lora_env.resolve.fetch.fetcher import Fetcher
from lora_env.resolve.root_requirements import RootRequirement, all_of, pin_of
from lora_env.resolve.stacks.torch_candidate import TorchCandidate
from lora_env.values import Struct, field

PORTABLE, NEWER_GLIBC, COMPILED = range(3)
"""How much a file asks of the machine. An older release that asks less is preferred."""


class Candidate(Struct, frozen=True, kw_only=True, cache_hash=True):
    name: str
    version: Version | None
    """With the label of its build. None stands for leaving the package out."""
    extra: str = ""
    source: str = PYPI
    file: File | None = None
    release: Release | None = None
    tier: int = PORTABLE
    direct: Direct | None = None


def _no(fault: FindingId, name: str, message: str, fix: str) -> Finding:
    return Finding(fault, "error", (name,), message, fix)


def gpu_source_refusal(name: str, version: Version, how: str) -> Finding:
    message = f"{name} {version} has no wheel here, and building it would compile a GPU extension{how}"
    return _no(
        finding_ids.SOURCE_BUILD,
        name,
        message,
        f"Use a version with a wheel, or pass --allow-source-build {name}.",
    )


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
                if outcome.tier == PORTABLE or self._is_kept(name, outcome.version):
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
        any_age |= name in self.judge.matrix.catalog.plugin_hosts and name in self.asked
        for version, release in self._in_order(name, specifier):
            if self.is_late(release) and not (any_age or self.judge.matrix.governs(name)):
                message = f"{name} {version} is of {release.uploaded[:10]}, after {self.cutoff[:10]}"
                yield _no(finding_ids.TOO_NEW, name, message, "Give --exclude-newer a later date.")
            else:
                yield self._objection(name, version) or self._candidate(name, version, release, specifier)

    def _admitted(self, name: str, specifier: SpecifierSet) -> Iterator[tuple[Version, Release]]:
        """Pre-releases only if they are asked for, are locked already, or are all that there is."""
        is_open, passed_over, has_final = not specifier, [], False
        for version, release in self.releases(name):
            if is_open or specifier.contains(version, True):
                if (
                    not version.is_prerelease
                    or self.inputs.wanted.pre
                    or specifier.prereleases
                    or self._is_kept(name, version)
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
                if self._is_kept(name, entry[0]) if name in self.kept else entry[0] == shared:
                    break
            seen.sort(key=lambda entry: (not self._is_kept(name, entry[0]), entry[0] != shared))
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
        ranks, ask = tag_ranks(target.platform, target.python), self.asked.get(name, RootRequirement())
        if ask.source and not flavour_of_index(ask.source):
            return self._as_built(name, self.fetcher.releases(ask.source, name))
        if (pin := ask.pin) and pin.is_prerelease and wanted.nightly and source != PYPI:
            return self._as_built(name, self.fetcher.releases(wanted.nightly, name))
        is_unusual = wanted.no_index or (pin and pin.local and pin.local != str(flavour_in(pin.local)))
        if is_unusual and (wanted.sources or wanted.no_index):
            return self._as_built(name, self.fetcher.offered(wanted.sources, name, None))
        recorded = self._as_built(name, self.fetcher.recorded(source, name, target.platform))
        if any(ask.admits(v) and r.wheels_for(ranks) and not self._objection(name, v) for v, r in recorded):
            return recorded
        found = self._as_built(name, self.fetcher.releases(source, name))
        if wanted.sources and not any(ask.admits(v) and r.wheels_for(ranks) for v, r in found):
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

    def _is_kept(self, name: str, version: Version | None) -> bool:
        return (
            version is not None and name in self.kept and public(self.kept[name].version) == public(version)
        )

    def _objection(self, name: str, version: Version) -> Finding | None:
        return self.choice.objection(name, version) if self.choice else None

    def _candidate(
        self, name: str, version: Version, release: Release, specifier: SpecifierSet
    ) -> Candidate | Finding:
        target, wanted = self.judge.target, self.inputs.wanted
        sdist_only = name in wanted.no_binary or (
            ":all:" in wanted.no_binary and name not in wanted.only_binary
        )
        wheel_only = self.inputs.no_build or (not sdist_only and bool({name, ":all:"} & wanted.only_binary))

        def groups() -> Iterator[tuple[int, Sequence[File]]]:
            if not sdist_only:
                yield PORTABLE, release.wheels_for(tag_ranks(target.platform, target.python))
                yield NEWER_GLIBC, release.wheels_for(newer_glibc_ranks(target.platform, target.python))
            if not wheel_only:
                yield COMPILED, release.sdists

        refusal = None
        kept = [file.sha256 for file in self.kept[name].files] if name in self.kept else []
        for tier, files in groups():
            for file in sorted(files, key=lambda file: file.sha256 not in kept) if kept else files:
                if problem := self._unusable(name, version, file, specifier):
                    refusal = refusal or problem
                elif tier != COMPILED:
                    return Candidate(
                        name=name,
                        version=version,
                        source=release.source,
                        file=file,
                        release=release,
                        tier=tier,
                    )
                else:
                    return self._from_source(name, version, release, file, asked_for=sdist_only)
        return refusal or self._no_wheel(name, version, release)

    def _unusable(self, name: str, version: Version, file: File, specifier: SpecifierSet) -> Finding | None:
        if not allows_python(file.requires_python, self.judge.target.python):
            message = f"{name} {version} needs Python {file.requires_python}, not {self.judge.target.python}"
            return _no(finding_ids.PYTHON_UNSUPPORTED, name, message, "Pass --python, or loosen the bound.")
        if file.yanked is not None and not (pin_of(specifier) or self._is_kept(name, version)):
            return _no(
                finding_ids.YANKED,
                name,
                f"{name} {version} was yanked",
                "Use another version, or pin it with ==.",
            )
        hashes = {digest for line in self.asked.get(name, RootRequirement()).lines for digest in line.hashes}
        if hashes and file.sha256 and file.sha256 not in hashes:
            message = f"{file.name} has none of the hashes that the list gives"
            return _no(finding_ids.HASH_MISMATCH, name, message, "Check the list's --hash options.")
        return None

    def _from_source(
        self, name: str, version: Version, release: Release, file: File, *, asked_for: bool
    ) -> Candidate | Finding:
        if (
            self.judge.matrix.catalog.package(name).source_build == "never"
            and name not in self.inputs.allow_source_build
        ):
            return (
                self._no_wheel(name, version, release)
                if self._other_python(release)
                else gpu_source_refusal(name, version, "")
            )
        with_wheels = (
            other for other in (release, *self.fetcher.releases(release.source, name)) if other.wheels
        )
        nearest = next(with_wheels, release)
        compiled = not asked_for and nearest.is_native
        if compiled and not self.may_compile and name not in self.inputs.allow_source_build:
            if self._other_python(release):
                return self._no_wheel(name, version, release)
            # Its oldest releases, from before wheels, are no way out of a bound that this Python cannot meet.
            if any(
                other.version > release.version and self._other_python(other)
                for other in (nearest, *with_wheels)
            ):
                return _no(
                    finding_ids.PYTHON_UNSUPPORTED,
                    name,
                    f"{name} {version} has no wheel",
                    "Use a later version.",
                )
        return Candidate(
            name=name,
            version=version,
            source=release.source,
            file=file,
            release=release,
            tier=COMPILED if compiled else PORTABLE,
        )

    def _other_python(self, release: Release) -> list[str]:
        pythons = sorted({python for stack in self.judge.stacks for python in stack.pythons}, key=Version)
        return [
            python for python in pythons if release.wheels_for(tag_ranks(self.judge.target.platform, python))
        ]

    def _no_wheel(self, name: str, version: Version, release: Release) -> Finding:
        target = self.judge.target
        if (pythons := self._other_python(release)) and target.python not in pythons:
            message = f"{name} {version} has no wheel for Python {target.python}"
            return _no(
                finding_ids.PYTHON_UNSUPPORTED,
                name,
                message,
                f"It has wheels for {', '.join(pythons)}: pass --python.",
            )
        if self.inputs.no_build and release.sdists:
            message = (
                f"{name} {version} has no wheel for {target.platform}, and --no-build forbids building it"
            )
            return _no(finding_ids.SOURCE_BUILD, name, message, "Use another version, or drop --no-build.")
        message = f"{name} {version} has no usable file for {target.platform}"
        return _no(
            finding_ids.NO_WHEEL,
            name,
            message,
            "Use another version, or give the line a marker such as sys_platform == 'linux'.",
        )

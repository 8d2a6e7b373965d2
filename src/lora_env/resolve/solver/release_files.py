"""Choose the file of a release to lock for a target, or say why the release has no usable file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env import finding_ids
from lora_env.distributions.metadata import allows_python
from lora_env.finding_ids import FindingId
from lora_env.findings import Finding
from lora_env.index.pages import File
from lora_env.index.releases import Release
from lora_env.lockfile.model import LockedPackage
from lora_env.matrix.flavours import public
from lora_env.matrix.judge import Judge
from lora_env.matrix.stacks import PYPI
from lora_env.platforms import newer_glibc_ranks, tag_ranks
from lora_env.project.inputs import Inputs
from lora_env.resolve.fetch.direct import DirectPackage
from lora_env.resolve.fetch.fetcher import Fetcher
from lora_env.resolve.root_requirements import RootRequirement, pin_of
from lora_env.values import Struct, replace

PORTABLE, NEWER_GLIBC, COMPILED = range(3)
"""These tiers say how much a file demands of the machine. A lower tier beats a newer release."""


class Candidate(Struct, frozen=True, kw_only=True, cache_hash=True):
    """One version of a package that the resolver may pin, with the file that would be installed."""

    name: str
    version: Version | None
    """The version with the label of its build. None stands for leaving the package out."""
    extra: str = ""
    source: str = PYPI
    file: File | None = None
    release: Release | None = None
    tier: int = PORTABLE
    direct: DirectPackage | None = None

    @property
    def is_recorded(self) -> bool:
        """Whether this is a wheel whose address comes from the matrix, and from no line of the user's."""
        return self.source.startswith("url:") and not self.direct


def _candidate(name: str, version: Version, release: Release, file: File, tier: int) -> Candidate:
    return Candidate(name=name, version=version, source=release.source, file=file, release=release, tier=tier)


def _error(finding_id: FindingId, name: str, message: str, fix: str) -> Finding:
    return Finding(finding_id, "error", (name,), message, fix)


def gpu_source_refusal(name: str, version: Version, how: str) -> Finding:
    """Return the error for a release that would have to compile GPU code. `how` quotes the sign of it."""
    message = f"{name} {version} has no wheel here, and building it would compile a GPU extension{how}"
    return _error(
        finding_ids.SOURCE_BUILD,
        name,
        message,
        f"Use a version with a wheel, or pass --allow-source-build {name}.",
    )


class FileChooser(Struct, frozen=True):
    """Picks a wheel or an sdist from a release, heeding the target and the list's options."""

    judge: Judge
    fetcher: Fetcher
    inputs: Inputs
    asked: Mapping[str, RootRequirement]
    kept: Mapping[str, LockedPackage]
    may_compile: bool

    def choose(
        self, name: str, version: Version, release: Release, specifier: SpecifierSet
    ) -> Candidate | Finding:
        """Return the candidate for a release's best usable file, or the reason why it has none."""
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
                    return _candidate(name, version, release, file, tier)
                else:
                    return self._from_source(name, version, release, file, asked_for=sdist_only)
        return refusal or self._no_wheel(name, version, release)

    def _unusable(self, name: str, version: Version, file: File, specifier: SpecifierSet) -> Finding | None:
        """Return the reason why a file cannot be used: its Python, a yank, or its hash. Else return None."""
        if not allows_python(file.requires_python, self.judge.target.python):
            message = f"{name} {version} needs Python {file.requires_python}, not {self.judge.target.python}"
            return _error(
                finding_ids.PYTHON_UNSUPPORTED, name, message, "Pass --python, or loosen the bound."
            )
        if file.yanked is not None and not (pin_of(specifier) or is_kept(self.kept, name, version)):
            return _error(
                finding_ids.YANKED,
                name,
                f"{name} {version} was yanked",
                "Use another version, or pin it with ==.",
            )
        hashes = {digest for line in self.asked.get(name, RootRequirement()).lines for digest in line.hashes}
        if hashes and file.sha256 and file.sha256 not in hashes:
            message = f"{file.name} has none of the hashes that the list gives"
            return _error(finding_ids.HASH_MISMATCH, name, message, "Check the list's --hash options.")
        return None

    def _from_source(
        self, name: str, version: Version, release: Release, file: File, *, asked_for: bool
    ) -> Candidate | Finding:
        """Return the candidate for an sdist, or the reason why it should not be built."""
        if (
            self.judge.matrix.catalog.package(name).source_build == "never"
            and name not in self.inputs.allow_source_build
        ):
            return (
                self._no_wheel(name, version, release)
                if self._pythons_with_wheels(release)
                else gpu_source_refusal(name, version, "")
            )
        with_wheels = (
            other for other in (release, *self.fetcher.releases(release.source, name)) if other.wheels
        )
        nearest = next(with_wheels, release)
        compiled = not asked_for and nearest.is_native
        if compiled and name not in self.inputs.allow_source_build and self._predates_python(release):
            finding = self._no_wheel(name, version, release)
            return replace(
                finding, fix=f"{finding.fix} Or try compiling it, with --allow-source-build {name}."
            )
        if compiled and not self.may_compile and name not in self.inputs.allow_source_build:
            if self._pythons_with_wheels(release):
                return self._no_wheel(name, version, release)
            # If later releases have wheels for other Pythons, advise those rather than compile an old sdist.
            if any(
                other.version > release.version and self._pythons_with_wheels(other)
                for other in (nearest, *with_wheels)
            ):
                return _error(
                    finding_ids.PYTHON_UNSUPPORTED,
                    name,
                    f"{name} {version} has no wheel",
                    "Use a later version.",
                )
        return _candidate(name, version, release, file, COMPILED if compiled else PORTABLE)

    def _predates_python(self, release: Release) -> bool:
        """Return whether a release has wheels only for older Pythons. Such code seldom compiles on ours."""
        pythons = self._pythons_with_wheels(release)
        return bool(pythons) and max(map(Version, pythons)) < Version(self.judge.target.python)

    def _pythons_with_wheels(self, release: Release) -> list[str]:
        """Return the Python versions of the stacks for which this release has a wheel on the platform."""
        pythons = sorted({python for stack in self.judge.stacks for python in stack.pythons}, key=Version)
        return [
            python for python in pythons if release.wheels_for(tag_ranks(self.judge.target.platform, python))
        ]

    def _no_wheel(self, name: str, version: Version, release: Release) -> Finding:
        """Return the error for a release without a usable wheel, with the fix that suits the cause."""
        target = self.judge.target
        if (pythons := self._pythons_with_wheels(release)) and target.python not in pythons:
            message = f"{name} {version} has no wheel for Python {target.python}"
            return _error(
                finding_ids.PYTHON_UNSUPPORTED,
                name,
                message,
                f"It has wheels for {', '.join(pythons)}: pass --python.",
            )
        if self.inputs.no_build and release.sdists:
            message = (
                f"{name} {version} has no wheel for {target.platform}, and --no-build forbids building it"
            )
            return _error(finding_ids.SOURCE_BUILD, name, message, "Use another version, or drop --no-build.")
        message = f"{name} {version} has no usable file for {target.platform}"
        return _error(
            finding_ids.NO_WHEEL,
            name,
            message,
            "Use another version, or give the line a marker such as sys_platform == 'linux'.",
        )


def is_kept(kept: Mapping[str, LockedPackage], name: str, version: Version | None) -> bool:
    """Return whether the existing lock has this release of the package, in any build."""
    return version is not None and name in kept and public(kept[name].version) == public(version)

"""The step behind `why` that finds what keeps a locked package from being newer."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env.errors import LoraEnvError, OutsideError
from lora_env.findings import Finding
from lora_env.lockfile.graph import dependents
from lora_env.lockfile.model import Lock, LockedPackage
from lora_env.matrix.flavours import public
from lora_env.matrix.judge import TORCH, Judge
from lora_env.project.inputs import Inputs
from lora_env.project.lines import Line
from lora_env.resolve.fetch.fetcher import Fetcher
from lora_env.resolve.limits import Limit, Limits
from lora_env.resolve.locked_metadata import LockedMetadata
from lora_env.resolve.root_requirements import RootRequirement, merge
from lora_env.resolve.solver.candidates import Finder
from lora_env.resolve.solver.release_files import COMPILED, Candidate
from lora_env.values import Struct, field

_MOST_RELEASES_READ = 12


class WhyOutcome(Struct, kw_only=True):
    """Why a package is in a lock, and why in that version."""

    path: Path
    lock: Lock
    package: LockedPackage
    asked_by: list[str] = field(default_factory=list)
    """The reasons for it other than packages, such as the lines that name it, in words."""
    chains: list[list[str]] = field(default_factory=list)
    """For each package that needs it, the shortest chain from that package to one that was asked for."""
    limits: list[Limit] = field(default_factory=list)
    newest: Version | None = None
    """The newest release, or None if the index was not or could not be asked."""
    not_ruled_out: Version | None = None
    """The newest of the newer releases against which nothing was found."""
    unknown: list[str] = field(default_factory=list)
    """What could not be looked at, and might hold a further limit."""
    findings: list[Finding] = field(default_factory=list)


class Ceiling:
    """Fills in what keeps a package from being newer, from the index and from the limits that are known."""

    def __init__(
        self,
        outcome: WhyOutcome,
        judge: Judge,
        inputs: Inputs,
        lines: list[Line],
        metadata: LockedMetadata,
        fetcher: Fetcher,
    ) -> None:
        self._outcome = outcome
        self._metadata = metadata
        self._name = outcome.package.name
        self._limits = Limits(judge, outcome.lock, lines, self._name)
        self._asked = merge(lines).get(self._name, RootRequirement())
        source = outcome.package.source
        from_source = [Line(text="", origin="", source=source)] if ":" in source else []
        self._finder = Finder(
            judge=judge,
            fetcher=fetcher,
            inputs=inputs,
            asked={self._name: RootRequirement(lines=from_source)},
            choice=None,
            kept={},
            shared={},
            may_compile=False,
            cutoff="" if inputs.exclude_newer == "auto" else inputs.exclude_newer,
        )
        if inputs.exclude_newer == "auto":
            outcome.unknown.append("the date that `--exclude-newer auto` stands for")

    def examine(self) -> None:
        outcome, package = self._outcome, self._outcome.package
        if not package.files or package.source.startswith("url:"):
            where = package.repository or package.path or package.source.partition(":")[2]
            commit = f" at commit {package.commit[:12]}" if package.commit else ""
            origin = next((line.origin for line in self._asked.lines if line.is_direct), "the list")
            outcome.limits.append(Limit("pin", origin, f"{origin} takes it from {where}{commit}"))
            return
        newer = self._newer_releases()
        if newer == []:
            outcome.unknown.clear()
        bounds = [*self._limits.bounds(), *self._requirements()]
        # Where nothing newer exists yet, an upper bound still says what will hold the package back.
        outcome.limits += dict.fromkeys(bound for bound in bounds if bound.is_upper(newer or None))
        allowed = [version for version in newer or () if not any(b.rules_out(version) for b in bounds)]
        own = []
        for version in allowed[:_MOST_RELEASES_READ]:
            if not (limit := self._against(version)):
                outcome.not_ruled_out = version
                break
            own.append(limit)
        else:
            if rest := allowed[_MOST_RELEASES_READ:]:
                outcome.unknown.append(f"the releases from {rest[-1]} to {rest[0]}")
        # The newest release and the oldest that is ruled out stand for those between them.
        outcome.limits += dict.fromkeys([*own[:1], *own[-1:]])

    def _newer_releases(self) -> list[Version] | None:
        """Return the releases after the locked one, newest first, or None if the index does not answer."""
        outcome, locked = self._outcome, public(self._outcome.package.version)
        try:
            releases = list(self._finder.releases(self._name))
        except OutsideError as error:
            outcome.unknown.append(f"which newer releases there are ({error})")
            return None
        newer = {
            public(version)
            for version, release in releases
            if public(version) > locked
            and (self._finder.inputs.wanted.pre or not version.is_prerelease)
            and any(file.yanked is None for file in (*release.wheels, *release.sdists))
        }
        if releases:
            outcome.newest = max(newer, default=locked)
            return sorted(newer, reverse=True)
        outcome.unknown.append("which newer releases there are (the index lists none at all)")
        return None

    def _requirements(self) -> Iterator[Limit]:
        """Yield the bounds in the metadata of the packages that need this one."""
        lock, name = self._outcome.lock, self._name
        for parent in () if self._limits.is_overridden else dependents(lock, name):
            if name == TORCH and self._finder.judge.matrix.catalog.package(parent).column:
                continue  # It moves together with torch.
            title = f"{parent} {lock.builds[parent]}"
            if (needs := self._metadata.needs(parent, name)) is None:
                self._outcome.unknown.append(f"what {title} requires")
            for needed in needs or ():
                yield Limit(
                    "requirement", parent, f"{title} needs {name}{needed.specifier}", needed.specifier
                )

    def _against(self, version: Version) -> Limit | None:
        """Return what the matrix, its files or its needs have against a release within all bounds."""
        name, builds = self._name, self._outcome.lock.builds
        if name == TORCH:
            return self._limits.of_torch(version)
        if limit := self._limits.of_release(version):
            return limit
        title = f"{name} {version}"
        try:
            found = next(self._finder.outcomes(name, SpecifierSet(f"=={version}")))
            if not isinstance(found, Candidate):
                return Limit("release", title, found.message)
            if found.tier == COMPILED:
                return Limit("release", title, f"{title} has no wheel for this target")
            if not (found.file and found.file.name.endswith(".whl")):
                return None
            requires = self._finder.fetcher.metadata(found.source, found.file).requires
        except LoraEnvError:
            self._outcome.unknown.append(f"what {title} requires")
            return None
        for needed in self._metadata.dependencies(requires, self._asked.extras):
            if needed.name in builds and not needed.specifier.contains(builds[needed.name], True):
                text = (
                    f"{title} needs {needed.name}{needed.specifier}, and the lock has {builds[needed.name]}"
                )
                return Limit("requirement", title, text)
        return None

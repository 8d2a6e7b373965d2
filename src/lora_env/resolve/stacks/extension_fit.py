"""Work out which builds of an extension go with one build of torch, without using the network."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import lru_cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env.findings import Finding, errors_in
from lora_env.matrix.extensions import SKIPS, Extension, RecordedWheel
from lora_env.matrix.flavours import labelled, public, version_of
from lora_env.matrix.judge import TORCH, Judge
from lora_env.matrix.labels import read_label
from lora_env.platforms import newer_glibc_ranks, tag_ranks
from lora_env.resolve.root_requirements import RootRequirement
from lora_env.values import Struct


@lru_cache(256)
def installable_wheels(extension: Extension, platform: str, python: str) -> tuple[RecordedWheel, ...]:
    """Return the recorded wheels, of any builder, whose tags suit a platform and a Python."""
    both = tag_ranks(platform, python), newer_glibc_ranks(platform, python)
    return tuple(w for w in extension.wheels if any(ranks.of(w.name) is not None for ranks in both))


@lru_cache(256)
def _versions_at_bounds(extension: Extension, specifier: SpecifierSet) -> tuple[Version, ...]:
    """Return the versions at and just above each bound, newest first. No verdict changes between them."""
    clauses = [*specifier, *(clause for row in extension.releases for clause in row.versions)]
    bounds = {Version(c.version.removesuffix(".*")).base_version for c in clauses if c.operator != "==="}
    versions = {version_of(bound + after) for bound in ("0", *bounds) for after in ("", ".0.0.1")}
    return tuple(sorted(versions, reverse=True))


class ExtensionFit(Struct, frozen=True):
    """One extension beside one build of torch, for a user who trusts these builders."""

    judge: Judge
    extension: Extension
    torch: Version | None
    """None stands for a torch that is still open, so that only the target is heeded."""
    trust: Collection[str] = ()

    def findings(self, version: Version) -> list[Finding]:
        return self.judge.about(self.extension.name, version, self.torch)

    def trusted_wheels(self) -> list[RecordedWheel]:
        """Return the recorded wheels that install on the target and may be used, whatever their torch."""
        wheels = installable_wheels(self.extension, self.judge.target.platform, self.judge.target.python)
        return [wheel for wheel in wheels if self.extension.is_trusted(wheel.builder, self.trust)]

    def wheels(self, requested: RootRequirement) -> list[RecordedWheel]:
        """Return the trusted wheels that meet a requirement and work beside this torch, best first."""
        fitting = (
            wheel
            for wheel in self.trusted_wheels()
            if requested.admits(wheel.build) and not errors_in(self.findings(wheel.build))
        )
        return sorted(fitting, key=self.rank, reverse=True)

    def rank(self, wheel: RecordedWheel) -> tuple[object, ...]:
        """Return a sort key by which the best wheel is the greatest."""
        label, torch = read_label(wheel.build.local), self.torch
        return (
            not self.findings(wheel.build),
            public(wheel.build),
            self.extension.is_trusted(wheel.builder, ()),
            bool(wheel.sha256),
            bool(torch and label.flavour == self.judge.flavour(TORCH, torch)),
            bool(torch and f"torch{torch.base_version}" in (wheel.build.local or "")),
            bool(label.cxx11_abi),
            wheel.build,
            wheel.url,
        )

    def index(self, requested: RootRequirement) -> str:
        """Return the index, such as `pytorch/cu128`, that should have a build for this torch, or ""."""
        flavour = self.judge.flavour(TORCH, self.torch) if self.torch else None
        if flavour is None or flavour.family == "mps":
            return ""
        pin, platform = requested.pin, self.judge.target.platform
        if pin and pin.local:
            names = [row.facts.index for row in self.extension.releases if pin.local == flavour.name]
        else:
            builds = (labelled(version, flavour) for version in self.samples(requested))
            fitting = (build for build in builds if not errors_in(self.findings(build)))
            names = [self.extension.binding(build, platform).index for build in fitting]
        return next((f"{name}/{flavour}" for name in names if name), "")

    def builds_of(self, pin: Version) -> Iterator[Version]:
        """Yield the builds that a pin without a label may get, besides PyPI's."""
        if not pin.local:
            yield from (wheel.build for wheel in self.extension.wheels if public(wheel.build) == pin)
            if self.torch and self.index(RootRequirement(SpecifierSet(f"=={pin}"))):
                yield labelled(pin, self.judge.flavour(TORCH, self.torch))

    def suits(self, requested: RootRequirement) -> bool:
        """Return False if another torch would serve the extension better, as far as the matrix knows.

        That is so if every known build is faulted beside this torch, or if only other stacks have a wheel.
        """
        extension, judge = self.extension, self.judge
        if extension.on_mismatch == SKIPS or requested.source:
            return True
        if any(line.is_direct for line in requested.lines):
            return not (requested.pin and self.findings(requested.pin))
        wheels = [wheel for wheel in self.trusted_wheels() if requested.admits(wheel.build)]
        if any(not self.findings(wheel.build) for wheel in wheels):
            return True
        bindings = (
            (version, extension.binding(version, judge.target.platform, requested.extras))
            for version in self.samples(requested)
        )
        bound = [version for version, binding in bindings if binding.torches or binding.flavour]
        if not bound:
            return not wheels
        return any(judge.binds_well(extension.name, one, self.torch, requested.extras) for one in bound)

    def samples(self, requested: RootRequirement) -> list[Version]:
        """Return versions that stand for all that a requirement admits, newest first. Not all exist."""
        if requested.pin:
            return [requested.pin]
        return list(filter(requested.admits, _versions_at_bounds(self.extension, requested.specifier)))

"""The files in `extensions/`: for one package each, what binds it, what it needs and where its wheels are.

docs/extensions.md describes the keys.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from datetime import date
from fnmatch import fnmatchcase
from functools import cached_property
from urllib.parse import unquote

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from lora_env.matrix.flavours import Flavour, is_foreign, parse_flavour, public, specifier_of, version_of
from lora_env.matrix.labels import read_label
from lora_env.matrix.records import sha256, wheel_name
from lora_env.matrix.system_parts import read_system_part
from lora_env.tables import Table
from lora_env.target import PLATFORMS
from lora_env.values import Struct, asdict, replace

FAILS, DEGRADES, SKIPS = "fails", "degrades", "skips"
"""What a package does beside a torch or a CUDA that it was not built for: it cannot be imported, it loses
what it is installed for, or it only does without some faster kernels."""
_ROW_KINDS = ("release", "builder", "wheel", "rule", "system", "run")


class Binding(Struct, frozen=True, kw_only=True):
    """What one build of an extension is tied to. Each fact is empty or None if it is unknown."""

    torches: tuple[SpecifierSet, ...] = ()
    """The build suits a torch that any of these admits."""
    flavour: Flavour | None = None
    cxx11_abi: bool | None = None
    architectures: tuple[str, ...] = ()
    oldest_gpu: str = ""
    """The oldest NVIDIA architecture that the source code supports, whoever compiles it."""
    requires: tuple[str, ...] | None = None
    """The `Requires-Dist` of the recorded wheels, so that locking one needs no request."""
    index: str = ""
    """The catalog's index that has this release in other flavours than PyPI's."""
    caution: str = ""
    """A doubt about the build, which completes a sentence that starts with its name and version."""


class ReleaseRow(Struct, frozen=True, kw_only=True):
    """Facts about some releases of an extension. A condition that is empty always holds."""

    versions: SpecifierSet
    platforms: tuple[str, ...]
    labels: tuple[str, ...]
    """Glob patterns, one of which the version's local label must fit."""
    extra: str
    """The extra that must be asked for. Only the choice of a stack heeds such a row."""
    facts: Binding
    wheel: str
    """The wheel on PyPI that `matrix add` read the facts from."""

    def covers(self, version: Version, platform: str, extras: Collection[str] = ()) -> bool:
        return (
            (not self.platforms or platform in self.platforms)
            and (not self.extra or self.extra in extras)
            and (not self.labels or any(fnmatchcase(version.local or "", label) for label in self.labels))
            and self.versions.contains(public(version), prereleases=True)
        )


class Builder(Struct, frozen=True, kw_only=True):
    """Somebody who publishes wheels of an extension outside PyPI."""

    name: str
    is_maker: bool = False
    """Whether these are the extension's own makers, whose wheels need no `--trust`."""
    listing: str = ""
    """The address of the page on which `matrix add` finds the builder's wheels."""


class RecordedWheel(Struct, frozen=True, kw_only=True):
    """A wheel outside PyPI, known by its address."""

    url: str
    name: str
    version: Version
    """The version as the file's name spells it."""
    build: Version
    """The version as the judge takes it, which has a label even if the file's name has none."""
    builder: str
    sha256: str
    source: str
    """Where the address and the hash were found."""

    @property
    def lock_source(self) -> str:
        """The `source` under which a lock holds this wheel."""
        return f"url:{self.url}"


class ImportRun(Struct, frozen=True, kw_only=True):
    """A record that one version was installed beside one stack and imported. No kernel was run."""

    stack: str
    version: Version
    python: str


class Extension:
    """One extension, from its file in each matrix folder. A later file adds rows and replaces plain keys."""

    def __init__(self, name: str, files: Sequence[Table]) -> None:
        self.name = name
        self.module = self.effect = self.unrelated_on_pypi = ""
        self.on_mismatch = FAILS
        self.shares_files_with: tuple[str, ...] = ()
        self._files = files
        self._bindings: dict[tuple[Version, str, frozenset[str]], Binding] = {}
        for file in files:
            file.format(1).only(
                *("format", "package", "module", "on-mismatch", "effect", "unrelated-on-pypi"),
                *("shares-files-with", "source", *_ROW_KINDS),
            )
            file.text("package")
            self.module = file.parsed("module", _module_name) if "module" in file else self.module
            self.on_mismatch = file.choice("on-mismatch", (FAILS, DEGRADES, SKIPS), self.on_mismatch)
            self.effect = file.text("effect", self.effect)
            self.unrelated_on_pypi = file.text("unrelated-on-pypi", self.unrelated_on_pypi)
            self.shares_files_with += file.each("shares-files-with", canonicalize_name)
            file.text("source", "")
        self.releases = list(map(_read_release, self.rows("release")))
        self.builders = {builder.name: builder for builder in map(_read_builder, self.rows("builder"))}
        self.system_parts = list(map(read_system_part, self.rows("system")))

    @property
    def has_builds(self) -> bool:
        """Whether the files say anything about which release or wheel to take."""
        return bool(self.releases or self.unrelated_on_pypi or any("wheel" in file for file in self._files))

    def rows(self, kind: str) -> list[Table]:
        """Return the rows of one kind, such as `rule`, from all the files."""
        return [row for file in self._files for row in file.tables(kind)]

    @cached_property
    def wheels(self) -> list[RecordedWheel]:
        """The recorded wheels. They are read on first use, since judging a version needs none of them."""
        return list({wheel.url: wheel for wheel in map(read_wheel, self.rows("wheel"))}.values())

    @property
    def runs(self) -> list[ImportRun]:
        return list(map(_read_run, self.rows("run")))

    def is_trusted(self, builder: str, trust: Collection[str]) -> bool:
        """Return whether a builder's wheels may be used by somebody who trusts these builders."""
        return builder in trust or (builder in self.builders and self.builders[builder].is_maker)

    def wheel_of(self, lock_source: str) -> RecordedWheel:
        """Return the recorded wheel that has this `source` in a lock."""
        return next(wheel for wheel in self.wheels if wheel.lock_source == lock_source)

    def origin_of(self, wheel: RecordedWheel) -> str:
        """Return a sentence, without its full stop, that says whose a wheel is and where it lies."""
        whose = "the makers'" if self.is_trusted(wheel.builder, ()) else f"{wheel.builder}'s"
        instead = f" (PyPI's {self.name} {self.unrelated_on_pypi})" if self.unrelated_on_pypi else ""
        return f"{self.name} is {whose} wheel {wheel.url}{instead}"

    def binding(self, version: Version, platform: str, extras: frozenset[str] = frozenset()) -> Binding:
        """Return what a version is tied to, from the rows that cover it and from its label.

        A later row outranks an earlier one. The label outranks a row, unless the row is about that label.
        """
        if (version, platform, extras) not in self._bindings:
            self._bindings[version, platform, extras] = self._binding(version, platform, extras)
        return self._bindings[version, platform, extras]

    def _binding(self, version: Version, platform: str, extras: frozenset[str]) -> Binding:
        rows = [row for row in self.releases if row.covers(version, platform, extras)]
        known = _merged(Binding(), *(row.facts for row in rows if not row.labels))
        if not (version.local or any(row.wheel for row in rows)) and self._is_after_a_read_one(
            version, platform
        ):
            known = replace(
                known, caution="is not among the wheels that the matrix has read, so its CUDA is unknown"
            )
        if version.local:  # This is not PyPI's build, and a stranger may have compiled it for any torch.
            known = replace(known, flavour=None, torches=() if is_foreign(version) else known.torches)
        return _merged(known, binding_in_label(version), *(row.facts for row in rows if row.labels))

    def _is_after_a_read_one(self, version: Version, platform: str) -> bool:
        read = (row.wheel for row in self.releases if row.wheel and platform in row.platforms)
        return any(version_of(name.split("-")[1]) < version for name in read)


def binding_in_label(version: Version) -> Binding:
    """Return what a version's label says, which is all that is known of a package that has no file."""
    return Binding(**asdict(read_label(version.local)))


def _merged(first: Binding, *later: Binding) -> Binding:
    unknown = asdict(Binding())
    facts = {key: value for one in later for key, value in asdict(one).items() if value != unknown[key]}
    return replace(first, **facts)


def _module_name(text: str) -> str:
    if not all(map(str.isidentifier, text.split("."))):
        raise ValueError("it is not a module's name")
    return text


def _architecture(text: str) -> str:
    if not re.fullmatch(r"sm_\d{2,3}", text):
        raise ValueError("it should look like sm_80")
    return text


def _web_address(text: str) -> str:
    if not re.fullmatch(r"https?://[^\s#]+", text):
        raise ValueError("it is not a web address")
    return text


def _platform(text: str) -> str:
    if text not in PLATFORMS:
        raise ValueError(f"the platforms are {', '.join(PLATFORMS)}")
    return text


def _read_release(row: Table) -> ReleaseRow:
    row.only(
        *("versions", "platforms", "labels", "extra", "torch", "flavour", "cxx11-abi", "architectures"),
        *("oldest-gpu", "requires", "index", "caution", "wheel", "source"),
    )
    row.text("source", "" if "wheel" in row else None)
    return ReleaseRow(
        versions=row.parsed("versions", specifier_of, ""),
        platforms=row.each("platforms", _platform),
        labels=row.each("labels", str.lower),
        extra=canonicalize_name(row.text("extra", "")),
        wheel=row.parsed("wheel", wheel_name) if "wheel" in row else "",
        facts=Binding(
            torches=(row.parsed("torch", specifier_of),) if "torch" in row else (),
            flavour=row.parsed("flavour", parse_flavour) if "flavour" in row else None,
            cxx11_abi=row.flag("cxx11-abi") if "cxx11-abi" in row else None,
            architectures=tuple(row.text("architectures", "").split()),
            oldest_gpu=row.parsed("oldest-gpu", _architecture) if "oldest-gpu" in row else "",
            requires=row.texts("requires") if "requires" in row else None,
            index=row.text("index", ""),
            caution=row.text("caution", ""),
        ),
    )


def _read_builder(row: Table) -> Builder:
    row.only("name", "maker", "listing")
    listing = row.parsed("listing", _web_address) if "listing" in row else ""
    return Builder(name=canonicalize_name(row.text("name")), is_maker=row.flag("maker"), listing=listing)


def _read_run(row: Table) -> ImportRun:
    row.only("stack", "version", "python", "imported", "date")
    row.text("imported")
    row.parsed("date", date.fromisoformat)
    return ImportRun(
        stack=row.text("stack"), version=row.parsed("version", version_of), python=row.text("python")
    )


def wheel_at(url: str) -> tuple[str, Version]:
    """Return the file name and the version of the wheel at an address, or raise `ValueError`."""
    name = wheel_name(unquote(_web_address(url).rpartition("/")[2]))
    return name, version_of(name.split("-")[1])


def read_wheel(row: Table) -> RecordedWheel:
    row.only("url", "builder", "sha256", "label", "source")
    name, version = row.parsed("url", wheel_at)
    return RecordedWheel(
        url=row.text("url"),
        name=name,
        version=version,
        build=row.parsed("label", lambda label: Version(f"{version.public}+{label}"))
        if "label" in row
        else version,
        builder=canonicalize_name(row.text("builder")),
        sha256=row.parsed("sha256", sha256) if "sha256" in row else "",
        source=row.text("source"),
    )

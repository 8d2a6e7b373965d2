"""What each of PyPI's binaries was really built for, as read from its wheel."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache, cached_property
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env.matrix.flavours import Flavour, flavour_in, parse_flavour, specifier_of, version_of
from lora_env.tables import Table
from lora_env.target import PLATFORMS, numbers
from lora_env.values import Struct, field

_parsed = cache(Requirement)


class Build(Struct, frozen=True, kw_only=True, dict=True):
    package: str
    version: Version
    platform: str
    pythons: tuple[str, ...]
    flavour: Flavour | None = None
    torch: SpecifierSet | None = None
    """The torch releases that its extension was built for."""
    same_runtime: bool = False
    """It refuses at import a torch whose CUDA differs even in the minor."""
    architectures: tuple[str, ...] = ()
    libraries: Mapping[str, tuple[str, ...]] | None = None
    """For a wheel that bundles one library per runtime: each one's flavour and architectures."""
    nearest_library: bool = False
    """Lacking a library for the runtime, it loads another of the same major."""
    requires: tuple[str, ...] = ()
    """The versions of triton and of NVIDIA's libraries that it works with."""
    data: Mapping[str, Any] = field(default_factory=dict)
    """The entry as its file has it."""
    unlisted: bool = False
    """No file of the matrix has it: it was read from the wheel for one lock."""

    @cached_property
    def requirements(self) -> tuple[Requirement, ...]:
        return tuple(map(_parsed, self.requires))

    def library_for(self, wanted: Flavour) -> str | None:
        """The name of the bundled library that it would load beside a torch of this flavour."""
        have = [flavour for name in self.libraries or () if (flavour := flavour_in(name))]
        family = "cpu" if wanted.family == "mps" else wanted.family
        have = [flavour for flavour in have if flavour.family == family]
        if not wanted.runtime:
            return have[0].name if have else None
        runtime = numbers(wanted.runtime)[:2]
        have = sorted((f for f in have if f.major == wanted.major), key=lambda f: numbers(f.runtime))
        older = [flavour for flavour in have if numbers(flavour.runtime) <= runtime]
        if older and (self.nearest_library or numbers(older[-1].runtime) == runtime):
            return older[-1].name
        return have[0].name if have and self.nearest_library else None


def _requirement(text: str) -> str:
    if not text[:1].isalnum():
        raise ValueError("it must be a requirement such as triton==3.1.0")
    return text


def read_builds(file: Table) -> list[Build]:
    package = file.format(1).only("format", "package", "build").text("package")
    return [read_build(package, row) for row in file.tables("build")]


def builds_by_version(files: Iterable[Table]) -> dict[Version, Mapping[str, Build]]:
    """Newest first. A later file's row replaces an earlier one's."""
    found: defaultdict[Version, dict[str, Build]] = defaultdict(dict)
    for file in files:
        for build in read_builds(file):
            found[build.version][build.platform] = build
    return {version: found[version] for version in sorted(found, reverse=True)}


def read_build(package: str, row: Table, *other_keys: str) -> Build:
    row.only(
        *other_keys,
        *("version", "platform", "pythons", "flavour", "torch", "same-runtime", "architectures"),
        *("libraries", "nearest-library", "requires", "wheel"),
    )
    libraries = row.table("libraries")
    return Build(
        package=package,
        version=row.parsed("version", version_of),
        platform=row.choice("platform", PLATFORMS),
        pythons=tuple(row.text("pythons").split()),
        flavour=row.parsed("flavour", parse_flavour) if "flavour" in row else None,
        torch=row.parsed("torch", specifier_of) if "torch" in row else None,
        same_runtime=row.flag("same-runtime"),
        architectures=tuple(row.text("architectures", "").split()),
        libraries={name: tuple(libraries.text(name).split()) for name in libraries.data}
        if "libraries" in row
        else None,
        nearest_library=row.flag("nearest-library"),
        requires=row.parsed("requires", lambda text: tuple(map(_requirement, text.split())), ""),
        data=row.data,
    )

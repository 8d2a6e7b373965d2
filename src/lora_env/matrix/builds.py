"""The builds in `builds/`: what each of PyPI's binary wheels was built for, as read from the wheel."""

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

_parse_requirement = cache(Requirement)


class Build(Struct, frozen=True, kw_only=True, dict=True):
    """One release of a package on one platform, with the facts that its binaries gave away."""

    package: str
    version: Version
    platform: str
    pythons: tuple[str, ...]
    flavour: Flavour | None = None
    torch: SpecifierSet | None = None
    """The torch releases that the package's extension was built for."""
    same_runtime: bool = False
    """Whether importing the package fails unless torch has the same CUDA version, minor included."""
    architectures: tuple[str, ...] = ()
    libraries: Mapping[str, tuple[str, ...]] | None = None
    """The architectures of each bundled library by its flavour, if the wheel has one library per runtime."""
    nearest_library: bool = False
    """Whether the package falls back to a library of the same major if none matches torch's runtime."""
    requires: tuple[str, ...] = ()
    """The versions of triton and of NVIDIA's libraries that the build works with, as text."""
    data: Mapping[str, Any] = field(default_factory=dict)
    """The row exactly as it is written in its file."""
    unlisted: bool = False
    """Whether the build is in no file of the matrix, and was read from the wheel for one lock."""

    @cached_property
    def requirements(self) -> tuple[Requirement, ...]:
        return tuple(map(_parse_requirement, self.requires))

    def library_for(self, wanted: Flavour) -> str | None:
        """Return the name of the bundled library that the package loads beside a torch of this flavour."""
        family = "cpu" if wanted.family == "mps" else wanted.family
        flavours = filter(None, map(flavour_in, self.libraries or ()))
        same_family = [flavour for flavour in flavours if flavour.family == family]
        if not wanted.runtime:
            return same_family[0].name if same_family else None
        runtime = numbers(wanted.runtime)[:2]
        same_major = [flavour for flavour in same_family if flavour.major == wanted.major]
        same_major.sort(key=lambda flavour: numbers(flavour.runtime))
        not_newer = [flavour for flavour in same_major if numbers(flavour.runtime) <= runtime]
        if not_newer and (self.nearest_library or numbers(not_newer[-1].runtime) == runtime):
            return not_newer[-1].name
        return same_major[0].name if same_major and self.nearest_library else None


def _requirement_text(text: str) -> str:
    """Check a requirement roughly. Parsing is slow, so it waits until `Build.requirements` is used."""
    if not text[:1].isalnum():
        raise ValueError("it must be a requirement such as triton==3.1.0")
    return text


def read_builds(file: Table) -> list[Build]:
    package = file.format(1).only("format", "package", "build").text("package")
    return [read_build(package, row) for row in file.tables("build")]


def builds_by_version(builds: Iterable[Build]) -> dict[Version, Mapping[str, Build]]:
    """Group builds by version, newest first, and then by platform. A later build replaces an earlier one."""
    grouped: defaultdict[Version, dict[str, Build]] = defaultdict(dict)
    for build in builds:
        grouped[build.version][build.platform] = build
    return {version: grouped[version] for version in sorted(grouped, reverse=True)}


def read_build(package: str, row: Table, *other_keys: str) -> Build:
    """Read one `[[build]]` row. `other_keys` are further keys that the caller reads itself."""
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
        requires=row.parsed("requires", lambda text: tuple(map(_requirement_text, text.split())), ""),
        data=row.data,
    )

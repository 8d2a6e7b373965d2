"""Read from PyPI's wheels of an extension which torch and which CUDA each release was built for."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterator

from packaging.requirements import InvalidRequirement
from packaging.version import Version

from lora_env.distributions.binaries.bound import flavour_in_version_file, flavour_linked
from lora_env.distributions.binaries.linking import is_shared_library
from lora_env.distributions.metadata import parse_metadata, wheel_metadata_text
from lora_env.files import decode
from lora_env.index.pages import File
from lora_env.matrix.extensions import Extension
from lora_env.matrix.judge import TORCH
from lora_env.matrix.stacks import PYPI
from lora_env.platforms import newer_glibc_ranks, tag_ranks
from lora_env.resolve.fetch.fetcher import Fetcher
from lora_env.resolve.root_requirements import pin_of
from lora_env.resolve.solver.requires_dist import dependency_in
from lora_env.values import Struct

_PLATFORMS = ("linux-x86_64", "linux-aarch64", "windows-x86_64")
_PYTHONS = tuple(f"3.{minor}" for minor in range(15, 7, -1))
_LIBRARIES_READ = 4
_BYTES_READ = 3 << 20
"""A linker puts the names of the libraries that a file needs near its start."""


class PypiWheel(Struct, frozen=True):
    """The wheel that stands for one release of an extension on one platform."""

    package: str
    version: Version
    platform: str
    python: str
    file: File


def pypi_wheels(fetcher: Fetcher, extension: Extension) -> Iterator[PypiWheel]:
    """Yield a compiled wheel for each final release and platform, oldest release first."""
    for release in [] if extension.unrelated_on_pypi else reversed(fetcher.releases(PYPI, extension.name)):
        for platform in () if release.version.is_prerelease else _PLATFORMS:
            wheels = (
                PypiWheel(extension.name, release.version, platform, python, file)
                for python in _PYTHONS
                for ranks in (tag_ranks(platform, python), newer_glibc_ranks(platform, python))
                for file in release.wheels_for(ranks)
                if not file.name.endswith("-any.whl")
            )
            if wheel := next(wheels, None):
                yield wheel


def read_row(fetcher: Fetcher, wheel: PypiWheel) -> dict[str, object] | None:
    """Return the `[[release]]` row for a wheel, or None if the wheel gives nothing away."""
    with fetcher.sources.index(PYPI).open_wheel(wheel.file) as archive:
        facts = {"torch": _pinned_torch(archive, wheel), "flavour": _flavour(archive)}
    if not any(facts.values()):
        return None
    known = {key: value for key, value in facts.items() if value}
    return {
        "versions": f"=={wheel.version}",
        "platforms": [wheel.platform],
        **known,
        "wheel": wheel.file.name,
    }


def _pinned_torch(archive: zipfile.ZipFile, wheel: PypiWheel) -> str:
    """Return the minor release of torch that the wheel's metadata pins, or an empty string."""
    for text in parse_metadata(wheel_metadata_text(archive)).requires:
        try:
            needed = dependency_in(text, "", wheel.platform, wheel.python)
        except InvalidRequirement:
            continue
        if needed and needed.name == TORCH and (pin := pin_of(needed.specifier)):
            return f"=={pin.major}.{pin.minor}.*"
    return ""


def _flavour(archive: zipfile.ZipFile) -> str:
    """Return the flavour in the package's version file, or else the CUDA that its largest libraries link."""
    for name in archive.namelist():
        is_version_file = re.fullmatch(r"\w+/_?version\.py", name)
        if is_version_file and (flavour := flavour_in_version_file(decode(archive.read(name)))):
            return flavour.name
    libraries = [member for member in archive.infolist() if is_shared_library(member.filename)]
    if any("cudart" in member.filename for member in libraries):
        return ""  # It brings its own runtime.
    for member in sorted(libraries, key=lambda member: member.file_size, reverse=True)[:_LIBRARIES_READ]:
        with archive.open(member) as library:
            names = re.findall(rb"\0(\w*cudart[\w.]+)(?=\0)", library.read(_BYTES_READ))
        if flavour := flavour_linked(name.decode() for name in names):
            return flavour.name
    return ""

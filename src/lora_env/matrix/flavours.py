"""What a build's flavour (`cu128`, `rocm6.4`, `cpu`) and its list of GPU architectures mean."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env.values import Struct

_LABEL = re.compile(r"cu(?P<cuda>\d{2,3})|rocm(?P<rocm>\d+(?:\.\d+)*)?|cpu|xpu|mps")
_SM = re.compile(r"(sm|compute)_(\d+)(\d)([af]?)")

# The matrix repeats the same few versions in many rows. The results are shared, so never modify them.
version_of = cache(Version)
specifier_of = cache(SpecifierSet)


class Flavour(Struct, frozen=True):
    """The GPU runtime that a build was compiled for, named as in its version's label: `cu128`, `cpu`."""

    name: str
    family: str
    """One of `cuda`, `rocm`, `xpu`, `mps` or `cpu`."""
    runtime: str = ""
    """The version of CUDA or ROCm: `12.8` for `cu128`, and `12` for `cu12`."""

    @property
    def major(self) -> str:
        return self.runtime.partition(".")[0]

    def includes(self, other: Flavour | None) -> bool:
        """Return whether `other` is this flavour, or one of the major version that this one names alone."""
        if other is None or not self.is_major_only:
            return other == self
        return (other.family, other.major) == (self.family, self.major)

    @property
    def is_major_only(self) -> bool:
        """Whether this stands for every flavour of one major version, as `cu12` does."""
        return self.runtime.isdecimal()

    def __str__(self) -> str:
        return self.name

    @property
    def in_words(self) -> str:
        """The flavour as a message spells it, such as `CUDA 12.8`."""
        family = {"rocm": "ROCm"}.get(self.family, self.family.upper())
        return f"{family} {self.runtime}".strip()


@cache
def flavour_in(label: str | None) -> Flavour | None:
    """Return the flavour that a version's local label starts with, if any."""
    match = _LABEL.match(label or "")
    if match is None:
        return None
    if digits := match["cuda"]:
        # cu92 is 9.2, cu12 is any 12, cu128 is 12.8.
        runtime = digits if len(digits) == 2 and digits[0] == "1" else f"{digits[:-1]}.{digits[-1]}"
        return Flavour(match[0], "cuda", runtime)
    if match[0].startswith("rocm"):
        return Flavour(match[0], "rocm", match["rocm"] or "")
    return Flavour(match[0], match[0])


@cache
def parse_flavour(name: str) -> Flavour:
    """Return the flavour with exactly this name, or raise `ValueError`."""
    flavour = flavour_in(name)
    if flavour is None or flavour.name != name:
        raise ValueError("a flavour looks like cu128, rocm6.4, xpu, mps or cpu")
    return flavour


def is_foreign(version: Version) -> bool:
    """Return whether a version's label, such as `+git1a2b3c`, marks it as somebody's own build."""
    return bool(version.local) and flavour_in(version.local) is None


def public(version: Version) -> Version:
    """Return a version without its local label."""
    return version_of(version.public) if version.local else version


def labelled(version: Version, flavour: Flavour | None) -> Version:
    """Return a version with its flavour as the label, as `torch.__version__` reports it.

    A version that has a label keeps it, and builds for macOS (`mps`) have none.
    """
    if version.local or flavour is None or flavour.family == "mps":
        return version
    return version_of(f"{version}+{flavour}")


@cache
def as_codes(entry: str) -> tuple[str, ...]:
    """Return the architecture names that an entry of `TORCH_CUDA_ARCH_LIST` stands for.

    `12.0+PTX` gives `sm_120` and `compute_120`. An entry in any other form is returned unchanged.
    """
    match = re.fullmatch(r"(\d+)\.(\d[af]?)(\+PTX)?", entry)
    if match is None:
        return (entry,)
    return tuple(f"{kind}_{match[1]}{match[2]}" for kind in (("sm", "compute") if match[3] else ("sm",)))


def has_kernels(architectures: Iterable[str], gpu_arch: str) -> bool:
    """Return whether code compiled for these architectures runs on a GPU.

    NVIDIA's binary code (`sm_86`) also runs on later minors of its own major, unless it is
    architecture-specific (`sm_90a`). The driver compiles PTX (`compute_80`) for any later GPU. Other
    vendors' code runs only on the architecture that it names.
    """
    return _has_kernels(tuple(architectures), gpu_arch)


@cache
def _has_kernels(architectures: tuple[str, ...], gpu_arch: str) -> bool:
    gpu = _SM.fullmatch(gpu_arch)
    if gpu is None:
        return gpu_arch in architectures
    wanted = (int(gpu[2]), int(gpu[3]))
    for code in filter(None, map(_SM.fullmatch, architectures)):
        built = (int(code[2]), int(code[3]))
        if code[4] == "a":
            runs = built == wanted
        elif code[1] == "compute" and not code[4]:
            runs = built <= wanted
        else:
            runs = built[0] == wanted[0] and built[1] <= wanted[1]
        if runs:
            return True
    return False


def flavour_of_index(url: str) -> Flavour | None:
    """Return the flavour in an index's address, such as `.../whl/cu124` or `.../whl/nightly/cpu/`."""
    folder = re.search(r"/(?:whl|pytorch-wheels)(?:/nightly|/test)?/([\w.]+)(?:/|/\w+\.html)?$", url)
    flavour = flavour_in(folder[1]) if folder else None
    return flavour if folder and flavour and flavour.name == folder[1] else None

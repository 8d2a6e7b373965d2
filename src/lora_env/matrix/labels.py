"""Reading what a version's local label, such as `+cu12torch2.8cxx11abiTRUE`, says a wheel was built for."""

from __future__ import annotations

import re
from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env.matrix.flavours import Flavour, flavour_in, specifier_of
from lora_env.values import Struct

_CUDA = re.compile(r"(?<![a-z])cu\.?(?:(\d\d)\.(\d)|(\d{2,3}))(?!\d)")
_ROCM = re.compile(r"(?<![a-z])rocm\d+(?:\.\d+)?")
_TORCH = re.compile(r"(?:torch|(?<![a-z])pt)\.?(?:(\d)\.(\d\d?)(?:\.\d\d?)?|(\d{2,4}))(?!\d)(\.?andhigher)?")
_ABI = re.compile(r"cxx11\.?abi\.?(true|false)")


class Label(Struct, frozen=True):
    """The facts in one label. Each is empty or None if the label does not give it."""

    flavour: Flavour | None = None
    torches: tuple[SpecifierSet, ...] = ()
    """The torch releases that the label may mean. `torch211` has two readings, 2.11 and 2.1.1."""
    cxx11_abi: bool | None = None


@cache
def read_label(local: str | None) -> Label:
    """Return the facts in a local label, in any of the forms that builders use."""
    if not local:
        return Label()
    local = local.lower()
    abi = _ABI.search(local)
    return Label(_flavour(local), _torches(local), abi[1] == "true" if abi else None)


def _flavour(local: str) -> Flavour | None:
    if cuda := _CUDA.search(local):
        return flavour_in("cu" + "".join(filter(None, cuda.groups())))
    rocm = _ROCM.search(local)
    return flavour_in(rocm[0] if rocm else local)


def _torches(local: str) -> tuple[SpecifierSet, ...]:
    """Return the torch releases that a label names. A patch release does not bind, so it is left out."""
    match = _TORCH.search(local)
    if match is None:
        return ()
    major, minor, digits, is_floor = match.groups()
    if not digits:
        minors = [f"{major}.{minor}"]
    elif len(digits) == 3 and digits[1] == "1":
        minors = [f"{digits[0]}.{digits[1:]}", f"{digits[0]}.1"]
    else:
        minors = [f"{digits[0]}.{digits[1:3] if len(digits) == 4 else digits[1]}"]
    return tuple(specifier_of(f">={release}" if is_floor else f"=={release}.*") for release in minors)


def admits_torch(built_for: SpecifierSet, torch: Version) -> bool:
    """Return whether torch is in the range. A nightly or a release candidate also counts as its release."""
    return built_for.contains(torch, prereleases=True) or built_for.contains(torch.base_version)

"""A reader for each kind of GPU wheel, which finds out what a wheel was built for without running it."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from lora_env.distributions.binaries.fatbin import cuda_architectures, in_order, rocm_architectures
from lora_env.distributions.metadata import Contents, parse_metadata, wheel_metadata_text
from lora_env.files import decode
from lora_env.matrix.flavours import as_codes, flavour_in
from lora_env.platforms import applies
from lora_env.target import Target
from lora_env.values import Struct

Facts = dict[str, Any]
"""What a reader found out, under the keys of an entry in `matrices/builds/`."""


class Wheel(Struct, frozen=True):
    """A wheel to be read, remote or installed, with the target for which its markers are evaluated."""

    package: str
    version: Version
    name: str
    archive: Contents
    target: Target
    requirements_of: Callable[[Requirement], Iterable[str]]
    """A function that returns the `Requires-Dist` of the newest release that a requirement admits."""
    kernels: bool = True
    """Whether to read the architectures out of bundled libraries, each a download of megabytes."""

    def text(self, member: str) -> str:
        """Return the text of a file in the wheel, or an empty string if there is no such file."""
        try:
            return decode(self.archive.read(member))
        except KeyError:
            return ""

    def requires(self, *extras: str) -> list[Requirement]:
        """Return the wheel's dependencies on the target, with those of `extras`."""
        return self.select(parse_metadata(wheel_metadata_text(self.archive)).requires, extras)

    def select(self, lines: Iterable[str], extras: Iterable[str]) -> list[Requirement]:
        """Parse requirement lines, and return those that apply to the target with these `extras`."""
        all_extras = ("", *extras)
        return [
            r for r in map(Requirement, lines) if any(applies(r.marker, self.target, e) for e in all_extras)
        ]

    def required_torch(self) -> str:
        """Return the wheel's version specifier for torch, or an empty string if it has none."""
        return next((str(r.specifier) for r in self.requires() if r.name == "torch"), "")


def assignments(source: str) -> dict[str, Any]:
    """Return the constants that Python source assigns to names at its top level."""
    values = {}
    for node in ast.parse(source).body:
        if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.Constant):
            name = node.targets[0] if isinstance(node, ast.Assign) else node.target
            if isinstance(name, ast.Name):
                values[name.id] = node.value.value
    return values


def _flavour_from_version(constants: dict[str, Any]) -> str:
    """Return the GPU flavour in a version such as `2.5.1+cu124`, or an empty string if there is none."""
    flavour = flavour_in(str(constants.get("__version__", "")).partition("+")[2])
    return flavour.name if flavour and flavour.family != "cpu" else ""


def _flavour_from_hip(constants: dict[str, Any]) -> str:
    return "rocm" + ".".join(str(constants["hip"]).split(".")[:2]) if constants.get("hip") else ""


def _flavour_without_gpu(wheel: Wheel) -> str:
    return "mps" if wheel.target.platform == "macos-arm64" else "cpu"


def _pins(requirements: Iterable[Requirement]) -> str:
    """Return the pins on triton and on NVIDIA's libraries, which torch and jax have to agree on."""
    pins = {f"{canonicalize_name(r.name)}{r.specifier}" for r in requirements if r.specifier}
    return " ".join(sorted(pin for pin in pins if pin.startswith(("nvidia-", "triton"))))


def read_torch(wheel: Wheel) -> Facts:
    """Return a torch wheel's flavour, and its architectures and library pins where it states them."""
    constants = assignments(wheel.text("torch/version.py"))
    cuda = constants.get("cuda")
    if not cuda and (label := _flavour_from_version(constants) or _flavour_from_hip(constants)):
        # pytorch's build_rocm.sh bundles rocBLAS's kernels for just the GPUs that torch is compiled for.
        names = (name for name in wheel.archive.namelist() if name.startswith("torch/lib/rocblas/library/"))
        architectures = {arch for name in names for arch in re.findall(r"gfx[0-9a-f]+", name)}
        return {"flavour": label, **({"architectures": in_order(architectures)} if architectures else {})}
    if not cuda and constants.get("xpu"):
        return {"flavour": "xpu"}
    if not cuda:
        return {"flavour": _flavour_without_gpu(wheel)}
    codes = re.findall(r"code=((?:sm|compute)_\w+)", wheel.text("torch/include/ATen/cuda/CUDAConfig.h"))

    def with_toolkit_requirements() -> Iterator[Requirement]:
        for requirement in wheel.requires():
            yield requirement
            if requirement.extras:  # cuda-toolkit[cublas,...], which holds the pins
                yield from wheel.select(wheel.requirements_of(requirement), requirement.extras)

    flavour = "cu" + "".join(cuda.split(".")[:2])
    return {
        "flavour": flavour,
        "architectures": in_order(set(codes)),
        "requires": _pins(with_toolkit_requirements()),
    }


def read_domain_library(wheel: Wheel) -> Facts:
    """Return the flavour of a torchvision or torchaudio wheel, and the versions of torch that it suits.

    A wheel that names no torch uses the stable ABI, and so suits any torch from its own version on.
    """
    constants = assignments(wheel.text(f"{wheel.package}/version.py"))
    cuda = constants.get("cuda")
    from_number = f"cu{cuda // 1000}{cuda % 1000 // 10}" if isinstance(cuda, int) and cuda > 0 else ""
    facts: Facts = {
        "flavour": _flavour_from_version(constants) or from_number or _flavour_without_gpu(wheel),
        "torch": wheel.required_torch() or f">={wheel.version}",
    }
    version_check = "".join(
        wheel.text(f"{wheel.package}/{member}")
        for member in ("extension.py", "_extension.py", "_extension/utils.py")
    )
    if facts["flavour"].startswith("cu") and re.search(
        r"ta_version != t_version|t_minor != tv_minor", version_check
    ):
        facts["same-runtime"] = True
    return facts


def read_xformers(wheel: Wheel) -> Facts | None:
    """Return the flavour, torch and architectures of an xformers wheel, or None if it has no CUDA code."""
    record = json.loads(wheel.text("xformers/cpp_lib.json") or "{}")
    if not record.get("version", {}).get("cuda"):
        return None
    major, minor = divmod(int(record["version"]["cuda"]), 100)
    entries = re.findall(r"[^ ;]+", record.get("env", {}).get("TORCH_CUDA_ARCH_LIST") or "")
    architectures = {code for entry in entries for code in as_codes(entry)}
    built_for = Version(record["version"]["torch"]).public
    stable_abi = wheel.name.split("-")[-2] == "none" and wheel.required_torch().startswith(">=")
    return {
        "flavour": f"cu{major}{minor}",
        "torch": f">={built_for}" if stable_abi else f"=={built_for}",
        "architectures": in_order(architectures),
    }


def read_bitsandbytes(wheel: Wheel) -> Facts:
    """Return the flavours that a bitsandbytes wheel has a library for, each with its architectures."""
    ending = {"linux": "so", "windows": "dll", "macos": "dylib"}[wheel.target.os]
    # Old wheels claim to suit every platform and hold only x86_64 Linux libraries.
    usable = not wheel.name.endswith("-any.whl") or wheel.target.platform == "linux-x86_64"
    libraries: dict[str, set[str]] = {}
    for member in wheel.archive.namelist() if usable else ():
        if name := re.search(rf"/libbitsandbytes_(cuda|rocm|xpu|cpu)(\d*)(_nocublaslt)?\.{ending}$", member):
            family, digits = name[1], name[2]
            library = wheel.archive.read(member) if wheel.kernels and family in ("cuda", "rocm") else b""
            if family == "cuda":
                flavour, architectures = f"cu{digits}", cuda_architectures(library)
            elif family == "rocm":
                flavour, architectures = f"rocm{digits[0]}.{digits[1:]}", rocm_architectures(library)
            else:
                flavour, architectures = family, set()
            libraries.setdefault(flavour, set()).update(architectures)
    facts: Facts = {"torch": wheel.required_torch()}
    if "_find_cuda_libs" in wheel.text("bitsandbytes/cextension.py"):
        facts["nearest-library"] = True
    return {
        **facts,
        "libraries": {
            flavour: in_order(architectures) for flavour, architectures in sorted(libraries.items())
        },
    }


def read_jax_plugin(wheel: Wheel) -> Facts:
    """Return the flavour of jax's CUDA plugin, and its pins on NVIDIA's libraries.

    The pins are in the plugin's own `with-cuda` extra, or for early releases in jax's `cudaNN` extra.
    """
    extra = wheel.package.split("-")[1]
    pins = _pins(wheel.requires("with-cuda")) or _pins(
        wheel.select(wheel.requirements_of(Requirement(f"jax=={wheel.version}")), [extra])
    )
    return {"flavour": extra.replace("cuda", "cu"), "requires": pins}


READERS: dict[str, Callable[[Wheel], Facts | None]] = {
    "torch": read_torch,
    "domain-library": read_domain_library,
    "xformers": read_xformers,
    "bitsandbytes": read_bitsandbytes,
    "jax-plugin": read_jax_plugin,
}
"""The readers, by the names with which the catalog refers to them."""

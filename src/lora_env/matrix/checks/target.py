"""Checks of whether one build runs on a target: on its backend, Python version, GPUs and driver."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.version import Version

from lora_env import finding_ids
from lora_env.finding_ids import FindingId
from lora_env.findings import Finding
from lora_env.matrix.flavours import Flavour, has_kernels
from lora_env.matrix.load import Matrix
from lora_env.target import Gpu, Target, numbers


def driver_below(driver: str, needed: str) -> bool:
    """Return whether a driver is older than the needed version.

    Only as many parts are compared as `driver` has, so a user's `525` meets a need for `525.60.13`.
    """
    given = numbers(driver)
    return given < numbers(needed)[: len(given)]


class TargetChecks:
    """The checks that torch and the compiled extensions have in common, for one target."""

    def __init__(self, matrix: Matrix, target: Target, *, has_gfx_override: bool | None) -> None:
        self.matrix = matrix
        self.target = target
        self._has_gfx_override = has_gfx_override

    def backend(self, name: str, version: Version, flavour: Flavour) -> Finding | None:
        """Return an error if the target's backend cannot run this flavour. A CPU target runs any flavour."""
        backend = self.matrix.catalog.backends[self.target.backend]
        is_allowed = not backend.flavours or flavour.name in backend.flavours
        if self.target.backend == "cpu" or (flavour.family == backend.family and is_allowed):
            return None
        card = self.target.gpu_names or "GPU"
        needed = " or ".join(backend.flavours) or backend.family
        fix = f"Use a {needed} build of {name}."
        if flavour.family == "cpu":
            message = f"{name} {version} is a CPU build and cannot use the {card}"
            return Finding(finding_ids.CPU_BUILD, "error", (name,), message, fix)
        message = f"{name} {version} is a {flavour.in_words} build, and the {card} needs {needed}"
        return Finding(finding_ids.CUDA_MISMATCH, "error", (name,), message, fix)

    def python(self, name: str, version: Version, pythons: tuple[str, ...]) -> Iterator[Finding]:
        """Yield an error if the target's Python is not among `pythons`, unless those are unknown (empty)."""
        if pythons and self.target.python not in pythons:
            message = f"{name} {version} has no build for Python {self.target.python}"
            fix = f"It has builds for {', '.join(pythons)}: pass --python."
            yield Finding(finding_ids.PYTHON_UNSUPPORTED, "error", (name,), message, fix)

    def kernels(
        self,
        name: str,
        version: Version,
        architectures: tuple[str, ...],
        finding_id: FindingId = finding_ids.GPU_UNSUPPORTED,
        *,
        torch_architectures: tuple[str, ...] | None = None,
    ) -> Iterator[Finding]:
        """Yield an error for each GPU that runs none of `architectures`, unless those are unknown (empty).

        `sync` sets an override only for torch's sake, so another package can borrow a related card's kernels
        only where `torch_architectures` make torch do so too.
        """
        if not architectures:
            return
        for gpu in self.target.gpus:
            override = self.gfx_override(gpu, architectures)
            if self._has_gfx_override is None and torch_architectures:
                override = override and self.gfx_override(gpu, torch_architectures)
            if has_kernels(architectures, gpu.arch) or (override and self._has_gfx_override is not False):
                continue
            card = gpu.name if gpu.name == gpu.arch else f"the {gpu.name} ({gpu.arch})"
            message = f"{name} {version} has no kernels for {card}; it has {' '.join(architectures)}"
            if override:
                fix = f"Set HSA_OVERRIDE_GFX_VERSION={override} to use a related card's kernels."
            else:
                fix = f"Use a build of {name} that has {gpu.arch}."
            yield Finding(finding_id, "error", (name,), message, fix)

    def gfx_override(self, gpu: Gpu, architectures: tuple[str, ...]) -> str | None:
        """Return the `HSA_OVERRIDE_GFX_VERSION` that a Radeon needs to run these kernels, if one helps."""
        if self.target.os != "linux" or has_kernels(architectures, gpu.arch):
            return None
        related_arch, value = self.matrix.gpus.hsa_override(gpu) or (None, None)
        return value if related_arch in architectures else None

    def driver(self, name: str, version: Version, flavour: Flavour, needed: str = "") -> Iterator[Finding]:
        """Yield an error if the NVIDIA driver is too old for the build's CUDA, or for one of the GPUs.

        `needed` is the oldest driver that runs the build, and defaults to the catalog's for the flavour.
        """
        driver = self.target.driver
        if self.target.backend != "cuda" or not driver:
            return
        needed = needed or self.matrix.catalog.min_driver(flavour, self.target.os)
        if needed and driver_below(driver, needed):
            message = f"{name} {version} uses {flavour.in_words}, which needs driver {needed}, not {driver}"
            fix = "Update the NVIDIA driver, or use an older CUDA."
            yield Finding(finding_ids.DRIVER_TOO_OLD, "error", (name,), message, fix)
        for gpu in self.target.gpus:
            if (oldest := self.matrix.gpus.min_driver(gpu)) and driver_below(driver, oldest):
                message = f"the {gpu.name} needs driver {oldest} or later, not {driver}"
                fix = "Update the NVIDIA driver."
                yield Finding(finding_ids.DRIVER_TOO_OLD, "error", (name,), message, fix)

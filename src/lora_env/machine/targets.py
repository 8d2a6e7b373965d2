"""This module completes a target from what the user gave, what the GPU implies, and this machine."""

from __future__ import annotations

import re
from collections.abc import Callable

from lora_env import finding_ids
from lora_env.errors import UsageError
from lora_env.findings import Finding
from lora_env.machine.detect import Machine
from lora_env.machine.host import host_arch, host_os, host_python
from lora_env.matrix.flavours import has_kernels
from lora_env.matrix.load import Matrix
from lora_env.matrix.stacks import dotted
from lora_env.matrix.zluda import zluda_version
from lora_env.target import PLATFORMS, Gpu, Target, TargetSpec, normalise_arch
from lora_env.values import Struct, replace

NO_GPU = "cpu"
"""This name stands for having no GPU, both as a value of `--gpu` and as a backend."""


class ResolvedTarget(Struct, frozen=True):
    """A complete target, with a record of which parts the user did not give."""

    target: Target
    why_backend: str
    """The reason for the backend, in words for the user."""
    python_is_open: bool
    """This is true if no Python was named, so another than the running one may be chosen."""
    driver_is_detected: bool
    """This is true if the driver version is this machine's, and not one that the user named."""
    findings: tuple[Finding, ...]
    python_is_projects: bool = False
    """This is true if the Python is the one in the project's `.python-version`."""
    backend_is_default: bool = False
    """This is true if the backend follows from the GPUs, and was not named."""
    second_backend: str = ""
    """The backend to take if the default one cannot serve the list."""

    def on(self, backend: str, why: str) -> ResolvedTarget:
        """Return the same target, settled on another backend."""
        return replace(self, target=replace(self.target, backend=backend), why_backend=why, second_backend="")

    @property
    def as_written(self) -> Target:
        """Return the target as a lock records it, which is without a driver that was only detected."""
        return replace(self.target, driver=None) if self.driver_is_detected else self.target


def named_gpus(names: tuple[str, ...], matrix: Matrix) -> tuple[Gpu, ...]:
    """Return the named GPUs sorted by name, or none for `cpu`. Raise UsageError if vendors are mixed."""
    cards = {matrix.gpus.find(name) for name in names if name.strip().lower() != NO_GPU}
    if len({gpu.vendor for gpu in cards}) > 1 or (
        cards and any(name.strip().lower() == NO_GPU for name in names)
    ):
        raise UsageError(
            f"{' and '.join(names)} need different backends, and a lock has one",
            "Lock each on its own, or list them as targets and run `lora-env lock --all`.",
        )
    return tuple(sorted(cards, key=lambda gpu: gpu.name))


def resolve_target(
    spec: TargetSpec, matrix: Matrix, machine: Callable[[], Machine], *, gpu_optional: bool = False
) -> ResolvedTarget:
    """Fill in what `spec` leaves open. Raise UsageError if its parts contradict each other.

    `machine` is called only when the target has this machine's platform, because detection is slow. With
    `gpu_optional`, a target on another platform may have no GPU, and a named driver is kept on any backend.
    """
    backends = matrix.catalog.backends
    gpus = named_gpus(spec.gpus, matrix)
    backend = spec.backend or ("zluda" if spec.zluda else "") or (NO_GPU if spec.gpus and not gpus else "")
    why = "as asked"
    if spec.zluda and backend != "zluda":
        raise UsageError(f"--zluda does not go with the {backend} backend", "Drop one of the two.")
    if backend == NO_GPU:
        gpus = ()
    elif backend and spec.gpus and (not gpus or gpus[0].vendor != backends[backend].vendor):
        raise UsageError(f"the {backend} backend cannot drive {' or '.join(spec.gpus)}", "Drop --backend.")

    possible = [
        entry
        for name, entry in backends.items()
        if name == backend or (not backend and gpus and entry.vendor == gpus[0].vendor)
    ]
    oses = {os for entry in possible for os in entry.os}
    only_os, _, only_arch = only_platform(gpus, matrix).partition("-")
    os = spec.os or only_os or (next(iter(oses)) if len(oses) == 1 else host_os())
    if oses and os not in oses:
        raise UsageError(
            f"{backend or gpus[0].name} is not supported on {os}",
            f"Pass --os {' or --os '.join(sorted(oses))}.",
        )
    arch = _target_arch(spec.arch or (only_arch if os == only_os else ""), os, is_apple=oses == {"macos"})
    is_here = (os, arch) == (host_os(), host_arch())

    findings: list[Finding] = []
    if not gpus and backend != NO_GPU:
        if is_here:
            findings += machine().findings
            usable = (
                [card for card in machine().gpus if not card.display_only] if backend else machine().usable
            )
            cards = {
                card.gpu for card in usable if not backend or card.gpu.vendor == backends[backend].vendor
            }
            gpus = tuple(sorted(cards, key=lambda gpu: gpu.name))
        if not gpus and backend:
            message = "no GPU is named or found, so its architecture is not checked"
            findings.append(Finding(finding_ids.NO_GPU, "note", (), message, "Pass --gpu."))
        elif not gpus and (is_here or (gpu_optional and os != "macos")):
            backend, why = NO_GPU, "no GPU was found here; pass --gpu to lock for one"
        elif not gpus and os == "macos":
            backend, why = (
                ("mps", "every Apple silicon Mac has it") if arch == "arm64" else (NO_GPU, "an Intel Mac")
            )
        elif not gpus:
            raise UsageError(f"no GPU is named for {os} {arch}", "Pass --gpu NAME, or --gpu cpu for none.")
    backend_is_default, second = not backend, ""
    if backend_is_default:
        backend, second, why = default_backend(gpus, os, arch, matrix)

    driver = parse_driver(spec.driver) if backend == "cuda" or gpu_optional else None
    detected = None
    if (
        is_here
        and backend == "cuda"
        and gpus
        and not driver
        and set(gpus) <= {card.gpu for card in machine().gpus}
    ):
        detected = next((card.driver for card in machine().gpus if card.driver), None)
    target = Target(
        os=os,
        arch=arch,
        python=parse_python(spec.python),
        backend=backend,
        gpus=gpus,
        driver=driver or detected,
        zluda=_parse_zluda(spec.zluda),
    )
    return ResolvedTarget(
        target,
        why,
        not spec.python,
        detected is not None,
        tuple(findings),
        backend_is_default=backend_is_default,
        second_backend=second,
    )


def only_platform(gpus: tuple[Gpu, ...], matrix: Matrix) -> str:
    """Return the one platform on which all of these GPUs exist, or an empty string if there is none such."""
    platforms = {matrix.gpus.only_platform(gpu) or "" for gpu in gpus}
    return platforms.pop() if len(platforms) == 1 else ""


def _target_arch(requested: str, os: str, *, is_apple: bool) -> str:
    """Return the CPU architecture that was asked for, or else the likely one for the OS."""
    if requested:
        arch = normalise_arch(os, requested)
    elif os == host_os() and not is_apple:
        arch = host_arch()
    else:
        arch = "arm64" if os == "macos" else "x86_64"
    if f"{os}-{arch}" not in PLATFORMS:
        known = [platform.partition("-")[2] for platform in PLATFORMS if platform.startswith(os)]
        raise UsageError(
            f"the matrix has nothing for {os} on {arch}", f"Pass --arch {' or --arch '.join(known)}."
        )
    return arch


def default_backend(gpus: tuple[Gpu, ...], os: str, arch: str, matrix: Matrix) -> tuple[str, str, str]:
    """Return the backend for these GPUs when none is named, the one to fall back on, and the reason.

    That is the vendor's first backend that has a stack with kernels for all of the GPUs, or else its first.
    The GPU table can put another before it, and only then is there one to fall back on.
    """
    names = [
        name
        for name, entry in matrix.catalog.backends.items()
        if entry.vendor == gpus[0].vendor and os in entry.os
    ]
    serving = [
        name
        for name in names
        if any(
            all(has_kernels(stack.architectures, gpu.arch) for gpu in gpus)
            for stack in matrix.stacks_for(f"{os}-{arch}", name)
        )
    ]
    second = ""
    for name in serving[1:]:
        if all(matrix.gpus.first_backend(gpu) == name for gpu in gpus):
            second, serving = serving[0], [name, serving[0]]
    why = f"the default for the {gpus[0].name} on {os}"
    if len(serving) > 1:
        why += f"; --backend {serving[1]} is the other way"
    return (serving or names)[0], second, why


def parse_python(text: str) -> str:
    """Return the major and minor version in `text`, or those of the running Python if `text` is empty."""
    if not text:
        return host_python()
    if version := re.fullmatch(r"(3\.(?:0|[1-9][0-9]?))(\.[0-9]+)?", text.strip()):
        return version[1]
    raise UsageError(f"{text!r} is not a Python version", "Give its major and minor, such as --python 3.11.")


def parse_driver(text: str) -> str | None:
    """Return a checked NVIDIA driver version, or None if `text` is empty.

    A number under 100 is refused, since it is the CUDA version that nvidia-smi prints beside the driver's.
    """
    try:
        if text and int(dotted(text.strip()).partition(".")[0]) < 100:
            raise ValueError
    except ValueError:
        fix = "Give the `Driver Version` that nvidia-smi prints, such as 535.104, not its CUDA version."
        raise UsageError(f"{text!r} is not a driver version", fix) from None
    return text.strip() or None


def _parse_zluda(text: str) -> str | None:
    """Return a checked ZLUDA version, or None if `text` is empty."""
    try:
        return zluda_version(text) if text else None
    except ValueError:
        raise UsageError(f"{text!r} is not a ZLUDA version", "Give one such as --zluda 3.9.5.") from None

"""Checks of whether a build of torch works on a target."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.version import Version

from lora_env import finding_ids
from lora_env.findings import Finding
from lora_env.matrix.checks.target import TargetChecks
from lora_env.matrix.flavours import Flavour, has_kernels, labelled
from lora_env.matrix.lookup import TORCH, BuildLookup
from lora_env.target import numbers


def check_torch(lookup: BuildLookup, checks: TargetChecks, version: Version) -> Iterator[Finding]:
    """Yield what is wrong with this torch on the target. A wrong backend is reported alone."""
    flavour, stack, build = (
        lookup.flavour(TORCH, version),
        lookup.stack(version),
        lookup.build(TORCH, version),
    )
    torch = labelled(version, flavour)
    backend = checks.target.backend

    if flavour and (wrong_backend := checks.backend(TORCH, torch, flavour)):
        yield wrong_backend
        return
    if known := stack or build:
        yield from checks.python(TORCH, torch, known.pythons)
    if flavour:
        architectures = _architectures(lookup, backend, version, flavour)
        missing_kernels = list(checks.kernels(TORCH, torch, architectures))
        yield from missing_kernels or _check_own_kernels(checks, torch, flavour, architectures)
        yield from () if missing_kernels else _check_compiler(checks, torch, flavour)
        yield from checks.driver(TORCH, torch, flavour, stack.driver if stack else "")

    # Every build runs on the CPU, so a CPU target also accepts the torch of another backend's stack.
    if stack is None and not (backend == "cpu" and _is_in_any_stack(lookup, torch)):
        message = f"torch {torch} is in no known-good stack for {backend} on this platform"
        fix = "Leave torch unpinned to get one that is; if it is new, lock with --allow-unlisted."
        yield Finding(finding_ids.UNVERIFIED, "warning", (TORCH,), message, fix)


def _architectures(lookup: BuildLookup, backend: str, torch: Version, flavour: Flavour) -> tuple[str, ...]:
    """Return the GPU architectures that this torch serves, from the most direct source that has them."""
    build = lookup.build(TORCH, torch)
    # Under ZLUDA a CUDA build serves AMD's cards, which only its stack lists.
    if build and build.architectures and backend == flavour.family:
        return build.architectures
    if stack := lookup.stack(torch):
        return stack.architectures
    # An unknown release is assumed to serve no card that every known build of its flavour leaves out.
    same_flavour = (stack for stack in lookup.stacks if stack.flavour == flavour)
    return tuple(dict.fromkeys(arch for stack in same_flavour for arch in stack.architectures))


def _check_own_kernels(
    checks: TargetChecks, torch: Version, flavour: Flavour, architectures: tuple[str, ...]
) -> Iterator[Finding]:
    """Yield an error for each GPU that needs kernels for its exact architecture and gets none.

    Most NVIDIA GPUs also run kernels built for an earlier minor of their architecture. Some, such as the
    Jetson Orin, do so only from a certain CUDA release on.
    """
    if not architectures or flavour.family != "cuda":
        return
    for gpu in checks.target.gpus:
        since = checks.matrix.gpus.own_kernels_below(gpu)
        if not since or numbers(flavour.runtime) >= numbers(since):
            continue
        usable = [arch for arch in architectures if arch == gpu.arch or arch.startswith("compute")]
        if not has_kernels(usable, gpu.arch):
            message = (
                f"torch {torch} has no {gpu.arch} kernels, which the {gpu.name} needs before CUDA {since}"
            )
            fix = f"Use a build for CUDA {since} or later, or one that has {gpu.arch}."
            yield Finding(finding_ids.GPU_UNSUPPORTED, "error", (TORCH,), message, fix)


def _check_compiler(checks: TargetChecks, torch: Version, flavour: Flavour) -> Iterator[Finding]:
    """Yield an error for each GPU that this CUDA cannot compile for.

    That a build's kernels load on a GPU is not enough, since torch compiles some operators at first use.
    """
    for gpu in checks.target.gpus if flavour.family == "cuda" and not flavour.is_major_only else ():
        since = checks.matrix.gpus.min_cuda(gpu)
        if since and numbers(flavour.runtime) < numbers(since):
            message = (
                f"torch {torch} compiles some operators at first use, "
                f"and its {flavour.in_words} cannot compile for the {gpu.name}"
            )
            fix = f"Use a build for CUDA {since} or later."
            yield Finding(finding_ids.GPU_UNSUPPORTED, "error", (TORCH,), message, fix)


def _is_in_any_stack(lookup: BuildLookup, torch: Version) -> bool:
    return any(stack.build == torch for stack in lookup.matrix.stacks(lookup.platform))

"""Notes and warnings about a lock that works, but perhaps not in the way that the user expects."""

from __future__ import annotations

from collections.abc import Iterator

from lora_env import finding_ids
from lora_env.findings import Finding
from lora_env.lockfile.model import Lock
from lora_env.matrix.judge import TORCH, Judge
from lora_env.matrix.load import Matrix
from lora_env.resolve.root_requirements import ASKED
from lora_env.target import Gpu


def advice_for(lock: Lock, matrix: Matrix) -> Iterator[Finding]:
    """Yield what the user should know about a lock that has just been made."""
    judge = Judge(lock.with_its_facts(matrix), lock.target)
    for gpu, version in gfx_overrides(lock, judge):
        message = f"the {gpu.name} needs HSA_OVERRIDE_GFX_VERSION={version}, which `sync` sets in the venv"
        yield Finding(finding_ids.GFX_OVERRIDE, "note", (TORCH,), message)
    yield from _cuda_packages_on_other_backends(lock, matrix)
    if lock.zluda:
        yield from matrix.zluda.rocblas_warnings(lock.target.gpus)
    yield from _missing_gpu_plugins(lock, judge)


def gfx_overrides(lock: Lock, judge: Judge) -> Iterator[tuple[Gpu, str]]:
    """Yield each Radeon that must run a similar card's kernels, with the override that makes it do so."""
    stack = judge.stack(lock.builds.get(TORCH))
    if stack and lock.target.backend == "rocm":
        for gpu in lock.target.gpus:
            if version := judge.borrowed_kernels(gpu, stack.architectures):
                yield gpu, version


def _cuda_packages_on_other_backends(lock: Lock, matrix: Matrix) -> Iterator[Finding]:
    """Warn of each CUDA-only package that the user listed for a target without CUDA."""
    backend = lock.target.backend
    if backend in ("cuda", "zluda"):
        return
    for package in lock.packages:
        entry = matrix.catalog.package(package.name)
        if entry.is_gpu_library and entry.source_build == "never" and package.needed_by == (ASKED,):
            message = f"{package.name} is for NVIDIA's CUDA, and cannot use the {backend} backend"
            fix = "Leave it out for this target."
            yield Finding(finding_ids.CUDA_MISMATCH, "warning", (package.name,), message, fix)


def _missing_gpu_plugins(lock: Lock, judge: Judge) -> Iterator[Finding]:
    """Warn of each package, such as jax, that is locked without the plugin through which it uses a GPU."""
    if lock.target.backend == "cpu":
        return
    catalog, builds = judge.matrix.catalog, lock.builds
    stack = judge.stack(builds.get(TORCH))
    for name in catalog.plugin_hosts:
        column = catalog.package(name).plugin_column
        if name in builds and not any(catalog.package(other).column == column for other in builds):
            cell = stack.cells[column] if stack else None
            reason = f": {cell.unavailable}" if cell and cell.unavailable else ""
            message = f"{name} {builds[name]} is locked without a GPU plugin{reason}"
            yield Finding(finding_ids.CPU_BUILD, "warning", (name,), message)

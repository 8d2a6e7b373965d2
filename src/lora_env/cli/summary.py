"""A lock in a few lines."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from lora_env import finding_ids
from lora_env.files import display_path
from lora_env.findings import Finding
from lora_env.lockfile.model import Lock, LockedPackage
from lora_env.matrix.flavours import public
from lora_env.matrix.judge import TORCH, Judge
from lora_env.matrix.load import Matrix
from lora_env.matrix.stacks import EVIDENCE
from lora_env.resolve.root_requirements import ADDED, ASKED
from lora_env.text import counted, size_in_words


def as_json(path: Path, lock: Lock) -> dict[str, object]:
    return {
        "path": display_path(path),
        "stack": lock.stack,
        "unlisted": {n: str(v) for n, v in lock.unlisted.releases.items()} if lock.unlisted else {},
        "flavour": lock.flavour,
        "backend": lock.target.backend,
        "python": lock.target.python,
        "packages": {package.name: str(package.version) for package in lock.packages},
    }


def download_size(packages: list[LockedPackage]) -> str:
    files = [(package.name, package.files[0].size) for package in packages if package.files]
    unknown = [name for name, size in files if size is None]
    total = size_in_words(sum(size or 0 for _, size in files))
    if len(unknown) == len(files) and unknown:
        return "unknown: the index gives no sizes"
    names = ", ".join(unknown) if len(unknown) <= 4 else counted(len(unknown), "package")
    return f"{total}, plus {names} (size unknown)" if unknown else total


def rows(lock: Lock, matrix: Matrix, why: str) -> Iterator[tuple[str, str]]:
    judge, builds = Judge(lock.with_its_facts(matrix), lock.target), lock.builds
    if TORCH not in builds:
        yield "stack", "none: nothing here needs torch"
    else:
        stack = judge.stack(builds[TORCH])
        members = [
            f"{name} {public(builds[name])}"
            for name, entry in matrix.catalog.packages.items()
            if entry.column and name in builds
        ]
        members += [f"ZLUDA {lock.zluda.version}"] if lock.zluda else []
        yield "stack", ", ".join([f"torch {public(builds[TORCH])} ({lock.flavour})", *members])
        yield "why", why
        yield (
            "evidence",
            "unlisted: read from the wheels for this lock; not installed, not tried on hardware"
            if lock.unlisted
            else f"{stack.evidence}: {EVIDENCE[stack.evidence]}"
            if stack
            else "none: it is not a known-good stack",
        )
        flavour = judge.flavour(TORCH, builds[TORCH])
        if lock.zluda:
            sdks = matrix.zluda.sdks_for(lock.zluda.hip_sdks, lock.target.gpus)
            yield "driver", f"AMD's, with HIP SDK {' or '.join(sdks)}"
        elif flavour and (
            needed := stack.driver if stack else matrix.catalog.min_driver(flavour, lock.target.os)
        ):
            oldest = max([needed, *filter(None, map(matrix.gpus.min_driver, lock.target.gpus))])
            yield "driver", f"NVIDIA {oldest} or later ({flavour.in_words})"
    if added := [package.name for package in lock.packages if package.needed_by == (ADDED,)]:
        yield (
            "added",
            f"{', '.join(added)}, which trainers expect beside torch (--no-torchvision leaves it out)",
        )
    yield "download", download_size(list(lock.packages))


def advice(lock: Lock, matrix: Matrix) -> Iterator[Finding]:
    """What works, but not as the user may expect."""
    judge, builds = Judge(lock.with_its_facts(matrix), lock.target), lock.builds
    stack = judge.stack(builds.get(TORCH))
    for gpu in lock.target.gpus:
        if (
            stack
            and lock.target.backend == "rocm"
            and (override := judge.borrowed_kernels(gpu, stack.architectures))
        ):
            message = (
                f"the {gpu.name} needs HSA_OVERRIDE_GFX_VERSION={override}, which `sync` sets in the venv"
            )
            yield Finding(finding_ids.GFX_OVERRIDE, "note", (TORCH,), message)
    for package in lock.packages if lock.target.backend not in ("cuda", "zluda") else ():
        entry = matrix.catalog.package(package.name)
        if (entry.fault, entry.source_build, package.needed_by) == (
            finding_ids.CUDA_MISMATCH,
            "never",
            (ASKED,),
        ):
            message = f"{package.name} is for NVIDIA's CUDA, and cannot use the {lock.target.backend} backend"
            yield Finding(
                finding_ids.CUDA_MISMATCH,
                "warning",
                (package.name,),
                message,
                "Leave it out for this target.",
            )
    if lock.zluda:
        yield from matrix.zluda.rocblas_warnings(lock.target.gpus)
    for host in matrix.catalog.plugin_hosts:
        column = matrix.catalog.package(host).plugin_column
        if (
            host in builds
            and lock.target.backend != "cpu"
            and not any(matrix.catalog.package(n).column == column for n in builds)
        ):
            cell = stack.cells[column] if stack else None
            reason = f": {cell.unavailable}" if cell and cell.unavailable else ""
            yield Finding(
                finding_ids.CPU_BUILD,
                "warning",
                (host,),
                f"{host} {builds[host]} is locked without a GPU plugin{reason}",
            )

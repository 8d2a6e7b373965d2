"""Say where a lock's prebuilt wheels come from, and which packages stand in for others."""

from __future__ import annotations

from collections.abc import Iterator

from lora_env import finding_ids
from lora_env.findings import Finding
from lora_env.matrix.judge import TORCH
from lora_env.resolve.extensions.no_wheel import untrusted_builders
from lora_env.resolve.solver.release_files import Candidate
from lora_env.resolve.solver.solve import Solution
from lora_env.resolve.stacks.extension_fit import ExtensionFit, installable_wheels


def extension_notes(solution: Solution) -> Iterator[Finding]:
    """Yield what the user should know about the choices that the extensions' files have led to."""
    finder = solution.provider.finder
    for name, candidate in sorted(solution.chosen.items()):
        if (fit := finder.extension_fit(name)) and not candidate.direct:
            yield from _origin(fit, candidate) if candidate.is_recorded else _newer_elsewhere(fit, candidate)
    yield from _unknown_builders(solution)
    for name, port in sorted(solution.provider.ports.items()):
        if port in solution.chosen and name not in solution.chosen:
            message = f"{port} meets the requirements on {name}, being its port for this target"
            yield Finding(finding_ids.SUBSTITUTED, "note", (port, name), message)
    for name, kept in sorted(solution.stand_ins.items()):
        message = f"{kept} is kept and {name} is left out, since the two overwrite each other's files"
        if finder.judge.matrix.catalog.package(name).is_gpu_library and TORCH in solution.needed_by[kept]:
            fix = f"What needs {name} may not reach the GPU. A stack of its CUDA would serve both."
            yield Finding(finding_ids.SUBSTITUTED, "warning", (kept, name), message, fix)
        else:
            yield Finding(finding_ids.SUBSTITUTED, "note", (kept, name), message)


def _unknown_builders(solution: Solution) -> Iterator[Finding]:
    """Yield a warning for each trusted name that no extension's file has, since it is probably misspelt."""
    finder = solution.provider.finder
    matrix, unknown, known = finder.judge.matrix, set(finder.inputs.wanted.trust), set[str]()
    for name in sorted(matrix.extension_names, key=lambda name: name not in solution.chosen):
        if not unknown <= known and (extension := matrix.extension(name)):
            known |= {wheel.builder for wheel in extension.wheels}
    for name in sorted(unknown - known):
        message = f"{name} is trusted, but the matrix has no wheel from a builder of that name"
        fix = f"Its builders are {', '.join(sorted(known))}."
        yield Finding(finding_ids.PREBUILT_WHEEL, "warning", (), message, fix)


def _origin(fit: ExtensionFit, candidate: Candidate) -> Iterator[Finding]:
    extension = fit.extension
    wheel = extension.wheel_of(candidate.source)
    hashed = f"is on record from {wheel.source}" if wheel.sha256 else "was taken from a download of it"
    message = f"{extension.origin_of(wheel)}; its hash {hashed}, and `sync` enforces it"
    yield Finding(finding_ids.PREBUILT_WHEEL, "note", (extension.name,), message)


def _newer_elsewhere(fit: ExtensionFit, candidate: Candidate) -> Iterator[Finding]:
    """Yield a note if third parties have wheels of a later major version than the one that was locked."""
    assert candidate.version
    name, target = fit.extension.name, fit.judge.target
    wheels = installable_wheels(fit.extension, target.platform, target.python)
    newer = [wheel for wheel in wheels if wheel.build.major > candidate.version.major]
    if builders := untrusted_builders(fit, newer):
        message = (
            f"{name} {candidate.version} is locked, and {name} {max(wheel.build.major for wheel in newer)} "
            f"has wheels only from third parties: {', '.join(builders)}"
        )
        fix = f"To run such a build, pass --trust {builders[0]}."
        yield Finding(finding_ids.PREBUILT_WHEEL, "note", (name,), message, fix)

"""Checks of whether a package in `builds/`, such as xformers, works beside a torch and on a target."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.version import Version

from lora_env import finding_ids
from lora_env.findings import Finding
from lora_env.matrix.builds import Build
from lora_env.matrix.checks.target import TargetChecks
from lora_env.matrix.flavours import Flavour, is_foreign, labelled, public
from lora_env.matrix.labels import admits_torch, read_label
from lora_env.matrix.lookup import TORCH, BuildLookup
from lora_env.matrix.stacks import Stack


def check_extension(
    lookup: BuildLookup, checks: TargetChecks, name: str, version: Version, torch: Version | None
) -> Iterator[Finding]:
    """Yield what is wrong with a package's binaries, as far as the matrix or the version's label tells."""
    torch_in_label = next(iter(read_label(version.local).torches), None)
    build, flavour = lookup.build(name, version), lookup.flavour(name, version)
    reference = build or _other_build_of_release(lookup, name, version)
    built_for = reference.torch if reference else torch_in_label
    torch_flavour = lookup.flavour(TORCH, torch) if torch else None

    if build:
        yield from checks.python(name, version, build.pythons)
    if torch and built_for and not admits_torch(built_for, torch):
        wanted, actual = str(built_for).removeprefix("=="), labelled(torch, torch_flavour)
        message = f"{name} {version} was built for torch {wanted}, not {actual}"
        fix = f"Use the {name} made for your torch."
        yield Finding(finding_ids.TORCH_MISMATCH, "error", (name, TORCH), message, fix)
    elif torch and torch_flavour and flavour:
        same_minor = bool(reference and reference.same_runtime)
        yield from _check_runtime(checks, name, version, flavour, torch, torch_flavour, same_minor=same_minor)
    if flavour and flavour.family == "cuda" and checks.target.backend == "cuda":
        yield from checks.kernels(name, version, reference.architectures if reference else ())
        if torch is None:  # Otherwise the driver is checked for torch.
            yield from checks.driver(name, version, flavour)
    if build and build.libraries is not None:
        yield from _check_bundled_libraries(checks, build, torch_flavour, lookup.stack(torch))


def _other_build_of_release(lookup: BuildLookup, name: str, version: Version) -> Build | None:
    """Return a build of the same release to stand in for an unknown one, preferring a build with kernels.

    Every published build of a release is made for the same torch, whatever its flavour and platform.
    """
    builds = {} if is_foreign(version) else lookup.matrix.builds(name).get(public(version), {})
    return max(builds.values(), key=lambda build: bool(build.architectures), default=None)


def _check_runtime(
    checks: TargetChecks,
    name: str,
    version: Version,
    flavour: Flavour,
    torch: Version,
    torch_flavour: Flavour,
    *,
    same_minor: bool,
) -> Iterator[Finding]:
    """Yield an error if the extension was built for another GPU runtime than torch was.

    The major versions must agree. With `same_minor`, the minor versions must agree too.
    """
    if checks.backend(TORCH, torch, torch_flavour):
        return  # torch itself is the wrong build, so it is no standard for the extension.
    if flavour.family == "cpu":
        if wrong_backend := checks.backend(name, labelled(version, flavour), flavour):
            yield wrong_backend
        return
    majors_differ = (flavour.family, flavour.major) != (torch_flavour.family, torch_flavour.major)
    if flavour.family != "mps" and (majors_differ or (same_minor and flavour != torch_flavour)):
        message = (
            f"{name} {version} was built for {flavour.in_words}, "
            f"and torch {labelled(torch, torch_flavour)} for {torch_flavour.in_words}"
        )
        fix = f"Use a {torch_flavour} build of {name}."
        if torch_flavour.family == "cpu":  # Many extensions have no such build.
            fix = f"Use a {flavour} build of torch. For the CPU, remove {name}, unless it has a cpu build."
        yield Finding(finding_ids.CUDA_MISMATCH, "error", (name, TORCH), message, fix)


def _check_bundled_libraries(
    checks: TargetChecks, build: Build, torch_flavour: Flavour | None, stack: Stack | None
) -> Iterator[Finding]:
    """Yield an error if a wheel with one library per runtime, like bitsandbytes, has none that works."""
    name, target = build.package, checks.target
    finding_id = checks.matrix.catalog.package(name).fault
    fix = f"Use another version of {name}."
    if not build.libraries:
        message = f"{name} {build.version} holds no library for {target.platform}"
        yield Finding(finding_id, "error", (name,), message, fix)
    elif torch_flavour and (library := build.library_for(checks.matrix.catalog.as_reported(torch_flavour))):
        if target.backend == torch_flavour.family:
            yield from checks.kernels(
                name,
                build.version,
                build.libraries[library],
                finding_id,
                torch_architectures=stack.architectures if stack else None,
            )
    elif torch_flavour:
        bundled = " ".join(build.libraries)
        message = f"{name} {build.version} holds no library for {torch_flavour.in_words}, only {bundled}"
        yield Finding(finding_id, "error", (name, TORCH), message, fix)

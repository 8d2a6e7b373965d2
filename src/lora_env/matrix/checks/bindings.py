"""Checks of a package outside the stacks' columns, by its file in `extensions/` and by its label."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from packaging.version import Version

from lora_env import finding_ids
from lora_env.finding_ids import FindingId
from lora_env.findings import Finding, Severity
from lora_env.matrix.checks.target import TargetChecks
from lora_env.matrix.extensions import FAILS, SKIPS, Binding, Extension, binding_in_label
from lora_env.matrix.flavours import Flavour, has_kernels, labelled
from lora_env.matrix.labels import admits_torch
from lora_env.matrix.load import Matrix
from lora_env.matrix.lookup import TORCH, BuildLookup
from lora_env.values import replace


def check_binding(
    lookup: BuildLookup,
    checks: TargetChecks,
    name: str,
    version: Version,
    torch: Version | None,
    extras: frozenset[str] = frozenset(),
) -> Iterator[Finding]:
    """Yield what is wrong with a package on the target and beside this torch."""
    extension = lookup.matrix.extension(name)
    if not (extension or version.local):
        return
    binding = extension.binding(version, lookup.platform, extras) if extension else binding_in_label(version)
    installed = lookup.build(name, version)
    if installed and installed.flavour:
        binding = replace(binding, flavour=installed.flavour, caution="")
    if extension and extension.unrelated_on_pypi and not version.local:
        message = f"{name} {version} is PyPI's, which {extension.unrelated_on_pypi}"
        fix = f"If you mean the extension for torch, ask for {name} without that version."
        yield Finding(finding_ids.LIBRARY_MISMATCH, "warning", (name,), message, fix)
        return
    on_target = list(_check_target(checks, extension, name, version, binding))
    torch_flavour = lookup.flavour(TORCH, torch) if torch else None
    if not (extension and extension.on_mismatch == SKIPS):
        # If the two share a CUDA, the driver is checked for torch.
        if binding.flavour and not _same_major(binding.flavour, torch_flavour):
            on_target += checks.driver(name, version, binding.flavour)
        yield from on_target
    if torch:
        pair = _Pair(checks, extension, name, version, labelled(torch, torch_flavour), torch_flavour)
        yield from pair.check(binding, has_linked=bool(installed and version.local))
    if binding.caution:
        yield Finding(finding_ids.UNVERIFIED, "warning", (name,), f"{name} {version} {binding.caution}")


def _same_major(one: Flavour, other: Flavour | None) -> bool:
    return other is not None and (one.family, one.major) == (other.family, other.major)


def _check_target(
    checks: TargetChecks, extension: Extension | None, name: str, version: Version, binding: Binding
) -> Iterator[Finding]:
    """Yield an error if the build cannot use the target's GPUs."""
    target, flavour = checks.target, binding.flavour
    family = checks.matrix.catalog.backends[target.backend].family
    if extension and flavour and flavour.family not in ("cpu", family) and target.backend != "cpu":
        card = target.gpu_names or f"{target.backend} GPU"
        message = f"{name} {version} was built for {flavour.in_words}, which the {card} cannot run"
        fix = f"Use a {family} build of {name} if there is one, or remove it."
        yield Finding(finding_ids.CUDA_MISMATCH, "error", (name,), message, fix)
    if target.backend != "cuda":
        return
    floor = [binding.oldest_gpu.replace("sm", "compute")]
    too_old = [gpu for gpu in target.gpus if binding.oldest_gpu and not has_kernels(floor, gpu.arch)]
    for gpu in too_old:
        message = (
            f"{name} {version} needs a GPU of {binding.oldest_gpu} or later, not {gpu.name} ({gpu.arch})"
        )
        fix = f"Remove {name}, and do not use the trainer's options that need it."
        yield Finding(finding_ids.GPU_UNSUPPORTED, "error", (name,), message, fix)
    if not too_old:
        yield from checks.kernels(name, version, binding.architectures)


class _Pair:
    """One version of a package beside one build of torch."""

    def __init__(
        self,
        checks: TargetChecks,
        extension: Extension | None,
        name: str,
        version: Version,
        torch: Version,
        torch_flavour: Flavour | None,
    ) -> None:
        self._checks, self._extension = checks, extension
        self._name, self._version = name, version
        self._torch, self._torch_flavour = torch, torch_flavour

    def check(self, binding: Binding, *, has_linked: bool) -> Iterator[Finding]:
        """Yield a finding if the package is for another torch, and one if it is for another CUDA.

        `has_linked` says that the installed binaries of a labelled version were read. The link check then
        decides whether they load, and what the label says of torch is only a warning.
        """
        if fault := self._wrong_release(binding) or self._wrong_abi(binding):
            yield replace(fault, severity="warning") if has_linked else fault
        if fault := self._wrong_runtime(binding):
            yield fault

    def _finding(self, finding_id: FindingId, how: str, fix: str) -> Finding:
        extension = self._extension
        severity: Severity = "warning" if extension and extension.on_mismatch != FAILS else "error"
        effect = f", so {extension.effect}" if extension and extension.effect else ""
        message = f"{self._name} {self._version} was built {how}{effect}"
        return Finding(finding_id, severity, (self._name, TORCH), message, fix)

    def _wrong_release(self, binding: Binding) -> Finding | None:
        if not binding.torches or any(admits_torch(one, self._torch) for one in binding.torches):
            return None
        how = f"for torch {str(binding.torches[0]).removeprefix('==')}, not {self._torch}"
        return self._finding(finding_ids.TORCH_MISMATCH, how, f"Use the {self._name} made for your torch.")

    def _wrong_abi(self, binding: Binding) -> Finding | None:
        catalog = self._checks.matrix.catalog
        torch_is_new = catalog.has_cxx11_abi(self._torch, self._checks.target.platform)
        if binding.cxx11_abi is None or torch_is_new in (None, binding.cxx11_abi):
            return None
        if catalog.has_only_cxx11_abi(self._torch):
            return None  # No wheel can be built otherwise for such a torch, whatever its label says.
        own, other = ("new", "old") if binding.cxx11_abi else ("old", "new")
        how = f"with the {own} C++ ABI, and torch {self._torch} with the {other} one"
        fix = f"Let `lora-env lock` choose the wheel of {self._name}, or use another torch."
        return self._finding(finding_ids.TORCH_MISMATCH, how, fix)

    def _wrong_runtime(self, binding: Binding) -> Finding | None:
        flavour, torch_flavour = binding.flavour, self._torch_flavour
        if not (flavour and torch_flavour) or flavour.family in ("cpu", "mps"):
            return None
        # A torch that is itself the wrong build for the target is no standard for the extension.
        if _same_major(flavour, torch_flavour) or self._checks.backend(TORCH, self._torch, torch_flavour):
            return None
        how = f"for {flavour.in_words}, and torch {self._torch} for {torch_flavour.in_words}"
        fix = f"Use a {torch_flavour} build of {self._name}."
        finding = self._finding(finding_ids.CUDA_MISMATCH, how, fix)
        may_ignore_torch = not (self._extension or binding.torches) and torch_flavour.family == "cpu"
        return replace(finding, severity="warning") if may_ignore_torch else finding


def overlapping(matrix: Matrix, names: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield each pair of these packages that own the same files, first the one whose file says so."""
    for name in sorted(matrix.extension_names.intersection(names)):
        extension = matrix.extension(name)
        yield from (
            ((name, other) for other in extension.shares_files_with if other in names) if extension else ()
        )


def check_overlaps(matrix: Matrix, versions: Mapping[str, Version]) -> Iterator[Finding]:
    """Yield a warning for each pair of packages of which one overwrites the other's files."""
    for pair in overlapping(matrix, versions):
        message = " and ".join(f"{name} {versions[name]}" for name in pair) + " overwrite each other's files"
        fix = "Uninstall both, then install only the one that you need."
        yield Finding(finding_ids.DUPLICATE_INSTALL, "warning", pair, message, fix)

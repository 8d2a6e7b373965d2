"""Putting an installed environment, a pasted list or a lock before the judge, for `check`."""

from __future__ import annotations

from collections.abc import Sequence

from lora_env import finding_ids
from lora_env.environment.environments import Environment
from lora_env.environment.installed import read_environment
from lora_env.environment.inventory import Inventory
from lora_env.environment.link_check import LinkCheck
from lora_env.environment.overlaps import duplicates, overwritten
from lora_env.environment.package_lists import facts_in, read_paste
from lora_env.environment.system_libraries import shadowing
from lora_env.environment.system_parts import missing_system_parts
from lora_env.environment.unmet_bounds import unmet_bounds
from lora_env.environment.visual_cpp import runtime_fault
from lora_env.errors import UsageError
from lora_env.findings import Finding
from lora_env.lockfile.model import Lock
from lora_env.machine.host import host_arch, host_os, host_python
from lora_env.matrix.judge import TORCH, Judge, once_each
from lora_env.matrix.load import Matrix
from lora_env.operations.steps.imports_read import ImportsRead, not_read
from lora_env.operations.workspace import Workspace
from lora_env.resolve.request import NO_IMPORT_CHECK
from lora_env.target import Target, TargetSpec
from lora_env.values import Struct, replace


class Verdict(Struct, frozen=True):
    """The packages that were examined, the target that they were judged for, and what is wrong with them."""

    inventory: Inventory
    target: Target
    findings: list[Finding]
    imports: ImportsRead | None = None

    def judge(self, matrix: Matrix) -> Judge:
        """Return a judge that believes the installed binaries over their version labels."""
        return _judge(self.inventory, self.target, matrix)

    def with_findings(self, *findings: Finding) -> Verdict:
        return replace(self, findings=[*self.findings, *findings])


def examine_environment(
    workspace: Workspace,
    environment: Environment,
    given: TargetSpec,
    lock: Lock | None = None,
    *,
    import_check: bool = True,
) -> Verdict:
    """Read an installed environment and judge it.

    The environment's own OS and Python are facts, so they count before those of a lock or the settings.
    """
    matrix = workspace.matrix
    facts = given.with_defaults(environment.facts)
    platform = workspace.resolve_target(replace(facts, gpus=("cpu",), backend="", zluda="")).target
    inventory = read_environment(environment, platform, matrix)
    spec = (
        TargetSpec(os=platform.os, arch=platform.arch, python=platform.python)
        .with_defaults(_completed_from(lock, given, workspace.matrix))
        .with_defaults(TargetSpec(zluda=inventory.facts.zluda))
        .with_defaults(workspace.settings.target)
    )
    target, notes = _target_for(workspace, spec, inventory)
    links, imports = LinkCheck(environment, matrix.catalog, target.os), ImportsRead(NO_IMPORT_CHECK)
    if import_check and workspace.settings.import_check:
        from lora_env.operations.steps.import_check import read_installed  # It loads the import reader.

        imports = read_installed(workspace, environment, target, links, lock)
    # The stack's packages exist for their binaries. Of any other, only its code shows that one is needed.
    explained = {finding.packages[0] for finding in imports.findings if TORCH in finding.packages[1:]}
    unlinked = [
        finding if matrix.governs(finding.packages[0]) else replace(finding, severity="warning")
        for finding in links.findings()
        if matrix.governs(finding.packages[0]) or finding.packages[0] not in explained
    ]
    findings = imports.joined_with(_faults(inventory, target, matrix, environment, unlinked))
    return Verdict(inventory, target, [*findings, *notes], imports)


def examine_package_list(
    workspace: Workspace,
    text: str,
    name: str,
    given: TargetSpec,
    lock: Lock | None = None,
    *,
    import_check: bool = True,
) -> Verdict:
    """Judge the output of `pip freeze` or the like. `name` says where the text came from, for messages."""
    matrix = workspace.matrix
    facts = facts_in(text, matrix)
    spec = (
        _completed_from(lock, given, workspace.matrix)
        .with_defaults(facts)
        .with_defaults(workspace.settings.target)
    )
    for_markers = spec.with_defaults(TargetSpec(os=host_os(), arch=host_arch(), python=host_python()))
    inventory = read_paste(text, for_markers, matrix)
    inventory.facts = facts
    if not inventory.versions:
        fix = "Give the output of pip freeze, pip list, conda list or python -m torch.utils.collect_env."
        raise UsageError(f"no package with a version was found in {name}", fix)
    target, notes = _target_for(workspace, spec, inventory)
    if TORCH not in inventory.versions:
        message = "the list has no torch, so nothing was checked against it"
        fix = "If the list was cut short, paste all of it."
        notes.append(Finding(finding_ids.NO_TORCH, "note", (), message, fix))
    imports = ImportsRead(NO_IMPORT_CHECK)
    if import_check and workspace.settings.import_check and workspace.options.offline:
        imports = not_read("--offline was given", "Run this again without it.")
    elif import_check and workspace.settings.import_check:
        from lora_env.operations.steps.list_imports import read_listed  # It loads httpx.

        imports = read_listed(workspace, inventory.versions, target, lock)
    findings = imports.joined_with(_faults(inventory, target, matrix, None))
    return Verdict(inventory, target, [*findings, *notes], imports)


def examine_lock(workspace: Workspace, lock: Lock, given: TargetSpec) -> Verdict:
    """Judge a lock for its own target, or for the one that is given."""
    target = lock.target
    if given != TargetSpec():
        target = workspace.resolve_target(_completed_from(lock, given, workspace.matrix)).target
    if (target.platform, target.python) == (lock.target.platform, lock.target.python):
        findings = Judge(workspace.matrix, target).findings(lock.builds, whole=True)
    else:
        message = f"the lock is for {lock.target.platform} and Python {lock.target.python}"
        fix = "Run `lora-env lock` for this target."
        findings = [Finding(finding_ids.WRONG_PLATFORM, "error", (), message, fix)]
    if lock.edited:
        message = "the lock was edited after it was written"
        findings.append(Finding(finding_ids.STALE_LOCK, "warning", (), message, "Lock again."))
    return Verdict(Inventory(versions=lock.builds), target, findings)


def _completed_from(lock: Lock | None, given: TargetSpec, matrix: Matrix) -> TargetSpec:
    """Return the given target, with its gaps filled from the lock's target."""
    if lock is None:
        return given
    keys = ("backend", "os", "arch", "python", "driver", "zluda")
    values = {key: getattr(lock.target, key) or "" for key in keys}
    gpus = tuple(map(matrix.gpus.argument_for, lock.target.gpus))
    return given.with_defaults(TargetSpec(gpus=gpus, **values))


def _target_for(workspace: Workspace, spec: TargetSpec, inventory: Inventory) -> tuple[Target, list[Finding]]:
    """Complete the target. Where the user names no backend, the installed torch says which one is used."""
    matrix = workspace.matrix
    if not spec.backend and any(matrix.catalog.package(name).own_backend for name in inventory.versions):
        spec = replace(spec, backend="cpu")
    resolved = workspace.resolve_target(spec, gpu_optional=True)
    target, torch = resolved.target, inventory.versions.get(TORCH)
    flavour = _judge(inventory, target, matrix).flavour(TORCH, torch) if torch else None
    backends = [
        name
        for name, backend in matrix.catalog.backends.items()
        if flavour and backend.family == flavour.family and target.os in backend.os
        if not target.gpus or backend.vendor == target.gpus[0].vendor
    ]
    cpu_was_named = spec.gpus and not target.gpus
    if backends and not (spec.backend or spec.zluda or cpu_was_named):
        target = replace(target, backend=backends[0])
    findings = list(resolved.findings)
    if not (target.gpus or spec.gpus or spec.backend):
        message = "no GPU is named or found, so the packages are checked only against each other"
        fix = "Pass --gpu to check them against a card."
        findings.append(Finding(finding_ids.NO_GPU, "note", (), message, fix))
    return target, findings


def _judge(inventory: Inventory, target: Target, matrix: Matrix) -> Judge:
    return Judge(
        matrix, target, installed_builds=inventory.builds, has_gfx_override=inventory.borrows_kernels
    )


def _faults(
    inventory: Inventory,
    target: Target,
    matrix: Matrix,
    environment: Environment | None,
    unlinked: Sequence[Finding] = (),
) -> list[Finding]:
    """Return all that is wrong, apart from the imports. An installed environment's files are examined too."""
    judge = _judge(inventory, target, matrix)
    certain = judge.findings(inventory.versions)
    # A package that is installed evidently has a build for this Python, whatever the matrix lists.
    findings = [
        replace(finding, severity="warning") if finding.id == finding_ids.PYTHON_UNSUPPORTED else finding
        for finding in certain
    ]
    findings += inventory.findings
    if environment:
        # A missing package that nothing declares is only a warning, since its import may never be reached.
        missing = [f for f in judge.findings(inventory.versions, whole=True) if f not in certain]
        findings += [replace(finding, severity="warning") for finding in missing]
        findings += duplicates(environment, matrix.catalog)
        findings += overwritten(environment, matrix.catalog, target)
        findings += shadowing(environment, matrix.catalog, target.os)
        findings += missing_system_parts(
            matrix, inventory.versions, target, lambda: environment.python, environment.library_folders
        )
        if target.os == "windows" and environment.python:
            fault = runtime_fault(matrix.catalog.visual_cpp, inventory.versions, environment.python)
            findings += [fault] if fault else []
        findings += unlinked
        reported = {frozenset(finding.packages) for finding in findings}
        unmet = unmet_bounds(environment, matrix.catalog, target)
        findings += [finding for finding in unmet if frozenset(finding.packages) not in reported]
    return once_each(findings)

"""An inventory put before the judge, and compared with a lock."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from lora_env import finding_ids
from lora_env.environment.environments import Environment
from lora_env.environment.inventory import Inventory
from lora_env.environment.link_check import LinkCheck
from lora_env.environment.overlaps import duplicates, overwritten
from lora_env.environment.system_libraries import shadowing
from lora_env.environment.unmet_bounds import unmet_bounds
from lora_env.environment.venvs import Venv
from lora_env.findings import Finding
from lora_env.install.plan import PIP
from lora_env.lockfile.model import Lock
from lora_env.machine.detect import Machine
from lora_env.machine.targets import resolve_target
from lora_env.matrix.flavours import Flavour, flavour_in, labelled, public
from lora_env.matrix.judge import TORCH, Judge, once_each
from lora_env.matrix.load import Matrix
from lora_env.target import Target, TargetSpec
from lora_env.values import replace


def target_for(
    spec: TargetSpec, inventory: Inventory, matrix: Matrix, machine: Callable[[], Machine]
) -> tuple[Target, list[Finding]]:
    """Where the user names no backend, the torch that is there says which one they are using."""
    backends = matrix.catalog.backends
    if not spec.backend and any(matrix.catalog.package(name).own_backend for name in inventory.versions):
        spec = replace(spec, backend="cpu")
    aimed = resolve_target(spec, matrix, machine, gpu_optional=True)
    target, torch = aimed.target, inventory.versions.get(TORCH)
    flavour: Flavour | None = (
        Judge(matrix, target, installed_builds=inventory.builds).flavour(TORCH, torch) if torch else None
    )
    fitting = [
        name
        for name, backend in backends.items()
        if flavour and backend.family == flavour.family and target.os in backend.os
        if not target.gpus or backend.vendor == target.gpus[0].vendor
    ]
    if fitting and not (spec.backend or spec.zluda or (spec.gpus and not target.gpus)):
        target = replace(target, backend=fitting[0])
    findings = list(aimed.findings)
    if not (target.gpus or spec.gpus or spec.backend):
        message = "no GPU is named or found, so only the packages' fit with each other is checked"
        findings.append(
            Finding(finding_ids.NO_GPU, "note", (), message, "Pass --gpu to check them against a card.")
        )
    return target, findings


def judge_for(inventory: Inventory, target: Target, matrix: Matrix) -> Judge:
    return Judge(
        matrix, target, installed_builds=inventory.builds, has_gfx_override=inventory.borrows_kernels
    )


def judged(
    inventory: Inventory, target: Target, matrix: Matrix, environment: Environment | None
) -> list[Finding]:
    judge = judge_for(inventory, target, matrix)
    certain = judge.findings(inventory.versions)
    # What is installed evidently has a build for its Python, whatever the matrix lists.
    findings = [
        replace(f, severity="warning") if f.id == finding_ids.PYTHON_UNSUPPORTED else f for f in certain
    ]
    findings += inventory.findings
    if environment:
        # An undeclared import that is missing may never be reached.
        missing = [f for f in judge.findings(inventory.versions, whole=True) if f not in certain]
        findings += [replace(finding, severity="warning") for finding in missing]
        findings += duplicates(environment, matrix.catalog)
        findings += overwritten(environment, matrix.catalog, target)
        findings += shadowing(environment, matrix.catalog, target.os)
        findings += LinkCheck(environment, matrix.catalog, target.os).findings()
        told = {frozenset(finding.packages) for finding in findings}
        unmet = unmet_bounds(environment, matrix.catalog, target)
        findings += [finding for finding in unmet if frozenset(finding.packages) not in told]
    order = ("error", "warning", "note")
    return sorted(once_each(findings), key=lambda finding: order.index(finding.severity))


def differences(
    lock: Lock, inventory: Inventory, environment: Environment | None, matrix: Matrix
) -> Iterator[Finding]:
    """A pasted list may be partial, so what it lacks is a difference only for an installed environment."""
    fix = "`lora-env sync` installs the lock."

    def differs(name: str, how: str) -> Finding:
        return Finding(finding_ids.LOCK_DIFFERENCE, "error", (name,), how, fix)

    python = inventory.facts.python
    if python and python != lock.target.python:
        yield differs("python", f"the lock is for Python {lock.target.python}, not {python}")
    synced = Venv(environment.root).state().packages if environment else {}
    for package in lock.packages:
        name, have, wanted = package.name, inventory.versions.get(package.name), package.build
        if have is None:
            if environment:
                yield differs(name, f"{name} {wanted} is locked, but not installed")
            continue
        wanted = labelled(wanted, Judge(matrix, lock.target).flavour(name, wanted))
        flavours = {flavour_in(have.local), flavour_in(wanted.local)} - {None}
        if public(have) != public(wanted) or len(flavours) > 1:
            yield differs(name, f"{name} is {have}, and the lock has {wanted}")
        elif package.files and name in synced and not synced[name][0].startswith(package.files[0].sha256):
            yield differs(name, f"{name} {have} was installed from another file than the lock's")
    for name in sorted(inventory.versions.keys() - lock.builds.keys() - {PIP}):
        message = f"{name} {inventory.versions[name]} is not in the lock"
        yield Finding(
            finding_ids.LOCK_DIFFERENCE, "warning", (name,), message, "`lora-env sync --exact` removes it."
        )

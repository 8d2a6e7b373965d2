"""Comparing an environment or a pasted list with a lock, for `check LOCKFILE`."""

from __future__ import annotations

from collections.abc import Iterator

from lora_env import finding_ids
from lora_env.environment.environments import Environment
from lora_env.environment.inventory import Inventory
from lora_env.environment.venvs import Venv
from lora_env.findings import Finding
from lora_env.install.plan import PIP
from lora_env.lockfile.model import Lock
from lora_env.matrix.flavours import flavour_in, labelled, public
from lora_env.matrix.judge import Judge
from lora_env.matrix.load import Matrix


def differences_from_lock(
    lock: Lock, inventory: Inventory, environment: Environment | None, matrix: Matrix
) -> Iterator[Finding]:
    """Yield a finding for each package that is not as the lock has it.

    A pasted list may be partial, so a missing package counts only in an installed environment.
    """
    python = inventory.facts.python
    if python and python != lock.target.python:
        yield _difference("python", f"the lock is for Python {lock.target.python}, not {python}")
    judge = Judge(matrix, lock.target)
    synced = Venv(environment.root).state().packages if environment else {}
    for package in lock.packages:
        name, installed = package.name, inventory.versions.get(package.name)
        if installed is None:
            if environment:
                yield _difference(name, f"{name} {package.build} is locked, but not installed")
            continue
        locked = labelled(package.build, judge.flavour(name, package.build))
        flavours = {flavour_in(installed.local), flavour_in(locked.local)} - {None}
        if public(installed) != public(locked) or len(flavours) > 1:
            yield _difference(name, f"{name} is {installed}, and the lock has {locked}")
        elif package.files and name in synced and not synced[name][0].startswith(package.files[0].sha256):
            yield _difference(name, f"{name} {installed} was installed from another file than the lock's")
    for name in sorted(inventory.versions.keys() - lock.builds.keys() - {PIP}):
        message = f"{name} {inventory.versions[name]} is not in the lock"
        fix = "`lora-env sync --exact` removes it."
        yield Finding(finding_ids.LOCK_DIFFERENCE, "warning", (name,), message, fix)


def _difference(name: str, message: str) -> Finding:
    fix = "`lora-env sync` installs the lock."
    return Finding(finding_ids.LOCK_DIFFERENCE, "error", (name,), message, fix)

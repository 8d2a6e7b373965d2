"""Locking a changed list so that as few as possible of the locked packages move.

The resolver tries the locked versions first, but it gives one up for the newest release of an added package.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env import finding_ids
from lora_env.errors import LoraEnvError, Refusal
from lora_env.findings import Finding, errors_in
from lora_env.lockfile.model import Lock, LockedPackage
from lora_env.matrix.flavours import public
from lora_env.matrix.judge import TORCH, Judge
from lora_env.matrix.load import Matrix
from lora_env.project.inputs import Inputs
from lora_env.project.lines import Line
from lora_env.resolve.preferences import is_outside_stack
from lora_env.resolve.request import LockResult
from lora_env.text import as_command
from lora_env.values import replace

_MOST_SINGLE_TRIES = 6

Resolve = Callable[[Inputs], LockResult | LoraEnvError]


def with_least_change(
    resolve: Resolve, inputs: Inputs, before: Lock, free: Collection[str], matrix: Matrix
) -> LockResult:
    """Return a lock of the inputs in which the packages of `before` stay if they can, but for `free`."""
    first = resolve(inputs)
    if isinstance(first, LoraEnvError):
        raise first
    forced = {
        line.name
        for line in inputs.wanted.lines
        if line.name in before.builds and not line.specifier.contains(before.builds[line.name], True)
    }
    staying = {p.name: p for p in before.packages if p.files and p.name not in {*free, *forced}}

    def moved(result: LockResult) -> list[str]:
        names = (p.name for p in result.lock.packages if p.version != staying.get(p.name, p).version)
        return sorted(names, key=lambda name: name != TORCH)

    def without_moving(names: Collection[str], best: LockResult) -> LockResult | None:
        """Resolve with all pinned but for what `best` moves beyond `names`. torch decides its own stack."""
        may_move = set(moved(best)).difference(names)
        pins = {
            name: public(package.version)
            for name, package in staying.items()
            if name not in may_move and is_outside_stack(name, matrix.catalog)
        }
        lock = before if TORCH in names else best.lock
        if TORCH in lock.builds:
            stack = Judge(lock.with_its_facts(matrix), lock.target).stack(lock.builds[TORCH])
            pins[TORCH] = stack.build if stack else lock.builds[TORCH]
        result = resolve(_pinned(inputs, pins))
        if isinstance(result, Refusal):
            return None
        if isinstance(result, LoraEnvError):
            raise result
        # An old release that has to be built, or that is at fault, is worse than a move.
        is_worse = errors_in(result.findings) or _sdists(result.lock) - _sdists(first.lock)
        return None if is_worse else result

    if not (
        names := [name for name in moved(first) if name == TORCH or is_outside_stack(name, matrix.catalog)]
    ):
        return first
    best = without_moving(names, first) or first
    for name in names[:_MOST_SINGLE_TRIES] if len(names) > 1 else ():
        if name in moved(best):
            best = without_moving([name], best) or best
    if best.lock.packages == first.lock.packages:
        return first
    kept = sorted(set(names) - set(moved(best)))
    notes = [
        _not_the_newest(package, first.lock, kept)
        for package in best.lock.packages
        if package.name in free and package.build < first.lock.builds.get(package.name, package.build)
    ]
    # The pins were only a means, so the lock records the inputs without them.
    return replace(best, lock=replace(best.lock, inputs=first.lock.inputs), findings=[*best.findings, *notes])


def _pinned(inputs: Inputs, versions: Mapping[str, Version]) -> Inputs:
    pins = [
        Line(
            text=f"{name}=={version}",
            origin="the lock",
            name=name,
            specifier=SpecifierSet(f"=={version}"),
            constraint=True,
        )
        for name, version in versions.items()
    ]
    return replace(inputs, wanted=replace(inputs.wanted, lines=[*inputs.wanted.lines, *pins]))


def _sdists(lock: Lock) -> set[str]:
    return {p.name for p in lock.packages if p.files and not p.files[0].name.endswith(".whl")}


def _not_the_newest(package: LockedPackage, newest: Lock, kept: list[str]) -> Finding:
    name, version = package.name, newest.builds[package.name].public
    message = f"{name} {package.version} is taken, because {version} would move {', '.join(kept)}"
    fix = f"For that one, run `{as_command(['lora-env', 'add', f'{name}>={version}'])}`."
    return Finding(finding_ids.LOCK_KEPT, "note", (name,), message, fix)

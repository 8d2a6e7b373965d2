"""Decide which holds of an existing lock a new lock for the same target takes over."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from lora_env.lockfile.model import Hold, Lock, LockedPackage


def standing_holds(existing: Lock | None, upgraded: Collection[str]) -> list[Hold]:
    """Return the existing lock's holds, without those that an upgrade of either side is to test again."""
    holds = existing.holds if existing else ()
    return [hold for hold in holds if hold.package not in upgraded and hold.caller not in upgraded]


def still_true(holds: Iterable[Hold], existing: Lock, packages: Iterable[LockedPackage]) -> list[Hold]:
    """Return the holds whose two packages have the same versions in the new lock as in the existing one."""
    before = {package.name: package.version for package in existing.packages}
    after = {package.name: package.version for package in packages}
    return [
        hold
        for hold in holds
        if hold.package in after and all(before.get(n) == after.get(n) for n in (hold.package, hold.caller))
    ]


def one_per_package(holds: Iterable[Hold], packages: Iterable[LockedPackage]) -> tuple[Hold, ...]:
    """Return the holds to record. Of several bounds on one package the last is the one that decides."""
    locked = {package.name for package in packages}
    last = {(hold.package, bool(hold.bound)): hold for hold in holds if hold.package in locked}
    return tuple(last[key] for key in sorted(last))

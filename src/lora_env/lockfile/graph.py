"""This module answers questions about which packages of a lock need which."""

from __future__ import annotations

from collections.abc import Iterable

from lora_env.lockfile.model import Lock


def dependents(lock: Lock, name: str) -> list[str]:
    """Return the locked packages that need this one directly."""
    locked = {package.name: package for package in lock.packages}
    return [parent for parent in locked[name].needed_by if parent in locked]


def roots(lock: Lock) -> set[str]:
    """Return the packages that are locked for a reason other than a package of the lock."""
    locked = lock.builds
    return {p.name for p in lock.packages if not p.needed_by or set(p.needed_by) - locked.keys()}


def with_dependencies(lock: Lock, names: Iterable[str]) -> set[str]:
    """Return these packages and all that they need, directly or through others."""
    needs: dict[str, list[str]] = {}
    for package in lock.packages:
        for parent in package.needed_by:
            needs.setdefault(parent, []).append(package.name)
    found = set(names)
    queue = list(found)
    for name in queue:
        queue += [needed for needed in needs.get(name, ()) if needed not in found]
        found.update(needs.get(name, ()))
    return found


def chain_to_root(lock: Lock, name: str) -> list[str]:
    """Return the shortest chain from a package up to a root, in which each is needed by the next."""
    tops, parents = roots(lock), {package.name: package.needed_by for package in lock.packages}
    chains, seen = [[name]], {name}
    for chain in chains:
        if chain[-1] in tops:
            return chain
        chains += [[*chain, parent] for parent in parents[chain[-1]] if parent not in seen]
        seen.update(parents[chain[-1]])
    return [name]

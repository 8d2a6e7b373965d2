"""Lock several targets together, with the same version of each ordinary package wherever possible."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from packaging.version import Version

from lora_env.errors import LoraEnvError
from lora_env.resolve.fetch.once import Once
from lora_env.resolve.locker import Locker
from lora_env.resolve.preferences import is_outside_stack
from lora_env.resolve.request import LockResult, TargetRequest
from lora_env.values import replace

_MOST_PASSES = 3


def lock_together(locker: Locker, requests: Sequence[TargetRequest]) -> list[LockResult | LoraEnvError]:
    """Return each target's lock or error. One target's failure does not affect the others.

    Each target first gets the newest versions that it can. Targets with a newer version than another are then
    locked again towards the oldest, which is the version that most of them can share.
    """
    results = _attempt_all(locker, requests)
    shared: dict[str, Version] = {}
    for _ in range(_MOST_PASSES):
        oldest = _oldest(locker, results)
        if oldest == shared:
            break
        shared = oldest
        differing = {
            number: result.lock.stack
            for number, result in enumerate(results)
            if isinstance(result, LockResult)
            and any(shared.get(p.name, p.version) != p.version for p in result.lock.packages)
        }
        relocked = _attempt_all(locker, [replace(requests[number], shared=shared) for number in differing])
        for (number, stack), again in zip(differing.items(), relocked, strict=True):
            if isinstance(again, LockResult) and again.lock.stack == stack:
                results[number] = again
    return results


def _attempt_all(locker: Locker, requests: Sequence[TargetRequest]) -> list[LockResult | LoraEnvError]:
    """Lock the targets in parallel. This thread does any target that no worker has begun."""
    once = Once()
    attempts = [partial(once, n, partial(_attempt, locker, request)) for n, request in enumerate(requests)]
    for attempt in attempts[1:]:
        locker.others.submit(attempt)
    return [attempt() for attempt in attempts]


def _attempt(locker: Locker, request: TargetRequest) -> LockResult | LoraEnvError:
    try:
        return locker.lock(request)
    except LoraEnvError as error:
        return error


def _oldest(locker: Locker, results: Sequence[LockResult | LoraEnvError]) -> dict[str, Version]:
    """Return the oldest locked version of each package that is neither in a stack nor a GPU library."""
    oldest: dict[str, Version] = {}
    for result in results:
        for package in result.lock.packages if isinstance(result, LockResult) else ():
            if is_outside_stack(package.name, locker.matrix.catalog):
                oldest[package.name] = min(package.version, oldest.get(package.name, package.version))
    return oldest

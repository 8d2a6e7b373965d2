"""Find the nearest release that passes a test, trying few of them, since each try costs a download."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
_MOST_TRIES = 24


def nearest_passing(
    releases: Sequence[T], passes: Callable[[T], bool], likely: int | None = None
) -> T | None:
    """Return the first release that passes, or None if none was found. `releases` is ordered nearest first.

    A name is added in one release and removed in a later one, so the releases that pass are a single run.
    This looks for any release of that run, at `likely` and then in growing strides, and bisects for its near
    end.
    """
    count = len(releases)
    strides = [min(2**power, count) - 1 for power in range(count.bit_length() + 1)]
    evenly = [count * step // _MOST_TRIES for step in range(_MOST_TRIES)]
    order = dict.fromkeys([0, *([] if likely is None else [likely]), *strides, *evenly] if count else [])
    failed = [-1]
    for good in list(order)[:_MOST_TRIES]:
        if passes(releases[good]):
            break
        failed.append(good)
    else:
        return None
    bad = max(place for place in failed if place < good)
    while good - bad > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if passes(releases[middle]) else (good, middle)
    return releases[good]

"""Reading a wheel mostly waits for the network, so several wheels are read at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
_THREADS = 6


def map_in_parallel(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Return the function's result for each item, in order. A failure or Ctrl-C cancels the waiting items."""
    pool = ThreadPoolExecutor(_THREADS)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)

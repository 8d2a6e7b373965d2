"""Compute each answer at most once, however many threads ask for it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class Once:
    """A thread-safe cache of results and exceptions, by key.

    The first thread to ask does the work itself, so no thread ever waits for work that is still in a queue.
    """

    def __init__(self) -> None:
        self._answers: dict[Hashable, Any] = {}
        self._failures: dict[Hashable, BaseException] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def __call__(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._answers:
            with self._locks.setdefault(key, threading.Lock()):
                if key in self._failures:
                    raise self._failures[key]
                if key not in self._answers:
                    try:
                        self._answers[key] = compute()
                    except Exception as error:
                        self._failures[key] = error
                        raise
        answer: T = self._answers[key]
        return answer

"""Threads for work that may turn out not to be needed, and that therefore never hold up the exit."""

from __future__ import annotations

import threading
from collections.abc import Callable
from queue import SimpleQueue


class Workers:
    """concurrent.futures would wait at exit for a request that has stalled, even after Ctrl-C.

    Work waits for `start`: while the cache has every answer, doing it ahead only does it twice.
    """

    def __init__(self, most: int) -> None:
        self._queue: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._unstarted = most
        self._is_started = self._is_closed = False
        self._lock = threading.Lock()

    def submit(self, work: Callable[[], object]) -> None:
        if not self._is_closed:
            self._queue.put(work)
            self._hire()

    def start(self) -> None:
        if not self._is_started:
            self._is_started = True
            self._hire()

    def _hire(self) -> None:
        """One thread. It hires the next, since starting one means waiting for the interpreter."""
        with self._lock:
            is_wanted = self._is_started and self._unstarted and not self._queue.empty()
            self._unstarted -= bool(is_wanted)
        if is_wanted:
            threading.Thread(target=self._work, daemon=True).start()

    def _work(self) -> None:
        while (work := self._queue.get()) and not self._is_closed:
            self._hire()
            try:
                work()
            except Exception:  # Whoever really needs the answer meets the same error.
                continue
        self._queue.put(None)

    def close(self) -> None:
        self._is_closed = True
        self._queue.put(None)

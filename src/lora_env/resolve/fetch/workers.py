"""Background threads for work that may turn out not to be needed."""

from __future__ import annotations

import threading
from collections.abc import Callable
from queue import SimpleQueue


class Workers:
    """A pool of daemon threads, which never holds up the exit.

    `concurrent.futures` would wait at exit for a stalled request, even after Ctrl-C. Submitted work waits
    for `start`, because while the cache has every answer, working ahead only does the work twice.
    """

    def __init__(self, most_threads: int) -> None:
        self._queue: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._unstarted = most_threads
        self._is_started = self._is_closed = False
        self._lock = threading.Lock()

    def submit(self, work: Callable[[], object]) -> None:
        if not self._is_closed:
            self._queue.put(work)
            self._add_thread()

    def start(self) -> None:
        """Begin the work that was submitted, and from now on begin new work at once."""
        if not self._is_started:
            self._is_started = True
            self._add_thread()

    def _add_thread(self) -> None:
        """Start one thread if work is waiting.

        Each new thread starts the next, because starting a thread makes the caller wait for the interpreter
        lock.
        """
        with self._lock:
            is_wanted = self._is_started and self._unstarted and not self._queue.empty()
            self._unstarted -= bool(is_wanted)
        if is_wanted:
            threading.Thread(target=self._work, daemon=True).start()

    def _work(self) -> None:
        while (work := self._queue.get()) and not self._is_closed:
            self._add_thread()
            try:
                work()
            except Exception:  # The caller that needs the answer gets the same error.
                continue
        self._queue.put(None)

    def close(self) -> None:
        """Drop the work that has not begun, without waiting for the rest."""
        self._is_closed = True
        self._queue.put(None)

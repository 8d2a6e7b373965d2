"""One DNS question for each host, in place of one for each connection.

A name server that limits its rate drops some of fifty that come at once, and each is then waited for
for five seconds. httpx has no setting for this, so `socket.getaddrinfo` itself is wrapped.
"""

from __future__ import annotations

import socket
import threading
import time
from collections.abc import Callable
from typing import Any

_SECONDS = 30


class Lookups:
    def __init__(self, look_up: Callable[..., Any]) -> None:
        self._look_up = look_up
        self._locks: dict[object, threading.Lock] = {}
        self._answers: dict[object, tuple[float, Any]] = {}
        """Each with the last moment at which it may have been asked for."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """A failure serves only those who were waiting for it."""
        key, asked = (arguments, tuple(options.items())), time.perf_counter()
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._answers or asked >= self._answers[key][0]:
                try:
                    found = self._look_up(*arguments, **options)
                    self._answers[key] = time.perf_counter() + _SECONDS, found
                except OSError as error:
                    self._answers[key] = time.perf_counter(), error
            answer = self._answers[key][1]
        if isinstance(answer, OSError):
            raise answer
        return list(answer)


def share_lookups() -> None:
    if not isinstance(socket.getaddrinfo, Lookups):
        socket.getaddrinfo = Lookups(socket.getaddrinfo)

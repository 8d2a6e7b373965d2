"""Threads that take turns at the interpreter hand it over far more cheaply on one core than between two."""

from __future__ import annotations

import contextlib
import os
import sys
from functools import cache
from pathlib import Path


@cache
def _core() -> int:
    """Where the kernel has put this process, which is likely to be an idle one: field 39 of proc(5)."""
    return int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[36])


def join() -> None:
    """For this thread, on Linux. A program that it starts is held to that core too."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError, ValueError, IndexError):
            os.sched_setaffinity(0, {_core()})


def leave() -> None:
    """Take the cores of the main thread again, which never joins."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, os.sched_getaffinity(os.getpid()))

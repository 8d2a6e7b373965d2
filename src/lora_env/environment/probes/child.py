"""Run code that may hang, flood its output, ask for input or leave processes behind."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO

from lora_env.values import Struct

_KEPT_BYTES = 1 << 18
_SECONDS_TO_EXIT = 5


class Ending(Struct, frozen=True):
    """How a child process ended."""

    exit_code: int | None
    """This is None if the child was stopped because it took too long."""
    output: str
    """The end of its standard output and error."""

    @property
    def last_line(self) -> str:
        return self.output.strip().rpartition("\n")[2].strip()


def run_child(
    command: Sequence[str | Path],
    folder: Path,
    seconds: float,
    variables: Mapping[str, str] | None = None,
    steps_left: Callable[[], int] = lambda: 1,
    *,
    own_group: bool = True,
) -> Ending:
    """Run a command with no input. Stop it if one of its steps takes more than `seconds`.

    It is stopped soon after its last step too, since a thread that it started may keep it from exiting.
    With `own_group` all that it started is stopped too, but a signal to our own group does not reach it.
    """
    process = subprocess.Popen(
        command,
        cwd=folder,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        bufsize=0,
        start_new_session=own_group,
    )
    tail, exit_code = bytearray(), None
    reader = threading.Thread(target=_keep_tail, args=(process.stdout, tail), daemon=True)
    try:
        reader.start()
        left, deadline = steps_left(), time.monotonic() + seconds
        while exit_code is None and time.monotonic() < deadline:
            with contextlib.suppress(subprocess.TimeoutExpired):
                exit_code = process.wait(0.5)
            if (now_left := steps_left()) != left:
                left, deadline = now_left, time.monotonic() + (seconds if now_left else _SECONDS_TO_EXIT)
    finally:
        if own_group:
            _stop_descendants(process)
        process.kill()
        process.wait()
    reader.join(timeout=2)  # A process that the child detached may still hold the pipe open.
    return Ending(exit_code, bytes(tail).decode("utf-8", "replace"))


def _keep_tail(stream: IO[bytes], tail: bytearray) -> None:
    with stream:
        while block := stream.read(1 << 16):
            tail += block
            del tail[:-_KEPT_BYTES]


def _stop_descendants(process: subprocess.Popen[bytes]) -> None:
    """End what the child started, which would otherwise go on running from a venv that is replaced."""
    with contextlib.suppress(OSError):
        if sys.platform != "win32":
            os.killpg(process.pid, signal.SIGKILL)
        elif process.poll() is None:
            subprocess.run(
                ["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True, check=False
            )

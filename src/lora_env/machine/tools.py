"""This module runs a vendor's tool with a time limit, since a stuck driver blocks whatever talks to it."""

from __future__ import annotations

import contextlib
import subprocess
from collections.abc import Mapping, Sequence

from lora_env.files import decode
from lora_env.values import Struct


class Output(Struct, frozen=True):
    """What a tool printed, and whether it failed."""

    text: str
    """Standard output and standard error together, since nvidia-smi prints its errors on either."""
    problem: str = ""
    """Why the run failed, in words that follow the tool's name. It is empty if the run succeeded."""


def run_tool(command: Sequence[str], environ: Mapping[str, str], seconds: float) -> Output:
    """Run a tool and return what it printed, also if it then failed or ran out of time."""
    import tempfile  # It is slow to load, and a command that names its GPU runs no tool.

    try:
        # The output goes to a file, since reading a pipe would wait for any child that outlives the tool.
        with tempfile.TemporaryFile() as sink:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=sink, stderr=subprocess.STDOUT, env=environ
            )
            try:
                code = process.wait(seconds)
                problem = f"exited with code {code}" if code else ""
            except subprocess.TimeoutExpired:
                problem = f"did not answer within {seconds:g} s"
            finally:
                process.kill()
                # A process that is stuck inside the driver survives even a kill.
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(1)
            sink.seek(0)
            return Output(decode(sink.read(1 << 20)), problem)
    except OSError as error:
        return Output("", f"could not be started ({error.strerror})")

"""Run a vendor's tool, which may well hang: a wedged driver blocks whatever talks to it."""

from __future__ import annotations

import contextlib
import subprocess
from collections.abc import Mapping, Sequence

from lora_env.values import Struct


class Output(Struct, frozen=True):
    text: str
    """Standard output and error together, since nvidia-smi prints its errors on either."""
    problem: str = ""
    """Why the run failed, to follow the tool's name; empty if it did not."""


def run_tool(command: Sequence[str], environ: Mapping[str, str], seconds: float) -> Output:
    """What the tool printed, also when it then failed or ran out of time."""
    import tempfile

    try:
        # A file, because reading a pipe would wait for any child of the tool that outlives it.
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
                # A process that is stuck inside the driver does not die even now.
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(1)
            sink.seek(0)
            return Output(sink.read(1 << 20).decode("utf-8-sig", errors="replace"), problem)
    except OSError as error:
        return Output("", f"could not be started ({error.strerror})")

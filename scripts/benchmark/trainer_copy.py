"""A scratch copy of a trainer, in which the benchmark runs and times commands."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

Command = list[str]


@dataclass(frozen=True)
class Measurement:
    """The wall-clock time of some commands run in turn, and the most memory that any of them held."""

    seconds: float
    peak_megabytes: float


class TrainerCopy:
    """A writable copy of a trainer's folder, with caches for lora-env and uv apart from the user's own."""

    def __init__(self, trainer: Path, scratch: Path, caches: Path, environment: dict[str, str]) -> None:
        self.folder = scratch / "trainer"
        leave_out = shutil.ignore_patterns(".git", ".venv", "venv", "lockfiles")
        shutil.copytree(trainer, self.folder, ignore=leave_out, copy_function=shutil.copyfile)
        for path in (self.folder, *filter(Path.is_dir, self.folder.rglob("*"))):
            path.chmod(0o700)  # The original may be read-only.
        self.caches = {"lora-env": caches / "lora-env", "uv": caches / "uv"}
        self.environment = {
            **environment,
            "LORA_ENV_CACHE_DIR": str(self.caches["lora-env"]),
            "UV_CACHE_DIR": str(self.caches["uv"]),
            "UV_PYTHON_DOWNLOADS": "never",
            "MACOSX_DEPLOYMENT_TARGET": "14.0",  # uv then accepts the same macOS wheels as lora-env.
        }
        self.environment.pop("PYTHONDONTWRITEBYTECODE", None)  # A user's install has its bytecode.

    def run(self, *commands: Command, exit_code: int = 0) -> Measurement:
        """Run the commands in turn and measure them. Any other exit code ends the benchmark."""
        start, peak_kilobytes = time.perf_counter(), 0
        for command in commands:
            with tempfile.TemporaryFile() as output:
                process = subprocess.Popen(
                    command, cwd=self.folder, env=self.environment, stdout=output, stderr=output
                )
                _, status, usage = os.wait4(process.pid, 0)  # Unlike `wait`, this reports the memory.
                process.returncode = os.waitstatus_to_exitcode(status)
                if process.returncode != exit_code:
                    output.seek(0)
                    sys.exit(f"{command} exited {process.returncode}:\n{output.read().decode()[-3000:]}")
            peak_kilobytes = max(peak_kilobytes, usage.ru_maxrss)
        return Measurement(time.perf_counter() - start, peak_kilobytes / 1024)

    def remove(self, *patterns: str) -> None:
        """Delete the files and folders of the trainer that match any of the patterns."""
        for path in [path for pattern in patterns for path in self.folder.glob(pattern)]:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()

    def empty_caches(self, *tools: str) -> None:
        """Delete the cache of each tool that is named: `lora-env`, `uv` or both."""
        for tool in tools:
            if self.caches[tool].exists():
                shutil.rmtree(self.caches[tool])

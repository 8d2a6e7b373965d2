"""`lora-env lock --reuse`: the environment whose stack is to be kept."""

from __future__ import annotations

import sys
from pathlib import Path

from packaging.version import Version

from lora_env.cli.context import Context
from lora_env.environment.environments import Environment
from lora_env.environment.installed import read_environment
from lora_env.errors import UsageError
from lora_env.machine.host import host_os, host_python
from lora_env.target import Target, TargetSpec
from lora_env.values import replace


class Reused:
    def __init__(self, venv: Path | None) -> None:
        """Without a venv, it is the running Python's."""
        if venv:
            self._environment = Environment.at(venv)
            self._python = self._environment.facts.python
        else:
            sites = (Path(entry) for entry in sys.path if entry.endswith(("site-packages", "dist-packages")))
            self._environment = Environment(Path(sys.prefix), tuple(filter(Path.is_dir, sites)))
            self._python = host_python()

    def as_target(self, flags: TargetSpec) -> TargetSpec:
        """What is installed is of use to its own Python only."""
        if self._python and flags.python.split(".")[:2] not in ([""], self._python.split(".")):
            message = f"--reuse keeps what is installed for Python {self._python}, not {flags.python}"
            raise UsageError(message, "Drop --python or --reuse.")
        os = (self._environment.sites and self._environment.facts.os) or host_os()
        if flags.os not in ("", os):
            raise UsageError(
                f"--reuse keeps what is installed for {os}, not {flags.os}", "Drop --os or --reuse."
            )
        return replace(flags, os=os, python=self._python or flags.python)

    def versions(self, context: Context, target: Target) -> dict[str, Version]:
        return read_environment(self._environment, target, context.matrix).versions

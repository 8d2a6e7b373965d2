"""The step behind `lock --reuse` and `sync --system`: reading the environment whose stack is to be kept."""

from __future__ import annotations

import sys
from pathlib import Path

from packaging.version import Version

from lora_env.environment.environments import Environment
from lora_env.environment.installed import read_environment
from lora_env.errors import UsageError
from lora_env.machine.host import host_os, host_python
from lora_env.matrix.load import Matrix
from lora_env.target import Target, TargetSpec
from lora_env.values import replace


class ReusedEnvironment:
    """The environment whose installed stack a new lock should keep: a venv, or else the running Python."""

    def __init__(self, venv: Path | None = None) -> None:
        if venv:
            self._environment = Environment.at(venv)
            self._python = self._environment.facts.python
        else:
            sites = (Path(entry) for entry in sys.path if entry.endswith(("site-packages", "dist-packages")))
            self._environment = Environment(Path(sys.prefix), tuple(filter(Path.is_dir, sites)))
            self._python = host_python()

    def constrain(self, spec: TargetSpec) -> TargetSpec:
        """Return the target with this environment's OS and Python, since its packages suit no others."""
        if self._python and spec.python.split(".")[:2] not in ([""], self._python.split(".")):
            message = f"--reuse keeps what is installed for Python {self._python}, not {spec.python}"
            raise UsageError(message, "Drop --python or --reuse.")
        os = (self._environment.sites and self._environment.facts.os) or host_os()
        if spec.os not in ("", os):
            message = f"--reuse keeps what is installed for {os}, not {spec.os}"
            raise UsageError(message, "Drop --os or --reuse.")
        return replace(spec, os=os, python=self._python or spec.python)

    def versions(self, target: Target, matrix: Matrix) -> dict[str, Version]:
        """Return the version of each installed package."""
        return read_environment(self._environment, target, matrix).versions

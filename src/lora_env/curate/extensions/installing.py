"""Earn an extension's evidence by locking it with one stack, installing both, and importing it."""

from __future__ import annotations

import datetime
import subprocess
import tempfile
from pathlib import Path

from lora_env import finding_ids
from lora_env.curate.verify.installing import TrialInstall
from lora_env.environment.venvs import Venv
from lora_env.errors import Refusal
from lora_env.findings import Finding
from lora_env.matrix.extensions import Extension
from lora_env.matrix.judge import TORCH

_TIMEOUT_SECONDS = 900


def install_and_import(trial: TrialInstall, extension: Extension, requirement: str) -> dict[str, str]:
    """Return the `[[run]]` row for a successful import, or raise Refusal with what went wrong.

    NumPy is added, because torch's metadata leaves it out and every trainer has it.
    """
    stack, name = trial.stack, extension.name
    with tempfile.TemporaryDirectory(prefix="lora-env-", ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch)
        packages = (f"{TORCH}=={stack.build}", requirement, "numpy")
        target = ("--backend", stack.backends[0], "--python", trial.python)
        (lock,) = trial.run_command(folder, "lock", *packages, *target)["locks"]
        trial.run_command(folder, "sync", lock["path"], "--no-import-test")
        module = extension.module or name.replace("-", "_")
        command = [str(Venv(folder / ".venv").python), "-I", "-c", f"import torch, {module}"]
        try:
            done = subprocess.run(
                command,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_TIMEOUT_SECONDS,
                check=False,
            )
            last = done.stderr.decode("utf-8", "replace").strip().rpartition("\n")[2]
            failure = done.returncode and (last or f"exit code {done.returncode}")
        except subprocess.TimeoutExpired:
            failure = f"it did not finish in {_TIMEOUT_SECONDS} seconds"
    version = lock["packages"][name]
    if failure:
        message = f"importing {name} {version} failed: {failure}"
        fix = "Correct its file, unless this machine lacks a driver or a system part that it needs."
        raise Refusal([Finding(finding_ids.IMPORT_FAILED, "error", (name,), message, fix)])
    today = datetime.datetime.now(datetime.timezone.utc).date().isoformat()
    return {"stack": stack.id, "version": version, "python": trial.python, "imported": module, "date": today}

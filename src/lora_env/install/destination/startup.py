"""The start-up hook through which a plain `python train.py` gets what its GPU needs."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lora_env.environment.hook_settings import HOOK_MODULE
from lora_env.environment.venvs import Venv
from lora_env.files import write_atomically

_NAMES = (f"{HOOK_MODULE}.json", f"{HOOK_MODULE}.py", f"{HOOK_MODULE}.pth")


def hook_files(environment: Mapping[str, str], zluda: Mapping[str, Any] | None) -> dict[str, bytes]:
    """By name in site-packages; none if there is nothing to set."""
    if not (environment or zluda):
        return {}
    settings = json.dumps({"environment": environment, "zluda": zluda}, indent=1, sort_keys=True).encode()
    source = (Path(__file__).parent / "in_venv" / "hook.py").read_bytes()
    return dict(
        zip(
            _NAMES, (settings, source, f"import {HOOK_MODULE}; {HOOK_MODULE}.start()\n".encode()), strict=True
        )
    )


def installed_hook(venv: Venv) -> dict[str, bytes]:
    return {name: path.read_bytes() for name in _NAMES if (path := venv.site_packages / name).is_file()}


def write_hook(venv: Venv, files: Mapping[str, bytes]) -> None:
    for name in _NAMES:
        if name in files:
            write_atomically(venv.site_packages / name, files[name])
        else:
            (venv.site_packages / name).unlink(missing_ok=True)

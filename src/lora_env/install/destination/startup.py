"""Write the start-up hook through which a plain `python train.py` gets what its GPU needs.

The hook is three files in site-packages: its settings, a copy of `in_venv/hook.py`, and a .pth file that
makes Python run that copy. A venv counts as up to date only if its copy has the same bytes, so any edit to
`in_venv/hook.py` makes the next sync change every venv that has the hook.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lora_env.environment.hook_settings import HOOK_MODULE
from lora_env.environment.venvs import Venv
from lora_env.files import write_atomically
from lora_env.windows_files import delete_file

_FILE_NAMES = (f"{HOOK_MODULE}.json", f"{HOOK_MODULE}.py", f"{HOOK_MODULE}.pth")


def hook_files(environment: Mapping[str, str], zluda: Mapping[str, Any] | None) -> dict[str, bytes]:
    """Return the contents of the hook's files by name, or no files if the GPU needs nothing set up."""
    if not (environment or zluda):
        return {}
    settings = json.dumps({"environment": environment, "zluda": zluda}, indent=1, sort_keys=True).encode()
    source = (Path(__file__).parent / "in_venv" / "hook.py").read_bytes()
    pth_line = f"import {HOOK_MODULE}; {HOOK_MODULE}.start()\n".encode()
    return dict(zip(_FILE_NAMES, (settings, source, pth_line), strict=True))


def installed_hook(venv: Venv) -> dict[str, bytes]:
    """Return the contents of the hook's files that are in the venv, by name."""
    return {name: path.read_bytes() for name in _FILE_NAMES if (path := venv.site_packages / name).is_file()}


def write_hook(venv: Venv, files: Mapping[str, bytes]) -> None:
    """Make the venv's hook consist of exactly these files. An empty mapping removes the hook."""
    for name in _FILE_NAMES:
        if name in files:
            write_atomically(venv.site_packages / name, files[name])
        else:
            delete_file(venv.site_packages / name)

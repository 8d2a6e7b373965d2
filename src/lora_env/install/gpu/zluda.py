"""Turn the matrix's facts about ZLUDA into the settings and the list of files that a venv needs."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from lora_env.lockfile.model import LockedZluda
from lora_env.matrix.zluda import Zluda


def hook_settings(zluda: Zluda, locked: LockedZluda, sdk: Path | None) -> dict[str, Any]:
    """Return the settings that tell the start-up hook which libraries to load before torch, in order."""
    setup = zluda.setup
    optional, renamed, switches = setup.texts("optional"), setup.table("renamed"), setup.table("switches")
    return {
        "release": f"{locked.commit} {locked.asset}",
        "version": locked.version,
        "hip": str(sdk or ""),
        "hip_sdks": " or ".join(locked.hip_sdks),
        "torch_nvrtc": setup.text("torch-nvrtc"),
        "libraries": [
            *(("zluda", name, name in optional) for name in setup.texts("first")),
            *(("hip", name, name in optional) for name in setup.texts("from-hip-sdk")),
            *(("zluda", renamed.text(name), name in optional) for name in renamed.data),
        ],
        "switches": {name: switches.flag(name) for name in switches.data},
    }


def required_files(zluda: Zluda) -> list[str]:
    """Return the names of the libraries that the venv's ZLUDA folder must hold."""
    optional, renamed = zluda.setup.texts("optional"), zluda.setup.table("renamed")
    return [
        *zluda.setup.texts("first"),
        *(renamed.text(name) for name in renamed.data if name not in optional),
    ]

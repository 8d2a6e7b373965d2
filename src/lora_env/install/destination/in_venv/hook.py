"""Copied into a venv by `lora-env sync`, and run by its .pth file whenever that Python starts.

It sets the variables that the GPU needs, and loads ZLUDA just before torch is first imported.
Its settings are in the .json file of the same name.
"""

from __future__ import annotations

import json
import os
import sys
from typing import Any


def _load_zluda(zluda: dict[str, Any], torch_folder: str) -> None:
    import ctypes
    from pathlib import Path

    folder = Path(sys.prefix, "lora-env-zluda")
    hip = Path(zluda["hip"] or os.environ.get("HIP_PATH", ""), "bin")
    if hasattr(os, "add_dll_directory") and hip.is_absolute() and hip.is_dir():
        os.add_dll_directory(str(hip))
    os.environ.setdefault("ZLUDA_NVRTC_LIB", str(Path(torch_folder, "lib", zluda["torch_nvrtc"])))
    for place, name, optional in zluda["libraries"]:
        library = (hip if place == "hip" else folder) / name
        if optional and not library.exists():
            continue
        try:
            ctypes.CDLL(str(library))
        except OSError as error:
            advice = f"Install AMD's HIP SDK {zluda['hip_sdks']}, then run `lora-env sync`."
            raise ImportError(f"ZLUDA cannot load {library} ({error}). {advice}") from None


def _set_switches(torch: Any, switches: dict[str, bool]) -> None:
    torch.backends.cudnn.enabled = False
    for name, value in switches.items():
        if hasattr(torch.backends.cuda, name):
            getattr(torch.backends.cuda, name)(value)


class _BeforeTorch:
    """An import finder that wraps torch's `__init__`. Merely looking for torch loads nothing."""

    def __init__(self, zluda: dict[str, Any]) -> None:
        self._zluda = zluda

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch":
            return None
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name, path)
        if spec is not None and spec.origin:
            run = spec.loader.exec_module

            def run_on_zluda(module: Any) -> None:
                _load_zluda(self._zluda, spec.submodule_search_locations[0])
                run(module)
                _set_switches(module, self._zluda["switches"])

            spec.loader.exec_module = run_on_zluda
        return spec


def start() -> None:
    with open(__file__[: -len(".py")] + ".json", encoding="utf-8") as file:  # noqa: PTH123
        settings = json.load(file)
    for name, value in settings["environment"].items():
        os.environ.setdefault(name, value)
    if settings["zluda"] and not any(isinstance(finder, _BeforeTorch) for finder in sys.meta_path):
        sys.meta_path.insert(0, _BeforeTorch(settings["zluda"]))

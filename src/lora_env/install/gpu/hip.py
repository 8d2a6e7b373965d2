"""Find AMD's HIP SDK for Windows, on which ZLUDA runs, and ask HIP for its devices."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from lora_env import finding_ids
from lora_env.findings import Finding, Severity
from lora_env.machine.system import System
from lora_env.matrix.gpus import GpuTable

_MASKS = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")


def installed_sdks(default_folder: str) -> dict[str, Path]:
    """Map each installed SDK's version to its folder, which AMD's installer names after the version."""
    from_variables = [
        value for name, value in sorted(os.environ.items()) if re.fullmatch(r"HIP_PATH(_\d+)?", name)
    ]
    folders = [*Path(default_folder).glob("*"), *map(Path, from_variables)]
    return {
        version[0]: folder
        for folder in folders
        if (version := re.match(r"\d+\.\d+", folder.name)) and (folder / "bin").is_dir()
    }


def missing_sdk(supported: Sequence[str], installed: Sequence[str], severity: Severity) -> Finding:
    """Return the finding for a machine that has none of the SDK versions that ZLUDA supports."""
    present = f"only {' and '.join(sorted(installed))} is installed" if installed else "none is installed"
    return Finding(
        finding_ids.HIP_SDK_MISSING,
        severity,
        ("zluda",),
        f"this ZLUDA needs AMD's HIP SDK {' or '.join(supported)}, and {present}",
        f"Install HIP SDK {supported[0]} from AMD, or set HIP_PATH to its folder, then sync again.",
    )


def first_discrete_device(sdk: Path, table: GpuTable) -> int | None:
    """Return HIP's index of the first discrete card if an integrated GPU comes before it, else None.

    ZLUDA would otherwise run on device 0, the integrated GPU.
    """
    try:
        process = subprocess.run([sdk / "bin" / "hipInfo.exe"], capture_output=True, timeout=20, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return discrete_index(process.stdout.decode("utf-8", "replace"), table)


def discrete_index(hip_info: str, table: GpuTable) -> int | None:
    """Read the answer for `first_discrete_device` from the output of hipInfo.exe."""
    cards = discrete_devices(re.findall(r"gcnArchName:\s*(gfx[0-9a-f]+)", hip_info), table)
    return cards[0] if cards and cards[0] else None


def discrete_devices(architectures: Sequence[str], table: GpuTable) -> list[int]:
    """Return the indexes of the discrete cards among HIP's devices."""
    gpus = map(table.match, architectures)
    return [index for index, gpu in enumerate(gpus) if gpu and not table.is_integrated(gpu)]


def driver_devices(system: System) -> list[str]:
    """Return the architectures of HIP's devices in its own order, or none if the driver cannot be asked.

    Windows lists its adapters in another order. The driver's library is asked in a child process, since a
    stuck driver blocks or crashes whatever loads it.
    """
    output = system.run(sys.executable, "-I", str(Path(__file__).with_name("hip_devices.py")), unset=_MASKS)
    return re.findall(r"(?m)^device: (\w*)", output.text)

"""Work out the variables that a ROCm build needs on this machine, beside an integrated GPU or under WSL."""

from __future__ import annotations

from collections.abc import Sequence

from lora_env import finding_ids
from lora_env.findings import Finding
from lora_env.install.gpu import hip
from lora_env.machine import amd
from lora_env.machine.system import System
from lora_env.matrix.flavours import Flavour
from lora_env.matrix.gpus import GpuTable
from lora_env.matrix.judge import TORCH
from lora_env.target import Gpu, numbers

# ROCm/librocdxg README.md @021a477a gives this version, the library and the variable.
_FIRST_ROCM_WITH_DXG = (7, 1)
_DXG_LIBRARIES = ("opt/rocm/lib/librocdxg.so", "usr/lib/librocdxg.so")


def hiding_integrated_gpu(system: System, table: GpuTable, gpus: Sequence[Gpu]) -> dict[str, str]:
    """Return the variable that hides a Ryzen's own GPU, if torch would take it instead of a card.

    Nothing is hidden if the venv is meant for the integrated GPU.
    """
    if any(map(table.is_integrated, gpus)):
        return {}
    if system.os == "windows":
        cards = hip.discrete_devices(hip.driver_devices(system), table)
    else:
        devices = amd.find_devices(system, (), [])
        is_users_choice = any(name.endswith("_VISIBLE_DEVICES") for name in system.environ)
        architectures = [] if is_users_choice else [device.arch or "" for device in devices]
        cards = hip.discrete_devices(architectures, table)
    return {"HIP_VISIBLE_DEVICES": ",".join(map(str, cards))} if cards and cards[0] else {}


def under_wsl(system: System, flavour: Flavour) -> tuple[dict[str, str], list[Finding]]:
    """Return the variables with which ROCm reaches a Radeon under WSL, and what the user has to do."""
    if not system.is_wsl:
        return {}, []
    if flavour.runtime and numbers(flavour.runtime) < _FIRST_ROCM_WITH_DXG:
        message = (
            f"under WSL, a torch for {flavour.in_words} finds no Radeon with its own libhsa-runtime64.so"
        )
        fix = (
            "Lock a torch for ROCm 7.1 or later. Or install AMD's ROCm for WSL, "
            "and train with LD_PRELOAD=/opt/rocm/lib/libhsa-runtime64.so."
        )
        return {}, [Finding(finding_ids.GPU_NOT_SEEN, "warning", (TORCH,), message, fix)]
    findings = []
    if not any(map(system.exists, _DXG_LIBRARIES)):
        message = "under WSL, ROCm reaches a Radeon through librocdxg, which is not in /opt/rocm/lib"
        fix = "Install it as https://github.com/ROCm/librocdxg says, which also lists the cards that work."
        findings.append(Finding(finding_ids.GPU_NOT_SEEN, "warning", (TORCH,), message, fix))
    return dict(amd.WSL_VARIABLES), findings

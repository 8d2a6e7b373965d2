"""This module finds AMD GPUs.

On Linux it first reads the topology that the kernel's compute driver (KFD) publishes, since that works
without ROCm installed.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from lora_env.findings import Finding
from lora_env.machine.devices import (
    Device,
    detection_failure,
    leading_number,
    mebibytes,
    parse_fields,
    tool_failure,
    visible_devices,
)
from lora_env.machine.system import System
from lora_env.values import replace

WSL_VARIABLES = {"HSA_ENABLE_DXG_DETECTION": "1"}
"""With these, ROCm 7.1 and later look for a GPU behind WSL's /dev/dxg."""


def find_devices(system: System, adapters: Sequence[Device], findings: list[Finding]) -> list[Device]:
    """Return the AMD GPUs that the `*_VISIBLE_DEVICES` variables let through.

    `adapters` are Windows' display adapters. Problems are added to `findings`.
    """
    devices = [adapter for adapter in adapters if adapter.vendor == "amd"]
    variables = ["HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in system.environ else "CUDA_VISIBLE_DEVICES"]
    if system.os == "linux":
        devices = _from_kfd(system, findings)
        # WSL has no KFD, and an old kernel's does not give the architecture.
        if not devices or not all(device.arch for device in devices):
            devices = _from_rocminfo(system, findings) or devices
        # ROCR's variable applies first: HIP numbers only the devices that ROCR lets through.
        variables.insert(0, "ROCR_VISIBLE_DEVICES")
    for variable in variables:
        if variable not in system.environ:
            continue
        shown = visible_devices(devices, variable, system.environ[variable], findings)
        # Windows lists adapters in another order than HIP does, so an index there cannot pick one.
        devices = devices if shown and system.os == "windows" else shown
    return devices


def _from_kfd(system: System, findings: list[Finding]) -> list[Device]:
    """Return the GPUs in the KFD topology that have a device file here."""
    if not system.exists("dev/kfd"):
        return []
    devices: list[Device] = []
    for node in system.entries("sys/class/kfd/kfd/topology/nodes"):
        facts = _properties(system, node)
        render = f"renderD{facts.get('drm_render_minor')}"
        # A node may be a CPU, or a card of the host that this container was not given.
        if not facts.get("simd_count") or not system.exists(f"dev/dri/{render}"):
            continue
        banks = [
            _properties(system, bank).get("size_in_bytes", 0) for bank in system.entries(node / "mem_banks")
        ]
        devices.append(
            Device(
                vendor="amd",
                index=len(devices),
                name=_card_name(system, render, facts.get("device_id", 0)),
                arch=_gfx_name(facts.get("gfx_target_version", 0)),
                pci_id=facts.get("device_id"),
                uuid=f"GPU-{facts['unique_id']:016x}" if facts.get("unique_id") else "",
                memory_mib=mebibytes(max(banks, default=0)),
            )
        )
    if devices and not system.may_use("dev/kfd"):
        findings.append(
            detection_failure(
                "this user may not open /dev/kfd, so ROCm will find no GPU",
                "Add the user to the render and video groups, then log in again.",
            )
        )
    return devices


def _properties(system: System, folder: Path) -> dict[str, int]:
    """Return the numbers in the `properties` file of a KFD node or memory bank."""
    return {
        name: leading_number(value) or 0
        for name, value in parse_fields(system.read(folder / "properties"), " ").items()
    }


def _gfx_name(version: int) -> str | None:
    """Return the architecture's name for KFD's version number: 90010 is gfx90a.

    KFD writes each part as two decimal digits, and the name has one hexadecimal digit for it.
    """
    return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}" if version else None


def _card_name(system: System, render: str, pci_id: int) -> str:
    """Return the card's name from libdrm's list, or else from sysfs.

    Several cards share a chip and its PCI id, so the PCI revision is matched too.
    """
    device = f"sys/class/drm/{render}/device"
    revision = system.read(f"{device}/revision").strip().removeprefix("0x")
    row = rf"^{pci_id:04x},\s*{re.escape(revision)},\s*(.+)"
    listed = re.search(row, system.read("usr/share/libdrm/amdgpu.ids"), re.IGNORECASE | re.MULTILINE)
    return (listed[1] if listed else system.read(f"{device}/product_name")).strip()


def _from_rocminfo(system: System, findings: list[Finding]) -> list[Device]:
    """Return the GPUs that `rocminfo` lists, if it is installed."""
    rocminfo = system.tool("rocminfo", system.root / "opt/rocm/bin")
    if not rocminfo:
        return []
    if system.is_wsl:
        system = replace(system, environ={**WSL_VARIABLES, **system.environ})
    # With these variables set, rocminfo would report the overriding architecture and renumber the cards.
    output = system.run(rocminfo, unset=("HSA_OVERRIDE_GFX_VERSION", "ROCR_VISIBLE_DEVICES"))
    agents = [parse_fields(text, ":") for text in re.split(r"(?m)^Agent [0-9]+", output.text)[1:]]
    if output.problem or not agents:
        lines = [] if agents else re.sub(r"\x1b\[[0-9;]*m", "", output.text).splitlines()
        lines = [line for line in lines if not re.match("ROCk module .*is loaded|WSL environment", line)]
        fix = "Check that the amdgpu driver is loaded and that this user is in the render group."
        if system.is_wsl:
            fix = "Under WSL, ROCm needs AMD's Windows driver and librocdxg."
        findings.append(tool_failure("rocminfo", output.problem, lines, fix))
    gpus = [agent for agent in agents if agent.get("Device Type") == "GPU"]
    return [_from_agent(index, agent) for index, agent in enumerate(gpus)]


def _from_agent(index: int, agent: dict[str, str]) -> Device:
    """Return the device that one `Agent` section of rocminfo's output describes."""
    arch = re.match("gfx[0-9a-f]+", agent.get("Name", ""))
    first_pool_kib = leading_number(agent.get("Size")) or 0
    return Device(
        vendor="amd",
        index=index,
        name=agent.get("Marketing Name", ""),
        arch=arch[0] if arch else None,
        pci_id=leading_number(agent.get("Chip ID")),
        uuid=agent.get("Uuid", ""),
        memory_mib=mebibytes(first_pool_kib << 10),
    )

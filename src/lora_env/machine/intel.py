"""This module finds Intel's Arc and Max GPUs.

Their PCI ids tell them apart from the UHD and Iris graphics in most PCs, on which torch does not run.
"""

from __future__ import annotations

from collections.abc import Sequence

from lora_env.machine.devices import Device, parse_fields
from lora_env.machine.system import System
from lora_env.matrix.gpus import GpuTable
from lora_env.values import replace

_PROCESSOR_GRAPHICS_SLOT = "0000:00:02.0"


def find_devices(system: System, adapters: Sequence[Device], table: GpuTable) -> list[Device]:
    """Return the Intel GPUs, from sysfs on Linux and from the display `adapters` on Windows."""
    if system.os == "linux":
        devices = _from_sysfs(system, table)
    else:
        devices = [adapter for adapter in adapters if is_arc(adapter, table)]
    return [replace(device, index=index) for index, device in enumerate(devices)]


def is_arc(device: Device, table: GpuTable) -> bool:
    """Return whether a device is an Intel GPU that is named Arc or is in the GPU table."""
    if device.vendor != "intel":
        return False
    return "Arc" in device.name or table.by_pci_id("intel", device.pci_id or 0) is not None


def _from_sysfs(system: System, table: GpuTable) -> list[Device]:
    """Return the Intel GPUs that have a render node."""
    devices = []
    # The cards are listed from /dev, since sysfs also shows a container the cards that it was not given.
    for node in system.entries("dev/dri"):
        if not node.name.startswith("renderD"):
            continue
        facts = parse_fields(system.read(f"sys/class/drm/{node.name}/device/uevent"), "=")
        vendor, _, pci_id = facts.get("PCI_ID", "").partition(":")
        if vendor == "8086":
            device = Device(vendor="intel", index=0, pci_id=int(pci_id, 16))
            # An unknown card is kept, to be warned about; unknown processor graphics are not worth that.
            if is_arc(device, table) or facts.get("PCI_SLOT_NAME") != _PROCESSOR_GRAPHICS_SLOT:
                devices.append(device)
    return devices

"""This module lists Windows' display adapters, for the vendors that ship no tool like nvidia-smi.

The registry is quick and has the true memory size, but keeps cards that were taken out long ago.
Win32_VideoController lists only those present, but caps memory at 4 GiB and needs PowerShell, which is slow
to start. So PowerShell runs only when the registry shows a card that could be trained on.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

from lora_env.findings import Finding
from lora_env.machine.devices import Device, mebibytes, tool_failure
from lora_env.machine.system import System
from lora_env.values import replace

_DISPLAY_CLASS = r"SYSTEM\CurrentControlSet\Control\Class\{4d36e968-e325-11ce-bfc1-08002be10318}"
_NAME, _ID, _MEMORY = "DriverDesc", "MatchingDeviceId", "HardwareInformation.qwMemorySize"
_QUERY = (
    "Get-CimInstance Win32_VideoController -ErrorAction Stop"
    " | ForEach-Object { $_.PNPDeviceID + ' ' + $_.Name }"
)
_VENDORS = {"1002": "amd", "8086": "intel"}


def find_adapters(system: System, matters: Callable[[Device], bool], findings: list[Finding]) -> list[Device]:
    """Return the AMD and Intel adapters, or none if `matters` is false for all in the registry."""
    rows = system.registry(_DISPLAY_CLASS, (_NAME, _ID, _MEMORY))
    recorded = _adapters((str(row.get(_ID)), str(row.get(_NAME, "")), row.get(_MEMORY)) for row in rows or [])
    if rows is not None and not any(map(matters, recorded)):
        return []
    shell = system.tool("powershell", *system.windows_folder("SYSTEMROOT", "System32/WindowsPowerShell/v1.0"))
    if not shell:
        return recorded
    output = system.run(shell, "-NoProfile", "-NonInteractive", "-Command", _QUERY)
    lines = output.text.splitlines()
    if output.problem:
        fix = "Check that `Get-CimInstance Win32_VideoController` works in PowerShell."
        findings.append(tool_failure("PowerShell", output.problem, lines, fix))
        return recorded
    memory = {(device.pci_id, device.name): device.memory_mib for device in recorded}
    present = _adapters((pnp_id, name, None) for pnp_id, _, name in (line.partition(" ") for line in lines))
    return [replace(device, memory_mib=memory.get((device.pci_id, device.name))) for device in present]


def _adapters(rows: Iterable[tuple[str, str, object]]) -> list[Device]:
    """Return the AMD and Intel devices among rows of a Plug and Play id, a name and a memory size."""
    devices: list[Device] = []
    for pnp_id, name, memory in rows:
        ids = re.match(r"PCI\\VEN_([0-9A-F]{4})&DEV_([0-9A-F]{4})", pnp_id.upper())
        if ids and (vendor := _VENDORS.get(ids[1])):
            size = int.from_bytes(memory, "little") if isinstance(memory, bytes) else memory
            devices.append(
                Device(
                    vendor=vendor,
                    index=sum(device.vendor == vendor for device in devices),
                    name=name.strip(),
                    pci_id=int(ids[2], 16),
                    memory_mib=mebibytes(size) if isinstance(size, int) else None,
                )
            )
    return devices

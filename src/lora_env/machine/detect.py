"""What this machine is. Whatever goes wrong on the way is a finding, never an exception."""

from __future__ import annotations

from lora_env.findings import Finding
from lora_env.machine import amd, intel, nvidia
from lora_env.machine.devices import Device, failure
from lora_env.machine.host import host_python
from lora_env.machine.system import System
from lora_env.matrix.gpus import GpuTable
from lora_env.target import Gpu
from lora_env.values import Struct

_BEST_VENDOR_FIRST = ("nvidia", "amd", "intel", "apple")


class DetectedGpu(Struct, frozen=True):
    gpu: Gpu
    index: int
    """Among its vendor's devices, before any is hidden by a variable such as CUDA_VISIBLE_DEVICES."""
    memory_mib: int | None
    driver: str | None
    """Dotted numbers; known for NVIDIA only."""
    integrated: bool
    display_only: bool = False

    def as_json(self) -> dict[str, object]:
        return {
            "name": self.gpu.name,
            "vendor": self.gpu.vendor,
            "arch": self.gpu.arch,
            "index": self.index,
            "memory_mib": self.memory_mib,
            "driver": self.driver,
            "integrated": self.integrated,
        }


class Machine(Struct, frozen=True):
    os: str
    arch: str
    python: str
    gpus: tuple[DetectedGpu, ...]
    findings: tuple[Finding, ...]

    @property
    def usable(self) -> tuple[DetectedGpu, ...]:
        """What a lock for this machine should serve: one vendor's GPUs, discrete ones if there are any."""
        able = [found for found in self.gpus if not found.display_only]
        best = min(map(_rank, able), default=None)
        return tuple(found for found in able if _rank(found) == best)

    @property
    def driver(self) -> str | None:
        return next((found.driver for found in self.usable if found.driver), None)

    def as_json(self) -> dict[str, object]:
        return {
            "os": self.os,
            "arch": self.arch,
            "python": self.python,
            "driver": self.driver,
            "gpus": [{**found.as_json(), "usable": found in self.usable} for found in self.gpus],
            "findings": [finding.as_json() for finding in self.findings],
        }


def detect(table: GpuTable, system: System | None = None) -> Machine:
    system = system or System()
    findings: list[Finding] = []
    gpus = []
    for device in _find_devices(system, table, findings):
        if gpu := _identify(device, table):
            integrated, display_only = table.is_integrated(gpu), table.is_display_only(gpu)
            gpus.append(
                DetectedGpu(gpu, device.index, device.memory_mib, device.driver, integrated, display_only)
            )
        else:
            findings.append(_unidentified(device))
    return Machine(system.os, system.arch, host_python(), tuple(gpus), tuple(findings))


def _find_devices(system: System, table: GpuTable, findings: list[Finding]) -> list[Device]:
    if system.os == "macos":
        from lora_env.machine import apple

        return apple.find_devices(system, findings)
    adapters = []
    if system.os == "windows":
        from lora_env.machine import windows

        adapters = windows.find_adapters(
            system, lambda adapter: adapter.vendor == "amd" or intel.is_arc(adapter, table), findings
        )
    return [
        *nvidia.find_devices(system, findings),
        *amd.find_devices(system, adapters, findings),
        *intel.find_devices(system, adapters, table),
    ]


def _identify(device: Device, table: GpuTable) -> Gpu | None:
    """The driver's word on the architecture counts most, then the PCI id, then the name."""
    by_name = table.match(device.name)
    by_id = table.by_pci_id(device.vendor, device.pci_id or 0)
    known = [gpu for gpu in (by_name, by_id) if gpu and gpu.vendor == device.vendor]
    arch = device.arch or (known[-1].arch if known else None)
    if arch is None:
        return None
    names = [gpu.name for gpu in known if gpu.arch == arch and gpu.name != arch]
    return Gpu(names[0] if names else device.name or arch, device.vendor, arch)


def _unidentified(device: Device) -> Finding:
    name = device.name or f"{device.vendor} GPU {device.index}"
    pci_id = f" (PCI device {device.pci_id:04x})" if device.pci_id else ""
    return failure(
        f"found {name}{pci_id}, but not its architecture",
        "To use it, give its architecture with --gpu, such as sm_89, gfx1100 or bmg.",
    )


def _rank(found: DetectedGpu) -> tuple[bool, int]:
    return found.integrated, _BEST_VENDOR_FIRST.index(found.gpu.vendor)

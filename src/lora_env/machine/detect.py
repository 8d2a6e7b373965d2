"""This module detects the machine. Whatever goes wrong becomes a finding, and never an exception."""

from __future__ import annotations

from lora_env import finding_ids
from lora_env.findings import Finding
from lora_env.machine import amd, apple, intel, nvidia, windows
from lora_env.machine.devices import Device, detection_failure
from lora_env.machine.host import host_python
from lora_env.machine.system import System
from lora_env.matrix.gpus import GpuTable
from lora_env.target import Gpu
from lora_env.values import Struct

_BEST_VENDOR_FIRST = ("nvidia", "amd", "intel", "apple")


class DetectedGpu(Struct, frozen=True):
    """A GPU of this machine whose architecture is known."""

    gpu: Gpu
    index: int
    """The GPU's number among its vendor's devices, before CUDA_VISIBLE_DEVICES or the like hides any."""
    memory_mib: int | None
    driver: str | None
    """The driver's version, such as `535.104.05`. It is known only for NVIDIA."""
    integrated: bool
    display_only: bool = False
    """This is true for a GPU that the table marks as fit only to drive a screen."""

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
    """What detection found: the OS, CPU, Python and GPUs, and any problems on the way."""

    os: str
    arch: str
    python: str
    gpus: tuple[DetectedGpu, ...]
    findings: tuple[Finding, ...]

    @property
    def usable(self) -> tuple[DetectedGpu, ...]:
        """Return the GPUs that a lock for this machine should serve: one vendor's, discrete if possible."""
        candidates = [card for card in self.gpus if not card.display_only]
        best = min(map(_rank, candidates), default=None)
        return tuple(card for card in candidates if _rank(card) == best)

    @property
    def driver(self) -> str | None:
        """Return the driver version of the usable GPUs, if it is known."""
        return next((card.driver for card in self.usable if card.driver), None)

    def as_json(self) -> dict[str, object]:
        return {
            "os": self.os,
            "arch": self.arch,
            "python": self.python,
            "driver": self.driver,
            "gpus": [{**card.as_json(), "usable": card in self.usable} for card in self.gpus],
            "findings": [finding.as_json() for finding in self.findings],
        }


def detect(table: GpuTable, system: System | None = None) -> Machine:
    """Detect this machine, or the one that a test passes as `system`."""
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
    if not gpus and not findings and system.is_wsl:
        message = (
            "no GPU was found, but under WSL a Radeon stays hidden until ROCm and librocdxg are installed"
        )
        fix = "If you have one, name it with --gpu."
        findings.append(Finding(finding_ids.NO_GPU, "note", (), message, fix))
    return Machine(system.os, system.arch, host_python(), tuple(gpus), tuple(findings))


def _find_devices(system: System, table: GpuTable, findings: list[Finding]) -> list[Device]:
    """Return the devices of every vendor that this OS can have."""
    if system.os == "macos":
        return apple.find_devices(system, findings)
    adapters = []
    if system.os == "windows":
        adapters = windows.find_adapters(
            system, lambda adapter: adapter.vendor == "amd" or intel.is_arc(adapter, table), findings
        )
    return [
        *nvidia.find_devices(system, findings),
        *amd.find_devices(system, adapters, findings),
        *intel.find_devices(system, adapters, table),
    ]


def _identify(device: Device, table: GpuTable) -> Gpu | None:
    """Return the GPU that a device is, or None if its architecture cannot be told.

    The architecture that the driver reports counts first, then the PCI id, and then the name.
    """
    by_name = table.match(device.name)
    by_id = table.by_pci_id(device.vendor, device.pci_id or 0)
    known = [gpu for gpu in (by_name, by_id) if gpu and gpu.vendor == device.vendor]
    arch = device.arch or (known[-1].arch if known else None)
    if arch is None:
        return None
    names = [
        gpu.name for gpu in (*table.candidates(device.name), *known) if gpu.arch == arch and gpu.name != arch
    ]
    return Gpu(names[0] if names else device.name or arch, device.vendor, arch)


def _unidentified(device: Device) -> Finding:
    """Return the warning about a device whose architecture cannot be told."""
    name = device.name or f"{device.vendor} GPU {device.index}"
    pci_id = f" (PCI device {device.pci_id:04x})" if device.pci_id else ""
    return detection_failure(
        f"found {name}{pci_id}, but not its architecture",
        "To use it, give its architecture with --gpu, such as sm_89, gfx1100 or bmg.",
    )


def _rank(card: DetectedGpu) -> tuple[bool, int]:
    """Return a sort key that puts discrete GPUs first, and then the better supported vendor."""
    return card.integrated, _BEST_VENDOR_FIRST.index(card.gpu.vendor)

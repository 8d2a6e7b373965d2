"""This module finds NVIDIA GPUs with nvidia-smi, or from the kernel module if that tool does not work."""

from __future__ import annotations

import re

from lora_env import finding_ids
from lora_env.findings import Finding
from lora_env.machine.devices import Device, leading_number, parse_fields, tool_failure, visible_devices
from lora_env.machine.system import System
from lora_env.values import replace

# The name comes last, so that a comma in it shifts nothing.
_COLUMNS = ("index", "uuid", "driver_version", "memory.total", "compute_cap", "name")


def find_devices(system: System, findings: list[Finding]) -> list[Device]:
    """Return the NVIDIA GPUs that CUDA_VISIBLE_DEVICES lets through. Problems are added to `findings`."""
    smi = system.tool(
        "nvidia-smi",
        system.root / "usr/lib/wsl/lib",
        system.root / "usr/local/nvidia/bin",
        *system.windows_folder("SYSTEMROOT", "System32"),
        *system.windows_folder("PROGRAMFILES", "NVIDIA Corporation", "NVSMI"),
    )
    devices = (_from_nvidia_smi(system, smi, findings) if smi else []) or _from_kernel(system)
    selection = system.environ.get("CUDA_VISIBLE_DEVICES")
    if selection is None or not devices:
        return devices
    if "MIG-" in selection:
        selection = _mig_parents(selection, system.run(smi, "-L").text if smi else "")
        # A MIG slice has only a part of its card's memory.
        devices = [replace(device, memory_mib=None) for device in devices]
    chosen = visible_devices(devices, "CUDA_VISIBLE_DEVICES", selection, findings)
    by_index = leading_number(selection.strip()) is not None and 0 < len(chosen) < len(devices)
    mixed = len({device.arch or device.name for device in devices}) > 1
    if by_index and mixed and system.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        message = (
            "the numbers in CUDA_VISIBLE_DEVICES were taken in nvidia-smi's order, "
            "but CUDA may number cards of different models in another order"
        )
        findings.append(
            Finding(finding_ids.GPU_ORDER, "note", (), message, "Set CUDA_DEVICE_ORDER=PCI_BUS_ID.")
        )
    return chosen


def _from_nvidia_smi(system: System, smi: str, findings: list[Finding]) -> list[Device]:
    """Return the GPUs that nvidia-smi lists. An old driver is asked again without `compute_cap`."""
    columns = list(_COLUMNS)
    output = system.run(smi, f"--query-gpu={','.join(columns)}", "--format=csv,noheader,nounits")
    if "not a valid field" in output.text:
        columns.remove("compute_cap")
        output = system.run(smi, f"--query-gpu={','.join(columns)}", "--format=csv,noheader,nounits")
    rows = {line: _parse_row(line, columns) for line in output.text.splitlines()}
    devices = [device for device in rows.values() if device]
    other_lines = [line for line, device in rows.items() if not device and not line.startswith("index,")]
    # One card that has fallen off the bus makes the tool fail, yet it still lists the others.
    if output.problem or not devices:
        fix = "Restart the machine, or reinstall the NVIDIA driver; start a container with --gpus all."
        if "version mismatch" in output.text:
            fix = "The driver was updated while the old one is still loaded: restart the machine."
        findings.append(tool_failure("nvidia-smi", output.problem, other_lines, fix))
    return devices


def _parse_row(line: str, columns: list[str]) -> Device | None:
    """Return the device in one line of nvidia-smi's output, or None if the line is something else."""
    cells = [cell.strip() for cell in line.split(",", len(columns) - 1)]
    index = leading_number(cells[0])
    if len(cells) != len(columns) or index is None:
        return None
    row = dict(zip(columns, cells, strict=True))
    capability = re.fullmatch(r"([1-9][0-9]?)\.([0-9])", row.get("compute_cap", ""))
    driver = re.fullmatch(r"[0-9]+(\.[0-9]+)*", row["driver_version"])
    return Device(
        vendor="nvidia",
        index=index,
        name="" if row["name"].startswith("[") else row["name"],
        arch=f"sm_{capability[1]}{capability[2]}" if capability else None,
        uuid=row["uuid"],
        memory_mib=leading_number(row["memory.total"]),
        driver=driver[0] if driver else None,
    )


def _from_kernel(system: System) -> list[Device]:
    """Return the GPUs that the kernel module lists under /proc.

    A container sees all of its host's cards there, so only those with a device file are kept.
    """
    driver = re.search(r"NVRM version:.*? ([0-9]+(\.[0-9]+)+) ", system.read("proc/driver/nvidia/version"))
    cards = [
        parse_fields(system.read(gpu / "information"), ":")
        for gpu in system.entries("proc/driver/nvidia/gpus")
    ]
    cards = [card for card in cards if system.exists(f"dev/nvidia{card.get('Device Minor')}")]
    return [
        Device(
            vendor="nvidia",
            index=index,
            name=card.get("Model", ""),
            uuid=card.get("GPU UUID", ""),
            driver=driver[1] if driver else None,
        )
        for index, card in enumerate(cards)
    ]


def _mig_parents(selection: str, listing: str) -> str:
    """Return `selection` with each MIG slice replaced by its card. `listing` is from `nvidia-smi -L`."""
    parents, card = {}, ""
    for uuid in re.findall(r"\(UUID: ([^)]+)\)", listing):
        if uuid.startswith("GPU-"):
            card = uuid
        else:
            parents[uuid] = card

    def parent(entry: str) -> str:
        if entry.startswith("MIG-GPU-"):  # The older form: MIG-<card's UUID>/<instance>/<instance>.
            return entry.removeprefix("MIG-").partition("/")[0]
        return next((card for uuid, card in parents.items() if entry and uuid.startswith(entry)), entry)

    return ",".join(parent(entry.strip()) for entry in selection.split(","))

"""NVIDIA GPUs, from nvidia-smi, or from the kernel module where that tool is missing or broken."""

from __future__ import annotations

import re

from lora_env import finding_ids
from lora_env.findings import Finding
from lora_env.machine.devices import Device, fields, number, tool_failure, visible
from lora_env.machine.system import System
from lora_env.values import replace

# The name comes last, so that a comma in it shifts nothing.
_COLUMNS = ("index", "uuid", "driver_version", "memory.total", "compute_cap", "name")


def find_devices(system: System, findings: list[Finding]) -> list[Device]:
    smi = system.tool(
        "nvidia-smi",
        system.root / "usr/lib/wsl/lib",
        system.root / "usr/local/nvidia/bin",
        *system.windows_folder("SYSTEMROOT", "System32"),
        *system.windows_folder("PROGRAMFILES", "NVIDIA Corporation", "NVSMI"),
    )
    devices = (_ask(system, smi, findings) if smi else []) or _from_kernel(system)
    wanted = system.environ.get("CUDA_VISIBLE_DEVICES")
    if wanted is None or not devices:
        return devices
    if "MIG-" in wanted:
        wanted = _mig_parents(wanted, system.run(smi, "-L").text if smi else "")
        # A slice has only a part of its card's memory.
        devices = [replace(device, memory_mib=None) for device in devices]
    chosen = visible(devices, "CUDA_VISIBLE_DEVICES", wanted, findings)
    by_index = number(wanted.strip()) is not None and 0 < len(chosen) < len(devices)
    mixed = len({device.arch or device.name for device in devices}) > 1
    if by_index and mixed and system.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        message = (
            "CUDA_VISIBLE_DEVICES was read in nvidia-smi's order; CUDA may number unlike cards otherwise"
        )
        findings.append(
            Finding(finding_ids.GPU_ORDER, "note", (), message, "Set CUDA_DEVICE_ORDER=PCI_BUS_ID.")
        )
    return chosen


def _ask(system: System, smi: str, findings: list[Finding]) -> list[Device]:
    columns = list(_COLUMNS)
    output = system.run(smi, f"--query-gpu={','.join(columns)}", "--format=csv,noheader,nounits")
    if "not a valid field" in output.text:
        columns.remove("compute_cap")
        output = system.run(smi, f"--query-gpu={','.join(columns)}", "--format=csv,noheader,nounits")
    rows = {line: _parse_row(line, columns) for line in output.text.splitlines()}
    devices = [device for device in rows.values() if device]
    rest = [line for line, device in rows.items() if not device and not line.startswith("index,")]
    # One card that has fallen off the bus makes the tool fail, yet it still lists the others.
    if output.problem or not devices:
        fix = "Restart the machine, or reinstall the NVIDIA driver; start a container with --gpus all."
        if "version mismatch" in output.text:
            fix = "The driver was updated while the old one is still loaded: restart the machine."
        findings.append(tool_failure("nvidia-smi", output.problem, rest, fix))
    return devices


def _parse_row(line: str, columns: list[str]) -> Device | None:
    cells = [cell.strip() for cell in line.split(",", len(columns) - 1)]
    index = number(cells[0])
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
        memory_mib=number(row["memory.total"]),
        driver=driver[0] if driver else None,
    )


def _from_kernel(system: System) -> list[Device]:
    """A container is shown all of its host's cards here; its own are those with a device file."""
    driver = re.search(r"NVRM version:.*? ([0-9]+(\.[0-9]+)+) ", system.read("proc/driver/nvidia/version"))
    cards = [
        fields(system.read(gpu / "information"), ":") for gpu in system.entries("proc/driver/nvidia/gpus")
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


def _mig_parents(wanted: str, listing: str) -> str:
    """`wanted` with each MIG slice replaced by its card, under which `nvidia-smi -L` lists it."""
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

    return ",".join(parent(entry.strip()) for entry in wanted.split(","))

"""This module holds what the vendors' modules share: the device type, parsers and the visibility filter."""

from __future__ import annotations

import re
from collections.abc import Sequence

from lora_env import finding_ids
from lora_env.findings import Finding
from lora_env.values import Struct


class Device(Struct, frozen=True, kw_only=True):
    """A GPU as the system describes it, before it is looked up in the GPU table."""

    vendor: str
    index: int
    name: str = ""
    arch: str | None = None
    pci_id: int | None = None
    uuid: str = ""
    memory_mib: int | None = None
    driver: str | None = None


def detection_failure(message: str, fix: str) -> Finding:
    """Return a warning that some part of detection failed."""
    return Finding(finding_ids.DETECTION_FAILED, "warning", (), message, fix)


def tool_failure(tool: str, problem: str, output_lines: Sequence[str], fix: str) -> Finding:
    """Return a warning that a vendor's tool failed, quoting its first line, which gives the cause."""
    line = next((line.strip() for line in output_lines if line.strip()), "")
    message = f"{tool} {problem or 'gave no usable answer'}" + (f": {line[:200]}" if line else "")
    return detection_failure(message, f"{fix} Or name the card with --gpu.")


def parse_fields(text: str, separator: str) -> dict[str, str]:
    """Parse lines that hold a name and a value.

    The first line with a name counts, since later ones belong to sub-sections.
    """
    values: dict[str, str] = {}
    for line in text.splitlines():
        name, _, value = line.strip().partition(separator)
        values.setdefault(name.strip(), value.strip())
    return values


def leading_number(text: str | None) -> int | None:
    """Return the whole number at the start of `24564 MiB` or `29772(0x744c)`, or None for `[N/A]`."""
    digits = re.match(r"[0-9]{1,20}", text or "")
    return int(digits[0]) if digits else None


def mebibytes(size: int | None) -> int | None:
    """Convert bytes to MiB. A size of zero is unknown, and gives None."""
    return size >> 20 if size else None


def visible_devices(
    devices: Sequence[Device], variable: str, value: str, findings: list[Finding]
) -> list[Device]:
    """Return the devices that a variable such as CUDA_VISIBLE_DEVICES selects, and note if it hides all.

    The value lists indexes and UUID prefixes. As in CUDA, the list ends at its first invalid entry.
    """
    chosen: list[Device] = []
    for entry in (part.strip().lower() for part in value.split(",")):
        if entry.startswith("gpu-"):
            matches = [device for device in devices if device.uuid.lower().startswith(entry)]
        else:
            matches = [device for n, device in enumerate(devices) if n == leading_number(entry)]
        if len(matches) != 1:
            break
        if matches[0] not in chosen:
            chosen += matches
    if devices and not chosen:
        message = f"{variable}={value!r} hides every {devices[0].vendor.upper()} GPU of this machine"
        findings.append(
            Finding(finding_ids.GPU_HIDDEN, "note", (), message, f"Unset {variable} to use them.")
        )
    return chosen

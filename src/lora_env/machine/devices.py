"""What the vendors' modules report, and the parsing and filtering that they share."""

from __future__ import annotations

import re
from collections.abc import Sequence

from lora_env import finding_ids
from lora_env.findings import Finding
from lora_env.values import Struct


class Device(Struct, frozen=True, kw_only=True):
    """A GPU as the system describes it, before the table is asked."""

    vendor: str
    index: int
    name: str = ""
    arch: str | None = None
    pci_id: int | None = None
    uuid: str = ""
    memory_mib: int | None = None
    driver: str | None = None


def failure(message: str, fix: str) -> Finding:
    return Finding(finding_ids.DETECTION_FAILED, "warning", (), message, fix)


def tool_failure(tool: str, problem: str, said: Sequence[str], fix: str) -> Finding:
    """Quotes the first line that the tool printed, which is where these tools give the cause."""
    line = next((line.strip() for line in said if line.strip()), "")
    message = f"{tool} {problem or 'gave no usable answer'}" + (f": {line[:200]}" if line else "")
    return failure(message, f"{fix} Or name the card with --gpu.")


def fields(text: str, separator: str) -> dict[str, str]:
    """Lines of a name and a value. The first of a name counts, as later ones belong to sub-sections."""
    found: dict[str, str] = {}
    for line in text.splitlines():
        name, _, value = line.strip().partition(separator)
        found.setdefault(name.strip(), value.strip())
    return found


def number(text: str | None) -> int | None:
    """The whole number at the start of `24564 MiB` or `29772(0x744c)`; None for `[N/A]`."""
    digits = re.match(r"[0-9]{1,20}", text or "")
    return int(digits[0]) if digits else None


def mebibytes(size: int | None) -> int | None:
    return size >> 20 if size else None


def visible(devices: Sequence[Device], variable: str, value: str, findings: list[Finding]) -> list[Device]:
    """Apply a list of indexes and UUID prefixes. As in CUDA, it ends at the first entry that is invalid."""
    chosen: list[Device] = []
    for entry in (part.strip().lower() for part in value.split(",")):
        if entry.startswith("gpu-"):
            matches = [device for device in devices if device.uuid.lower().startswith(entry)]
        else:
            matches = [device for n, device in enumerate(devices) if n == number(entry)]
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

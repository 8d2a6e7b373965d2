"""This module finds the GPU in an Apple chip."""

from __future__ import annotations

from lora_env.findings import Finding
from lora_env.machine.devices import Device, leading_number, mebibytes, parse_fields, tool_failure
from lora_env.machine.system import System


def find_devices(system: System, findings: list[Finding]) -> list[Device]:
    """Return the GPU that every ARM Mac has. sysctl is asked only for the chip's name and memory."""
    if system.arch != "arm64":
        return []
    facts: dict[str, str] = {}
    if sysctl := system.tool("sysctl", system.root / "usr/sbin"):
        output = system.run(sysctl, "machdep.cpu.brand_string", "hw.memsize")
        facts = parse_fields(output.text, ":")
        if output.problem:
            fix = "Nothing is lost but the chip's name and memory."
            findings.append(tool_failure("sysctl", output.problem, output.text.splitlines(), fix))
    name = facts.get("machdep.cpu.brand_string", "")
    return [
        Device(
            vendor="apple",
            index=0,
            name=name if name.startswith("Apple") else "",
            arch="apple-silicon",
            memory_mib=mebibytes(leading_number(facts.get("hw.memsize"))),
        )
    ]

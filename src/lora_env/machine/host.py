"""This module gives this machine's OS, CPU and Python, spelled as a target spells them."""

from __future__ import annotations

import platform
import sys

from lora_env.target import normalise_arch


def host_os() -> str:
    """Return `windows`, `macos` or `linux`."""
    return {"win32": "windows", "darwin": "macos"}.get(sys.platform, "linux")


def host_arch() -> str:
    """Return the machine's real CPU architecture, also under Rosetta."""
    # Rosetta tells an x86_64 Python that the machine is x86_64, but leaves the kernel's build name alone.
    if host_os() == "macos" and "ARM64" in platform.version():
        return "arm64"
    return normalise_arch(host_os(), platform.machine())


def host_python() -> str:
    """Return the major and minor version of the running Python."""
    return f"{sys.version_info.major}.{sys.version_info.minor}"

"""What is known of an environment, wherever it was read from."""

from __future__ import annotations

from packaging.version import Version

from lora_env.findings import Finding
from lora_env.matrix.builds import Build
from lora_env.target import TargetSpec
from lora_env.values import Struct, field


class Inventory(Struct):
    versions: dict[str, Version] = field(default_factory=dict)
    """Each with the label of its real build, as the judge takes it."""
    builds: dict[str, Build] = field(default_factory=dict)
    facts: TargetSpec = field(default_factory=TargetSpec)
    """What it says of its own OS, Python and GPU."""
    borrows_kernels: bool = False
    """It sets HSA_OVERRIDE_GFX_VERSION."""
    findings: list[Finding] = field(default_factory=list)

"""This module holds what is known of an environment, whether it was read from disk or from a pasted list."""

from __future__ import annotations

from packaging.version import Version

from lora_env.findings import Finding
from lora_env.matrix.builds import Build
from lora_env.target import TargetSpec
from lora_env.values import Struct, field


class Inventory(Struct):
    """The packages of an environment in the form that the judge takes."""

    versions: dict[str, Version] = field(default_factory=dict)
    """Each package's version, with the label of its real build, such as `2.5.1+cu124`."""
    builds: dict[str, Build] = field(default_factory=dict)
    """What each compiled package was built for, where its files show that."""
    facts: TargetSpec = field(default_factory=TargetSpec)
    """What the environment shows of its own OS, Python and GPU."""
    borrows_kernels: bool = False
    """This is true if HSA_OVERRIDE_GFX_VERSION is set, so an AMD GPU runs another GPU's kernels."""
    findings: list[Finding] = field(default_factory=list)
    """The faults that were noticed while reading."""

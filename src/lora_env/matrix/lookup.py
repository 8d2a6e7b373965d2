"""Finding the build and the stack that a package's version stands for.

A version's local label (`2.5.1+cu124`) says which build is meant. A version without a label means PyPI's
build for the platform.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

from packaging.requirements import Requirement
from packaging.version import Version

from lora_env.matrix.builds import Build
from lora_env.matrix.flavours import Flavour, flavour_in, is_foreign, labelled, public
from lora_env.matrix.load import Matrix
from lora_env.matrix.rules import requirement
from lora_env.matrix.stacks import Stack

TORCH = "torch"


class BuildLookup:
    """The builds and stacks of one backend on one platform, looked up by version.

    No answer depends on the GPU, the driver or the Python version, so judges of several targets can share
    a lookup. Answers are cached, because the resolver repeats its questions for every candidate.
    """

    def __init__(
        self, matrix: Matrix, platform: str, backend: str, installed_builds: Mapping[str, Build]
    ) -> None:
        self.matrix = matrix
        self.platform = platform
        self.stacks = matrix.stacks_for(platform, backend)
        self._installed_builds = installed_builds
        self._stacks_by_torch = {stack.build: stack for stack in self.stacks}
        self.build = cache(self._build)
        self.stack = cache(self._stack)
        self.torch_pins = cache(self._torch_pins)

    def _build(self, name: str, version: Version) -> Build | None:
        """Return the installed build of this version if one was read from disk, and else PyPI's.

        Return None if the matrix has no such build, or the version's label names a different build.
        """
        installed = self._installed_builds.get(name)
        if installed and installed.version == version:
            return installed
        build = self.matrix.builds(name).get(public(version), {}).get(self.platform)
        label = flavour_in(version.local)
        if is_foreign(version) or (build and label and build.flavour not in (None, label)):
            return None
        return build

    def flavour(self, name: str, version: Version) -> Flavour | None:
        """Return the flavour of the version's known build, or else the flavour that its label names."""
        if build := self.build(name, version):
            return build.flavour
        return flavour_in(version.local)

    def _stack(self, torch: Version | None) -> Stack | None:
        """Return the stack that is built around this build of torch, if there is one."""
        if torch is None:
            return None
        return self._stacks_by_torch.get(labelled(public(torch), self.flavour(TORCH, torch)))

    def _torch_pins(self, torch: Version) -> list[Requirement]:
        """Return this torch's requirements on triton and NVIDIA's libraries, as far as they are known."""
        if build := self.build(TORCH, torch):
            return list(build.requirements)
        stack = self.stack(torch)
        records = self.matrix.records(stack.index, TORCH, stack.platform) if stack else ()
        return [
            requirement(line)
            for record in records
            if public(record.version) == public(torch)
            for line in record.requires
            if line.startswith("nvidia") or "triton" in line
        ]

"""A row starts as a draft, which describes one build of torch and has no cells yet."""

from __future__ import annotations

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env.matrix.flavours import Flavour
from lora_env.matrix.stacks import stack_id
from lora_env.values import Struct


class RowDraft(Struct, frozen=True, kw_only=True):
    """What the wheels and the plan say about a build of torch. `CellMaker` derives the cells from this."""

    torch: Version
    flavour: Flavour
    backend: str
    platform: str
    index: str
    pythons: tuple[str, ...]
    architectures: tuple[str, ...]
    evidence: str
    source: str
    pins: tuple[Requirement, ...] = ()
    """torch's own requirements on triton and NVIDIA's libraries, where they are known."""
    triton: Requirement | None = None
    """The triton that goes with this build, in case `pins` names none."""
    xformers: SpecifierSet | None = None
    """The releases of xformers that the build's index has, according to the plan."""
    zluda: str = ""
    """The releases of ZLUDA that run this build. Only a row for the ZLUDA backend has any."""
    gpu_extra: str = ""
    is_recorded: bool = False
    """Whether the build's own index has been read, so that `wheels/` lists all that the index has for it."""

    @property
    def backends(self) -> tuple[str, ...]:
        """The backends that the build serves. Apple silicon has one build for both the GPU and the CPU."""
        return (self.backend, "cpu") if self.backend == "mps" else (self.backend,)

    @property
    def id(self) -> str:
        return stack_id(self.torch, self.flavour, (self.backend,), self.platform)

"""What a machine must have before a build of torch runs on it.

`lock`, `matrix list`, `matrix show` and the web page all take this from `prerequisites`, so that they agree.
"""

from __future__ import annotations

from lora_env.matrix.flavours import Flavour
from lora_env.matrix.load import Matrix
from lora_env.matrix.stacks import Stack
from lora_env.target import Target, numbers
from lora_env.values import Struct


class Prerequisites(Struct, frozen=True):
    """The system software that no lock can bring."""

    driver: str = ""
    """The driver, with any SDK, in words. It is empty if the matrix asks for none."""
    nvidia_driver: str = ""
    """The oldest NVIDIA driver that both runs the build and knows the cards."""
    lacks_rocblas: bool = False
    """Whether kernels that the community builds must be added to the HIP SDK."""


def prerequisites(
    matrix: Matrix,
    target: Target,
    flavour: Flavour | None,
    stack: Stack | None,
    hip_sdks: tuple[str, ...] = (),
) -> Prerequisites:
    """Return what the target needs for a build. `hip_sdks` are those that its ZLUDA archive works with."""
    if hip_sdks:
        sdks = " or ".join(matrix.zluda.sdks_for(hip_sdks, target.gpus))
        lacks_rocblas = bool(matrix.zluda.rocblas_warnings(target.gpus))
        return Prerequisites(f"AMD's, with HIP SDK {sdks}", lacks_rocblas=lacks_rocblas)
    if flavour is None:
        return Prerequisites()
    if for_runtime := stack.driver if stack else matrix.catalog.min_driver(flavour, target.os):
        needed = max([for_runtime, *filter(None, map(matrix.gpus.min_driver, target.gpus))], key=numbers)
        return Prerequisites(f"NVIDIA {needed} or later ({flavour.in_words})", needed)
    return Prerequisites(matrix.gpus.vendor_driver(matrix.catalog.backends[target.backend].vendor, target.os))

# mypy: ignore-errors
"""This is a minimal triton kernel. Only steps.py loads it, in an environment that has triton."""

import triton
import triton.language as tl


@triton.jit
def double(source, destination):
    offsets = tl.arange(0, 128)
    tl.store(destination + offsets, 2 * tl.load(source + offsets))

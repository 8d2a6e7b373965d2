"""Telling from any extension's own files which GPU runtime it was built for."""

from __future__ import annotations

import re
from collections.abc import Iterable

from lora_env.matrix.flavours import Flavour, flavour_in
from lora_env.matrix.labels import read_label

_VERSION = re.compile(r"""^__version__\b[^\n]{0,80}?['"][\w.!]+\+([\w.]+)['"]""", re.MULTILINE)
_CUDA_RUNTIME = re.compile(r"libcudart\.so\.(\d\d)(\.\d+)*|cudart64_(\d\d)\d?\.dll", re.IGNORECASE)


def flavour_in_version_file(source: str) -> Flavour | None:
    """Return the flavour in the label of a module's `__version__`, which a wheel's name may leave out."""
    match = _VERSION.search(source)
    return read_label(match[1]).flavour if match else None


def flavour_linked(libraries: Iterable[str]) -> Flavour | None:
    """Return the major CUDA whose runtime is among these libraries, or None unless there is exactly one."""
    majors = {match[1] or match[3] for match in map(_CUDA_RUNTIME.fullmatch, libraries) if match}
    return flavour_in(f"cu{majors.pop()}") if len(majors) == 1 else None

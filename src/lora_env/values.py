"""Plain values are msgspec's structs: making a dataclass costs a millisecond at every start.

A struct that has a `cached_property` needs `dict=True`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import Struct, field
from msgspec.structs import asdict

__all__ = ["Struct", "asdict", "field", "replace"]

if TYPE_CHECKING:
    from dataclasses import replace  # So that mypy checks the names and the types of the changes.
else:

    def replace(value, /, **changes):
        """`copy.replace` of Python 3.13."""
        return value.__replace__(**changes)

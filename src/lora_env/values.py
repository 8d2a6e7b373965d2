"""The base class and helpers for plain values, which are msgspec's structs.

Defining a dataclass costs a millisecond at every start, and defining a struct next to nothing. A struct that
has a `cached_property` needs `dict=True`.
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
        """Return a copy of `value` with some fields changed, like `copy.replace` of Python 3.13."""
        return value.__replace__(**changes)

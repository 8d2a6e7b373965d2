"""The range of targets that a question about the matrix covers."""

from __future__ import annotations

from collections.abc import Iterator

from lora_env.matrix.load import Matrix
from lora_env.target import PLATFORMS, Gpu, numbers
from lora_env.values import Struct


class Scope(Struct, frozen=True, kw_only=True):
    """Filters on targets. Unlike in a lock's target, a field that is left empty means any value."""

    gpus: tuple[Gpu, ...] = ()
    backend: str = ""
    platforms: tuple[str, ...] = PLATFORMS
    python: str = ""
    driver: str | None = None

    def systems(self, matrix: Matrix) -> Iterator[tuple[str, str]]:
        """Yield each platform with each backend that has stacks there, in the catalog's order."""
        vendors = {gpu.vendor for gpu in self.gpus}
        for platform in self.platforms:
            served = {backend for stack in matrix.stacks(platform) for backend in stack.backends}
            for name, backend in matrix.catalog.backends.items():
                if (
                    name in served
                    and self.backend in ("", name)
                    and backend.vendor in (vendors or [backend.vendor])
                ):
                    yield platform, name

    def pythons(self, matrix: Matrix) -> list[str]:
        """Return the Python version that was given, or else all that some stack supports."""
        known = {
            python
            for platform in self.platforms
            for stack in matrix.stacks(platform)
            for python in stack.pythons
        }
        return [self.python] if self.python else sorted(known, key=numbers)

    def cards(self, matrix: Matrix) -> dict[str, list[Gpu]]:
        """Return the cards grouped by architecture. Those of one differ only in their oldest driver."""
        by_arch: dict[str, list[Gpu]] = {}
        for gpu in self.gpus or (*matrix.gpus.cards, *matrix.gpus.shared_names):
            by_arch.setdefault(gpu.arch, []).append(gpu)
        order = [backend.vendor for backend in matrix.catalog.backends.values()]
        return {
            arch: cards
            for vendor in dict.fromkeys(order)
            for arch, cards in by_arch.items()
            if cards[0].vendor == vendor
        }

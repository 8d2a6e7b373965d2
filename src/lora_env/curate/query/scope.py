"""The targets that a question is about. Unlike a lock's target, what is left out means any."""

from __future__ import annotations

from collections.abc import Iterator

from lora_env.matrix.load import Matrix
from lora_env.target import PLATFORMS, Gpu, numbers
from lora_env.values import Struct


class Scope(Struct, frozen=True, kw_only=True):
    gpus: tuple[Gpu, ...] = ()
    backend: str = ""
    platforms: tuple[str, ...] = PLATFORMS
    python: str = ""
    driver: str | None = None

    def systems(self, matrix: Matrix) -> Iterator[tuple[str, str]]:
        """Each platform with each backend that it has stacks for, in the catalog's order of preference."""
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
        known = {
            python for platform in self.platforms for s in matrix.stacks(platform) for python in s.pythons
        }
        return [self.python] if self.python else sorted(known, key=numbers)

    def cards(self, matrix: Matrix) -> dict[str, list[Gpu]]:
        """By architecture, which is all that the judge knows of a card."""
        by_arch: dict[str, list[Gpu]] = {}
        for gpu in self.gpus or matrix.gpus.cards:
            by_arch.setdefault(gpu.arch, []).append(gpu)
        order = [backend.vendor for backend in matrix.catalog.backends.values()]
        return {
            arch: cards
            for vendor in dict.fromkeys(order)
            for arch, cards in by_arch.items()
            if cards[0].vendor == vendor
        }

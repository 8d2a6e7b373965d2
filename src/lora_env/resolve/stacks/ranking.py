"""The builds of torch that fit a request, best first, or the refusal if there are none."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property

from packaging.version import Version

from lora_env.matrix.flavours import Flavour, labelled, public
from lora_env.matrix.judge import TORCH, Judge, driver_below
from lora_env.matrix.stacks import PYPI
from lora_env.platforms import tag_ranks
from lora_env.resolve.root_requirements import RootRequirement
from lora_env.resolve.stacks.torch_candidate import TorchCandidate
from lora_env.target import numbers

_DEFAULT_PLATFORM = "linux-x86_64"


def needs_torch(judge: Judge, asked: Mapping[str, RootRequirement]) -> bool:
    """Whether the user's own lines make torch certain, so that a refusal needs no index."""
    return any(
        name == TORCH
        or any(build.torch for builds in judge.matrix.builds(name).values() for build in builds.values())
        for name, ask in asked.items()
        if ask.required
    )


class Ranking:
    def __init__(
        self,
        judge: Judge,
        asked: Mapping[str, RootRequirement],
        *,
        flavour: Flavour | None = None,
        keep: str | None = None,
        torch_at_cutoff: Version | None = None,
    ) -> None:
        """`flavour` is the one that the list's index names, and `keep` the stack to prefer.

        `era` is the newest torch that there was at the date of `--exclude-newer`.
        """
        self.judge = judge
        self.torch_at_cutoff = torch_at_cutoff
        self.asked = {**self._plugins(asked), **asked}
        self.flavour = flavour
        self.keep = keep
        self.unranked = [TorchCandidate(judge, torch, self.asked) for torch in self._torches()]

    @cached_property
    def choices(self) -> list[TorchCandidate]:
        return list(self.in_order(self.unranked))

    def _plugins(self, asked: Mapping[str, RootRequirement]) -> dict[str, RootRequirement]:
        """`jax[cuda12]==0.4.28` asks for its plugin at that version."""
        cells = (cell for stack in self.judge.stacks for cell in stack.cells.values())
        return {
            cell.package: ask
            for cell in cells
            if cell.via and (ask := asked.get(cell.via.name)) and cell.via.extras <= ask.extras
        }

    def _torches(self) -> list[Version]:
        judge, ask = self.judge, self.asked.get(TORCH, RootRequirement())
        stacks = [stack.build for stack in judge.stacks if self.flavour in (None, stack.flavour)]
        others = [
            labelled(version, build.flavour)
            for version, builds in judge.matrix.builds(TORCH).items()
            if (build := builds.get(judge.target.platform)) and self.flavour in (None, build.flavour)
        ]
        torches = [
            torch for torch in dict.fromkeys((*stacks, *map(self.for_backend, others))) if ask.admits(torch)
        ]
        return torches or (
            [self.for_backend(labelled(ask.pin, self.flavour), keep_label=True)] if ask.pin else []
        )

    def for_backend(self, torch: Version, *, keep_label: bool = False) -> Version:
        """PyPI's Linux builds bring gigabytes of CUDA, so a CPU target takes the CPU build of the release."""
        target = self.judge.target
        if target.backend != "cpu" or target.os != "linux" or self.flavour or (keep_label and torch.local):
            return torch
        return Version(f"{torch.public}+cpu")

    def in_order(
        self,
        among: Iterable[TorchCandidate],
        is_wanted: Callable[[TorchCandidate], bool] = lambda choice: True,
    ) -> Iterator[TorchCandidate]:
        """Best first, reading no more wheel records than it must."""
        ranked = sorted(among, key=lambda c: (self._tier(c), self._rank(c)), reverse=True)
        for _, tier in itertools.groupby(ranked, self._tier):
            unknown = []
            for choice in filter(is_wanted, tier):
                if self.wheels_known(choice):
                    yield choice
                else:
                    unknown.append(choice)
            yield from unknown

    def fitting(self, among: Iterable[TorchCandidate] | None = None) -> Iterator[TorchCandidate]:
        return self.in_order(self.unranked if among is None else among, lambda choice: not choice.errors)

    def _tier(self, choice: TorchCandidate) -> tuple[bool, ...]:
        stack = choice.stack
        return (
            stack is not None,
            stack is not None and stack.id == self.keep,
            self.serves_assumed_driver(choice),
            all(name in choice.plugins for name in self._wanting_plugins()),
        )

    def _rank(self, choice: TorchCandidate) -> tuple[object, ...]:
        flavour = choice.flavour
        default = self.judge.matrix.builds(TORCH).get(public(choice.torch), {}).get(_DEFAULT_PLATFORM)
        return (
            not self._is_late(choice),
            choice.index == PYPI,
            tuple(-part if self._is_late(choice) else part for part in choice.torch.release),
            default is not None and default.flavour == flavour,
            numbers(flavour.runtime) if flavour and flavour.runtime else (),
        )

    def _is_late(self, choice: TorchCandidate) -> bool:
        return self.torch_at_cutoff is not None and public(choice.torch) > self.torch_at_cutoff

    def _wanting_plugins(self) -> list[str]:
        names = self.judge.matrix.catalog.plugin_hosts
        return [
            name
            for name in names
            if (ask := self.asked.get(name)) and ask.required and "cpu" not in ask.extras
        ]

    def serves_assumed_driver(self, choice: TorchCandidate) -> bool:
        """With no driver given, assume the oldest that runs CUDA 12 and knows the GPUs."""
        target, matrix = self.judge.target, self.judge.matrix
        if target.driver or not (choice.stack and choice.stack.driver):
            return True
        floors = [matrix.catalog.assumed_driver(target.os)[1], *map(matrix.gpus.min_driver, target.gpus)]
        return any(floor and not driver_below(floor, choice.stack.driver) for floor in floors)

    def wheels_known(self, choice: TorchCandidate, only: Collection[str] | None = None) -> bool:
        """Whether everything that is asked for is on PyPI or recorded in the matrix."""
        target = self.judge.target
        names = {TORCH, *(name for name, ask in self.asked.items() if ask.required)}
        names = names if only is None else set(only)
        names |= {pin.name for pin in self.judge.torch_pins(choice.torch)} if TORCH in names else set()
        return all(
            any(
                any(
                    tag_ranks(target.platform, target.python).of(file) is not None for file, _ in record.files
                )
                and self.asked.get(name, RootRequirement()).admits(
                    built := choice.as_built(name, record.version)
                )
                and not choice.objection(name, built)
                for record in self.judge.matrix.records(source, name, target.platform)
            )
            for name in sorted(names, key=lambda name: name != TORCH)
            if (source := choice.source(name)) != PYPI
        )

    def why(self, choice: TorchCandidate) -> str:
        """Why this one, in the order of `choices`."""
        target = self.judge.target
        if self._is_late(choice):
            return "none from before the date fits the target, and this is the first that does"
        if self.torch_at_cutoff:
            return "the newest torch from before the date that fits the target and the requirements"
        better = [
            other for other in self.unranked if other.stack and public(other.torch) > public(choice.torch)
        ]
        reasons = [f"serves the {target.gpu_names}"] if target.gpus else []
        if target.driver:
            reasons.append(f"runs on driver {target.driver}")
        elif self.serves_assumed_driver(choice) and not all(map(self.serves_assumed_driver, better)):
            major = self.judge.matrix.catalog.assumed_driver(target.os)[0]
            reasons.append(
                f"runs on any CUDA {major} driver (yours is unknown; pass --driver for a newer stack)"
            )
        if choice.index == PYPI and any(other.index != PYPI for other in better):
            reasons.append("is on PyPI")
        elif self.wheels_known(choice) and not all(map(self.wheels_known, better)):
            reasons.append("has known wheels")
        return f"the newest torch that {', '.join(reasons)}{' and ' if reasons else ''}fits the requirements"


def fitness(judge: Judge, flavour: Flavour) -> int:
    """2 if the flavour has a stack for the target's GPUs and driver, 1 if that needs a newer one, else 0."""
    ranking = Ranking(judge, {}, flavour=flavour)
    return max((1 + ranking.serves_assumed_driver(choice) for choice in ranking.fitting()), default=0)

"""Rank the builds of torch that could serve a request, best first."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property

from packaging.version import Version

from lora_env.findings import errors_in
from lora_env.matrix.flavours import Flavour, labelled, public
from lora_env.matrix.judge import TORCH, Judge, driver_below
from lora_env.matrix.stacks import PYPI
from lora_env.platforms import tag_ranks
from lora_env.resolve.root_requirements import RootRequirement
from lora_env.resolve.stacks.torch_candidate import TorchCandidate
from lora_env.target import numbers

_DEFAULT_PLATFORM = "linux-x86_64"
"""The flavour that PyPI has for this platform counts as a release's default flavour."""


def needs_torch(judge: Judge, requirements: Mapping[str, RootRequirement]) -> bool:
    """Return whether the user's own lines are sure to bring torch, so that a refusal needs no index."""
    return any(
        name == TORCH
        or any(build.torch for builds in judge.matrix.builds(name).values() for build in builds.values())
        for name, requested in requirements.items()
        if requested.required
    )


class Ranking:
    """The builds of torch that the user's line for torch admits, and the order in which to try them."""

    def __init__(
        self,
        judge: Judge,
        requirements: Mapping[str, RootRequirement],
        *,
        flavour: Flavour | None = None,
        keep: str | None = None,
        torch_at_cutoff: Version | None = None,
        trust: Collection[str] = (),
    ) -> None:
        """Collect the candidates.

        `flavour` is the flavour that the list's index line names, and `keep` is the id of the stack to
        prefer. `torch_at_cutoff` is the newest torch that existed at the date of `--exclude-newer`.
        `trust` names the third parties whose wheels of extensions may be used.
        """
        self.judge = judge
        self.torch_at_cutoff = torch_at_cutoff
        self.requirements = {**self._plugins(requirements), **requirements}
        self.flavour = flavour
        self.keep = keep
        self.trust = trust
        self.unranked = [
            TorchCandidate(judge, torch, self.requirements, trust=trust) for torch in self._torches()
        ]

    @cached_property
    def candidates(self) -> list[TorchCandidate]:
        """All candidates, best first, including those with errors."""
        return list(self.in_order(self.unranked))

    def _plugins(self, requirements: Mapping[str, RootRequirement]) -> dict[str, RootRequirement]:
        """Return the requirements on plugins that extras imply: `jax[cuda12]==0.4.28` pins its plugin too."""
        cells = (cell for stack in self.judge.stacks for cell in stack.cells.values())
        return {
            cell.package: requested
            for cell in cells
            if cell.via
            and (requested := requirements.get(cell.via.name))
            and cell.via.extras <= requested.extras
        }

    def _torches(self) -> list[Version]:
        """Return the known builds of torch that the user allows, or else a pin that the matrix lacks."""
        judge, requested = self.judge, self.requirements.get(TORCH, RootRequirement())
        stacks = [stack.build for stack in judge.stacks if self._allows(stack.flavour)]
        others = [
            labelled(version, build.flavour)
            for version, builds in judge.matrix.builds(TORCH).items()
            if (build := builds.get(judge.target.platform)) and self._allows(build.flavour)
        ]
        torches = [
            torch
            for torch in dict.fromkeys((*stacks, *map(self.for_backend, others)))
            if requested.admits(torch)
        ]
        if torches or not requested.pin:
            return torches
        label = None if self.flavour and self.flavour.is_major_only else self.flavour
        return [self.for_backend(labelled(requested.pin, label), keep_label=True)]

    def _allows(self, flavour: Flavour | None) -> bool:
        return self.flavour is None or self.flavour.includes(flavour)

    def for_backend(self, torch: Version, *, keep_label: bool = False) -> Version:
        """Return a release's CPU build for a Linux CPU target, and otherwise `torch` unchanged.

        PyPI's Linux builds would bring gigabytes of CUDA libraries.
        """
        target = self.judge.target
        if target.backend != "cpu" or target.os != "linux" or self.flavour or (keep_label and torch.local):
            return torch
        return Version(f"{torch.public}+cpu")

    def in_order(
        self,
        candidates: Iterable[TorchCandidate],
        is_wanted: Callable[[TorchCandidate], bool] = lambda candidate: True,
    ) -> Iterator[TorchCandidate]:
        """Yield the candidates best first. Within a tier, those whose wheels are known go first.

        This is lazy, so that no more wheel records are read than the caller needs.
        """
        ranked = sorted(
            candidates, key=lambda candidate: (self._tier(candidate), self._rank(candidate)), reverse=True
        )
        for _, tier in itertools.groupby(ranked, self._tier):
            needing_index = []
            for candidate in filter(is_wanted, tier):
                if self.wheels_known(candidate):
                    yield candidate
                else:
                    needing_index.append(candidate)
            yield from needing_index

    def fitting(self, candidates: Iterable[TorchCandidate] | None = None) -> Iterator[TorchCandidate]:
        """Yield the candidates that have no errors, best first."""
        return self.in_order(
            self.unranked if candidates is None else candidates, lambda candidate: not candidate.errors
        )

    def _tier(self, candidate: TorchCandidate) -> tuple[int, ...]:
        """Return the sort key that counts for more than whether a candidate's wheels are known."""
        stack = candidate.stack
        return (
            stack is not None,
            stack is not None and stack.id == self.keep,
            self.serves_assumed_driver(candidate),
            -len(candidate.unsuited_extensions),
            not candidate.loses_features,
            all(name in candidate.plugins for name in self._packages_wanting_plugins()),
        )

    def _rank(self, candidate: TorchCandidate) -> tuple[object, ...]:
        """Return the sort key within a tier. Of the releases after the cut-off date, the oldest is best."""
        flavour = candidate.flavour
        default = self.judge.matrix.builds(TORCH).get(public(candidate.torch), {}).get(_DEFAULT_PLATFORM)
        return (
            not self._is_late(candidate),
            candidate.index == PYPI,
            not (
                candidate.stack and candidate.stack.gpu_extra
            ),  # Such a lock serves only the cards it names.
            tuple(-part if self._is_late(candidate) else part for part in candidate.torch.release),
            default is not None and default.flavour == flavour,
            numbers(flavour.runtime) if flavour and flavour.runtime else (),
        )

    def _is_late(self, candidate: TorchCandidate) -> bool:
        return self.torch_at_cutoff is not None and public(candidate.torch) > self.torch_at_cutoff

    def _packages_wanting_plugins(self) -> list[str]:
        """Return the required packages, such as jax, that use the GPU through a plugin."""
        names = self.judge.matrix.catalog.plugin_hosts
        return [
            name
            for name in names
            if (requested := self.requirements.get(name))
            and requested.required
            and "cpu" not in requested.extras
        ]

    def serves_assumed_driver(self, candidate: TorchCandidate) -> bool:
        """Return whether the candidate runs on the driver that is assumed when none is given.

        That is the oldest driver which runs CUDA 12 and knows the target's GPUs.
        """
        target, matrix = self.judge.target, self.judge.matrix
        if target.driver or not (candidate.stack and candidate.stack.driver):
            return True
        floors = [matrix.catalog.assumed_driver(target.os)[1], *map(matrix.gpus.min_driver, target.gpus)]
        return any(floor and not driver_below(floor, candidate.stack.driver) for floor in floors)

    def wheels_known(self, candidate: TorchCandidate, only: Collection[str] | None = None) -> bool:
        """Return whether every required wheel is on PyPI or recorded in the matrix.

        If so, locking needs no request to the stack's own index. `only` replaces the set of packages to look
        at.
        """
        target = self.judge.target
        names = {TORCH, *(name for name, requested in self.requirements.items() if requested.required)}
        names = names if only is None else set(only)
        names |= {pin.name for pin in self.judge.torch_pins(candidate.torch)} if TORCH in names else set()
        wheels = (
            fit.wheels(self.requirements[name]) for name, fit in candidate.extensions.items() if name in names
        )
        return all(best.sha256 for fitting in wheels for best in fitting[:1]) and all(
            any(
                any(
                    tag_ranks(target.platform, target.python).of(file) is not None for file, _ in record.files
                )
                and self.requirements.get(name, RootRequirement()).admits(
                    built := candidate.as_built(name, record.version)
                )
                and not candidate.objection(name, built)
                for record in self.judge.matrix.records(source, name, target.platform)
            )
            for name in sorted(names, key=lambda name: name != TORCH)
            if (source := candidate.source(name)) != PYPI
        )

    def why(self, candidate: TorchCandidate) -> str:
        """Return the reason, in words for the user, why this candidate comes before the others."""
        target = self.judge.target
        if self._is_late(candidate):
            return "no torch from before the date fits the target, and this is the oldest that does"
        if self.torch_at_cutoff:
            return "the newest torch from before the date that fits the target and the requirements"
        # A build that cannot run on the target is no reason to mention the driver or the index.
        newer = [
            other
            for other in self.unranked
            if other.stack and public(other.torch) > public(candidate.torch)
            if not errors_in(self.judge.about(TORCH, other.torch, other.torch))
        ]
        reasons = [f"serves the {target.gpu_names}"] if target.gpus else []
        if target.driver:
            reasons.append(f"runs on driver {target.driver}")
        elif self.serves_assumed_driver(candidate) and any(
            not (self.serves_assumed_driver(other) or other.errors) for other in newer
        ):
            major = self.judge.matrix.catalog.assumed_driver(target.os)[0]
            reasons.append(
                f"runs on any CUDA {major} driver (yours is unknown; pass --driver for a newer stack)"
            )
        if served := {name for one in newer for name in one.unsuited_extensions} - {
            *candidate.unsuited_extensions
        }:
            reasons.append(f"has a build of {' and '.join(sorted(served))}")
        if candidate.index == PYPI and any(other.index != PYPI for other in newer):
            reasons.append("is on PyPI")
        elif self.wheels_known(candidate) and not all(map(self.wheels_known, newer)):
            reasons.append("has known wheels")
        return f"the newest torch that {', '.join(reasons)}{' and ' if reasons else ''}fits the requirements"


def fitness(judge: Judge, flavour: Flavour) -> int:
    """Score a flavour for the target: 2 if one of its builds fits, 1 if that needs a newer driver, else 0."""
    ranking = Ranking(judge, {}, flavour=flavour)
    return max((1 + ranking.serves_assumed_driver(candidate) for candidate in ranking.fitting()), default=0)

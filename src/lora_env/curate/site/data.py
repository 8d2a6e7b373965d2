"""The data of the web page: the judge's answer to every question that the page can ask.

The page's script only looks answers up, so it cannot disagree with `lock`.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from lora_env.curate.query.answers import (
    BASICS,
    EXTRAS,
    ZLUDA,
    Answer,
    System,
    requirements_for,
    working_versions,
)
from lora_env.curate.query.scope import Scope
from lora_env.curate.query.wording import run_in_words
from lora_env.machine.targets import NO_GPU, default_backend
from lora_env.matrix.judge import Judge
from lora_env.matrix.load import Matrix
from lora_env.matrix.stacks import COLUMNS, EVIDENCE, PYPI, Stack
from lora_env.target import Gpu, numbers

_COMBINATIONS_OF_EXTRAS = [
    extras for size in range(len(EXTRAS) + 1) for extras in itertools.combinations(EXTRAS, size)
]


class _Pool(dict[Hashable, int]):
    """Numbers each distinct value. Most targets share their answers, so this keeps the page small."""

    def number(self, value: Hashable) -> int:
        return self.setdefault(value, len(self))


class _Answers:
    """Works out the answers for each target, and numbers the stacks and values that they refer to."""

    def __init__(self, pythons: Sequence[str]) -> None:
        self._pythons = pythons
        self.stacks: dict[Stack, int] = {}
        self.pool = _Pool()

    def of_system(self, system: System, gpus: Sequence[Gpu]) -> dict[str, Any]:
        """Return the answers for one backend and one architecture, by Python version."""
        drivers = system.drivers(gpus[0]) if gpus else []
        answers = {python: self._of_target(system, gpus, python, drivers) for python in self._pythons}
        warnings = system.matrix.zluda.rocblas_warnings(gpus) if system.backend == ZLUDA else []
        return {
            "backend": system.backend,
            "drivers": drivers,
            "lacksRocblas": bool(warnings),
            "pythons": {python: answer for python, answer in answers.items() if answer},
        }

    def _of_target(
        self, system: System, gpus: Sequence[Gpu], python: str, drivers: Sequence[str]
    ) -> dict[str, Any] | None:
        """Return the answers for one target, or None if no stack fits it.

        `orders` has a list of stacks for each combination of extras: first with the driver unknown, and then
        for each of `drivers`.
        """
        judge = system.judge(gpus, python)
        basic = Answer(judge, requirements_for(*BASICS))
        if not basic.stacks:
            return None
        judges_with_driver = [system.judge(gpus, python, driver) for driver in drivers]
        orders = {}
        for extras in _COMBINATIONS_OF_EXTRAS:
            answer = Answer(judge, requirements_for(*BASICS, *extras), basic.stacks) if extras else basic
            lists = [answer.stacks, *map(answer.with_driver, judges_with_driver)]
            orders[" ".join(extras)] = [
                self.pool.number(tuple(map(self._stack_number, stacks))) for stacks in lists
            ]
        cells = tuple((self._stack_number(stack), self._cells(judge, stack)) for stack in basic.stacks)
        return {"orders": orders, "cells": self.pool.number(cells)}

    def _stack_number(self, stack: Stack) -> int:
        return self.stacks.setdefault(stack, len(self.stacks))

    def _cells(self, judge: Judge, stack: Stack) -> int:
        """Return the pool's number for each column's newest working version and any Radeon's override."""
        versions = [next(working_versions(judge, stack, column), "") for column in COLUMNS]
        overrides = [judge.borrowed_kernels(gpu, stack.architectures) or "" for gpu in judge.target.gpus]
        return self.pool.number((*versions, *overrides))


def page_data(matrix: Matrix, scope: Scope, announce: Callable[[str], None]) -> dict[str, Any]:
    """Return everything that the page shows. `announce` is told of each system as it is judged."""
    pythons, cards = scope.pythons(matrix), scope.cards(matrix)
    answers = _Answers(pythons)
    targets: dict[str, dict[str, list[dict[str, Any]]]] = {}
    for platform, backend in scope.systems(matrix):
        announce(f"Judging {platform}, {backend}")
        system = System(matrix, platform, backend)
        of_vendor = {arch: gpus[:1] for arch, gpus in cards.items() if gpus[0].vendor == system.vendor}
        for arch, gpus in (of_vendor if system.vendor else {NO_GPU: []}).items():
            backends = targets.setdefault(platform, {}).setdefault(arch, [])
            # The page preselects the first backend, so that must be the one that `lock` defaults to.
            default = gpus and default_backend(tuple(gpus), *platform.partition("-")[::2], matrix)[0]
            backends.insert(0 if default == backend else len(backends), answers.of_system(system, gpus))
    offered = {arch for by_arch in targets.values() for arch in by_arch}
    architectures = [_architecture_data(matrix, gpus) for arch, gpus in cards.items() if arch in offered]
    if NO_GPU in offered:
        architectures.append({"arch": NO_GPU, "vendor": "", "cards": [["No GPU", NO_GPU]]})
    return {
        "basics": BASICS,
        "extras": EXTRAS,
        "columns": COLUMNS,
        "evidence": EVIDENCE,
        "overlaid": len(matrix.folders) > 1,
        "architectures": architectures,
        "pythons": pythons,
        "releases": sorted({stack.torch.base_version for stack in answers.stacks}, key=numbers),
        "stacks": [_stack_data(stack) for stack in answers.stacks],
        "pool": list(answers.pool),
        "targets": targets,
    }


def _architecture_data(matrix: Matrix, gpus: Sequence[Gpu]) -> dict[str, Any]:
    """Return an architecture with its cards, each with the value to give `--gpu`.

    That value is the card's name if it is safe to paste into any shell, and else the architecture.
    """

    def argument(gpu: Gpu) -> str:
        is_plain = re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9 _.+-]*", gpu.name)
        return gpu.name if is_plain and matrix.gpus.match(gpu.name) == gpu else gpu.arch

    cards = [[gpu.name, argument(gpu)] for gpu in gpus]
    return {"arch": gpus[0].arch, "vendor": gpus[0].vendor, "cards": cards}


def _stack_data(stack: Stack) -> dict[str, Any]:
    return {
        "id": stack.id,
        "release": stack.torch.base_version,
        "build": str(stack.build),
        "flavour": stack.flavour.name,
        "runtime": stack.flavour.in_words,
        "index": "PyPI" if stack.index == PYPI else stack.index,
        "driver": stack.driver,
        "evidence": stack.evidence,
        "source": stack.source,
        "runs": [run_in_words(run) for run in stack.runs],
    }

"""The data of the web page: the judge's answer to every question that the page can ask.

The page's script only looks answers up, so it cannot disagree with `lock`.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from packaging.version import VERSION_PATTERN, Version

from lora_env.curate.query.answers import (
    BASICS,
    EXTRAS,
    Answer,
    System,
    prerequisites_of,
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
from lora_env.values import replace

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
        """Return the answers for one backend and one kind of card, by Python version."""
        drivers = system.drivers(gpus[0]) if gpus else []
        answers = {python: self._of_target(system, gpus, python, drivers) for python in self._pythons}
        return {
            "backend": system.backend,
            "drivers": drivers,
            "pythons": {python: answer for python, answer in answers.items() if answer},
        }

    def _of_target(
        self, system: System, gpus: Sequence[Gpu], python: str, drivers: Sequence[str]
    ) -> dict[str, Any] | None:
        """Return the answers for one target, or None if no stack fits it.

        `orders` has a list of stacks for each combination of extras: first with the driver unknown, and then
        for each of `drivers`. `whys` has the same shape, with the reason if the first is not the newest.
        """
        judge = system.judge(gpus, python)
        basic = Answer(judge, requirements_for(*BASICS))
        if not basic.stacks:
            return None
        judges_with_driver = [system.judge(gpus, python, driver) for driver in drivers]
        orders, whys = {}, {}
        for extras in _COMBINATIONS_OF_EXTRAS:
            answer = Answer(judge, requirements_for(*BASICS, *extras), basic.stacks) if extras else basic
            answers, key = [answer, *map(answer.with_driver, judges_with_driver)], " ".join(extras)
            orders[key] = [self.pool.number(tuple(map(self._stack_number, one.stacks))) for one in answers]
            # One card stands for all of its kind, so the reason must not name it.
            reasons = [one.why.replace(gpus[0].name, "card") if gpus else one.why for one in answers]
            whys[key] = list(map(self.pool.number, reasons))
        cells = tuple((self._stack_number(stack), self._cells(judge, stack)) for stack in basic.stacks)
        return {"orders": orders, "whys": whys, "cells": self.pool.number(cells)}

    def _stack_number(self, stack: Stack) -> int:
        return self.stacks.setdefault(stack, len(self.stacks))

    def _cells(self, judge: Judge, stack: Stack) -> int:
        """Return the pool's number for what a stack holds and needs on a target. `answers.js` unpacks it."""
        versions = tuple(next(working_versions(judge, stack, column), "") for column in COLUMNS)
        overrides = [judge.borrowed_kernels(gpu, stack.architectures) or "" for gpu in judge.target.gpus]
        needs = prerequisites_of(judge, stack)
        cautions = tuple(
            (column, f"{finding.message}. {finding.fix}")
            for column, version in zip(COLUMNS, versions, strict=True)
            if re.fullmatch(VERSION_PATTERN, version, re.VERBOSE)  # A cell may be a range instead.
            for finding in judge.cautions(stack.cells[column].package, Version(version), stack.build)
        )
        return self.pool.number(
            (versions, needs.driver, needs.nvidia_driver, needs.lacks_rocblas, "".join(overrides), cautions)
        )


def page_data(
    matrix: Matrix, scope: Scope, announce: Callable[[str], None], repository: str = ""
) -> dict[str, Any]:
    """Return everything that the page shows. `announce` is told of each system as it is judged.

    `repository` is the address from which the page tells its visitors to install lora-env.
    """
    pythons, by_arch = scope.pythons(matrix), scope.cards(matrix)
    kinds = {_kind_of(matrix, gpu): gpu for gpus in by_arch.values() for gpu in gpus}
    answers = _Answers(pythons)
    targets: dict[str, dict[str, list[dict[str, Any]]]] = {}
    for platform, backend in scope.systems(matrix):
        announce(f"Judging {platform}, {backend}")
        system = System(matrix, platform, backend)
        of_vendor = {kind: (gpu,) for kind, gpu in kinds.items() if gpu.vendor == system.vendor}
        for kind, gpus in of_vendor.items() if system.vendor else [(NO_GPU, ())]:
            ways = targets.setdefault(platform, {}).setdefault(kind, [])
            # The page tries the backends as `lock` does: the first, and then any that is a fallback.
            first, second, _ = (
                default_backend(gpus, *platform.partition("-")[::2], matrix) if gpus else [""] * 3
            )
            way = {**answers.of_system(system, gpus), "isFallback": backend == second}
            ways.insert(0 if backend == first else len(ways), way)
    table = matrix.gpus
    named = (*scope.gpus, *table.cards, *table.shared_names)
    gpus = tuple(dict.fromkeys((*named, *(replace(gpu, name=gpu.arch) for gpu in named))))
    no_gpu = {"name": "No GPU", "vendor": "", "platform": ""} | dict.fromkeys(
        ("argument", "arch", "kind"), NO_GPU
    )
    return {
        "basics": BASICS,
        "extras": EXTRAS,
        "columns": COLUMNS,
        "evidence": EVIDENCE,
        "overlaid": len(matrix.folders) > 1,
        "repository": repository,
        "architectures": [*by_arch, NO_GPU],
        "cards": [*(_card_data(matrix, gpu) for gpu in gpus), no_gpu],
        "names": table.names.as_json({gpu: number for number, gpu in enumerate(gpus)}),
        "pythons": pythons,
        "releases": sorted({stack.torch.base_version for stack in answers.stacks}, key=numbers),
        "stacks": [_stack_data(stack) for stack in answers.stacks],
        "pool": list(answers.pool),
        "targets": targets,
    }


def _kind_of(matrix: Matrix, gpu: Gpu) -> str:
    """Return what the cards that get the same answers share: the architecture, and any later driver."""
    driver = matrix.gpus.min_driver(gpu)
    return (
        gpu.arch if driver == matrix.gpus.min_driver(replace(gpu, name=gpu.arch)) else f"{gpu.arch} {driver}"
    )


def _card_data(matrix: Matrix, gpu: Gpu) -> dict[str, Any]:
    """Describe a card. Its value for `--gpu` is its name only if that is safe to paste into any shell."""
    is_plain = re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9 _.+-]*", gpu.name)
    return {
        "name": gpu.name,
        "argument": matrix.gpus.argument_for(gpu) if is_plain else gpu.arch,
        "arch": gpu.arch,
        "vendor": gpu.vendor,
        "kind": _kind_of(matrix, gpu),
        "platform": matrix.gpus.only_platform(gpu) or "",
    }


def _stack_data(stack: Stack) -> dict[str, Any]:
    return {
        "id": stack.id,
        "release": stack.torch.base_version,
        "build": str(stack.build),
        "flavour": stack.flavour.name,
        "runtime": stack.flavour.in_words,
        "index": "PyPI" if stack.index == PYPI else stack.index,
        "evidence": stack.evidence,
        "source": stack.source,
        "runs": [run_in_words(run) for run in stack.runs],
    }

"""How two matrices differ: in their entries, and in what `lock` would choose for each target."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from lora_env.curate.query.answers import BASICS, EXTRAS, Answer, System, asking, versions_for
from lora_env.curate.query.scope import Scope
from lora_env.curate.query.wording import stack_as_json
from lora_env.matrix.load import Matrix
from lora_env.matrix.stacks import COLUMNS, Stack
from lora_env.target import Gpu
from lora_env.values import Struct, field

_SHARED_FACTS = (
    "builds/*.toml",
    "wheels/*.toml",
    "rules/*.toml",
    "gpus/*.toml",
    "catalog.toml",
    "zluda.toml",
)


class Edit(Struct, frozen=True):
    kind: str
    name: str
    change: str
    """`added`, `removed` or `changed`."""
    keys: tuple[str, ...] = ()


class Question(Struct, frozen=True):
    about: str
    """`torch`, a column of the chosen stack, or `pin` for whether a pinned torch is accepted."""
    asking: str = ""
    driver: str = ""


class Shift(Struct):
    """One answer that changes, with every target on which it changes in that way."""

    platform: str
    backend: str
    question: Question
    old: str
    new: str
    targets: dict[str, list[str]] = field(default_factory=dict)
    """The Pythons, by the GPU's architecture."""


def _entries(matrix: Matrix, scope: Scope) -> dict[tuple[str, str], Mapping[str, Any]]:
    entries: dict[tuple[str, str], Mapping[str, Any]] = {}
    for platform in scope.platforms:
        for stack in matrix.stacks(platform):
            facts = {key: value for key, value in stack_as_json(stack).items() if key != "cells"}
            entries["stack", stack.id] = {**facts, "gpu-extra": stack.gpu_extra, **stack.cells}
        for package in sorted(matrix.built_packages):
            for version, builds in matrix.builds(package).items():
                if build := builds.get(platform):
                    entries["build", f"{package} {version} {platform}"] = _fields(build)
    for rule in (rule for rules in matrix.rules.values() for rule in rules):
        entries["rule", rule.id] = _fields(rule)
    for gpu in matrix.gpus.cards:
        facts = {"min_driver": matrix.gpus.min_driver(gpu), "hsa_override": matrix.gpus.hsa_override(gpu)}
        entries["gpu", gpu.name] = {"arch": gpu.arch, **facts}
    return entries


def _fields(value: Any) -> dict[str, Any]:
    return {
        name.replace("_", "-"): getattr(value, name) for name in value.__struct_fields__ if name != "data"
    }


def edits(old: Matrix, new: Matrix, scope: Scope) -> Iterator[Edit]:
    before, after = _entries(old, scope), _entries(new, scope)
    for key in sorted({*before, *after}):
        if key not in before or key not in after:
            yield Edit(*key, "added" if key in after else "removed")
        elif keys := tuple(name for name, value in after[key].items() if before[key][name] != value):
            yield Edit(*key, "changed", keys)


def _answers(system: System, gpus: list[Gpu], python: str, drivers: list[str]) -> dict[Question, str]:
    def named(stack: Stack | None) -> str:
        return str(stack.build) if stack else ""

    judge = system.judge(gpus, python)
    basic = Answer(judge, asking(*BASICS))
    answers = {Question("torch"): named(basic.best)}
    for driver in drivers:
        known = Answer(system.judge(gpus, python, driver), asking(*BASICS), basic.running)
        answers[Question("torch", driver=driver)] = named(known.best)
    for extra in EXTRAS:
        answers[Question("torch", extra)] = named(Answer(judge, asking(*BASICS, extra), basic.running).best)
    if basic.best:
        for column in COLUMNS:
            answers[Question(column)] = next(versions_for(judge, basic.best, column), "")
    answers[Question("pin")] = " ".join(map(named, basic.running))
    return answers


def _changes(before: dict[Question, str], after: dict[Question, str]) -> Iterator[tuple[Question, str, str]]:
    plain = Question("torch")
    for question in {**before, **after}:
        old, new = before.get(question, ""), after.get(question, "")
        if question.about == "pin":
            old, new = (
                " ".join(torch for torch in one.split() if torch not in other.split())
                for one, other in ((old, new), (new, old))
            )
        # Another torch brings its own companions, and a variant that follows it is no news.
        follows = question != plain and (old, new) == (before[plain], after[plain])
        if old != new and not follows and (question.about not in COLUMNS or before[plain] == after[plain]):
            yield question, old, new


def _shared_facts(matrix: Matrix) -> list[bytes]:
    return [
        path.read_bytes()
        for folder in matrix.folders
        for pattern in _SHARED_FACTS
        for path in sorted(folder.glob(pattern))
    ]


def shifts(old: Matrix, new: Matrix, scope: Scope, announce: Callable[[str], None]) -> Iterator[Shift]:
    same_facts = _shared_facts(old) == _shared_facts(new)
    architectures = {**scope.cards(old), **scope.cards(new)}
    pythons = list(dict.fromkeys((*scope.pythons(new), *scope.pythons(old))))
    for platform, backend in dict.fromkeys((*scope.systems(new), *scope.systems(old))):
        pair = System(old, platform, backend), System(new, platform, backend)
        rows = [[(stack_as_json(s), s.gpu_extra, s.cells) for s in system.stacks] for system in pair]
        if same_facts and rows[0] == rows[1]:
            continue
        announce(f"Comparing {platform}, {backend}")
        vendor = pair[1].vendor
        found: dict[tuple[Question, str, str], Shift] = {}
        for gpus in (
            [cards[:1] for cards in architectures.values() if cards[0].vendor == vendor] if vendor else [[]]
        ):
            drivers = list(dict.fromkeys(driver for s in pair for gpu in gpus for driver in s.drivers(gpu)))
            for python in pythons:
                for change in _changes(*(_answers(system, gpus, python, drivers) for system in pair)):
                    shift = found.setdefault(change, Shift(platform, backend, *change))
                    shift.targets.setdefault(gpus[0].arch if gpus else "cpu", []).append(python)
        yield from sorted(found.values(), key=lambda shift: _order(shift.question))


def _order(question: Question) -> tuple[object, ...]:
    return (
        question.about != "torch",
        question.about == "pin",
        question.about,
        question.asking,
        question.driver,
    )

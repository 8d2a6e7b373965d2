"""How two matrices differ, both in their entries and in what `lock` would choose for each target."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from lora_env.curate.query.answers import BASICS, EXTRAS, Answer, System, requirements_for, working_versions
from lora_env.curate.query.scope import Scope
from lora_env.curate.query.wording import stack_as_json
from lora_env.matrix.load import Matrix
from lora_env.matrix.stacks import COLUMNS, Stack
from lora_env.target import Gpu
from lora_env.values import Struct, field

_SHARED_FILES = (
    "builds/*.toml",
    "wheels/*.toml",
    "rules/*.toml",
    "gpus/*.toml",
    "catalog.toml",
    "zluda.toml",
)
"""The files besides the stacks that can change an answer on any platform."""


class Edit(Struct, frozen=True):
    """One entry that differs between two matrices: a stack, a build, a rule or a GPU."""

    kind: str
    name: str
    change: str
    """One of `added`, `removed` or `changed`."""
    keys: tuple[str, ...] = ()
    """The keys whose values changed."""


class Question(Struct, frozen=True):
    """One thing that is asked of both matrices for every target."""

    about: str
    """`torch` for the chosen stack, a column for its version there, or `pin` for the torches accepted."""
    asking: str = ""
    """A package that is asked for besides torch and torchvision."""
    driver: str = ""
    """The driver that the target is known to have."""


class Shift(Struct):
    """One answer that changes, with every target on which it changes in that way."""

    platform: str
    backend: str
    question: Question
    old: str
    new: str
    targets: dict[str, list[str]] = field(default_factory=dict)
    """The Python versions on which the answer changes, by the GPU's architecture."""


def _entries(matrix: Matrix, scope: Scope) -> dict[tuple[str, str], Mapping[str, Any]]:
    """Return the values of each entry of a matrix, by the entry's kind and name."""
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
    """Return the fields of a build or a rule, with hyphens in their names as in the files."""
    return {
        name.replace("_", "-"): getattr(value, name) for name in value.__struct_fields__ if name != "data"
    }


def edits(old: Matrix, new: Matrix, scope: Scope) -> Iterator[Edit]:
    """Yield the entries that were added, removed or changed."""
    before, after = _entries(old, scope), _entries(new, scope)
    for key in sorted({*before, *after}):
        if key not in before or key not in after:
            yield Edit(*key, "added" if key in after else "removed")
        elif keys := tuple(name for name, value in after[key].items() if before[key][name] != value):
            yield Edit(*key, "changed", keys)


def _answers_for(system: System, gpus: list[Gpu], python: str, drivers: list[str]) -> dict[Question, str]:
    """Return one matrix's answer to every question, for one target."""

    def torch_of(stack: Stack | None) -> str:
        return str(stack.build) if stack else ""

    judge = system.judge(gpus, python)
    basic = Answer(judge, requirements_for(*BASICS))
    answers = {Question("torch"): torch_of(basic.best)}
    for driver in drivers:
        known = Answer(system.judge(gpus, python, driver), requirements_for(*BASICS), basic.running)
        answers[Question("torch", driver=driver)] = torch_of(known.best)
    for extra in EXTRAS:
        answers[Question("torch", extra)] = torch_of(
            Answer(judge, requirements_for(*BASICS, extra), basic.running).best
        )
    if basic.best:
        for column in COLUMNS:
            answers[Question(column)] = next(working_versions(judge, basic.best, column), "")
    answers[Question("pin")] = " ".join(map(torch_of, basic.running))
    return answers


def _changes(before: dict[Question, str], after: dict[Question, str]) -> Iterator[tuple[Question, str, str]]:
    """Yield each question whose answer changed, with both answers, unless another change explains it."""
    basic_question = Question("torch")
    for question in {**before, **after}:
        old, new = before.get(question, ""), after.get(question, "")
        if question.about == "pin":
            old, new = _words_only_in(old, new), _words_only_in(new, old)
        # A change of the basic torch explains the same change in a variant, and any change in a column.
        follows = question != basic_question and (old, new) == (before[basic_question], after[basic_question])
        if (
            old != new
            and not follows
            and (question.about not in COLUMNS or before[basic_question] == after[basic_question])
        ):
            yield question, old, new


def _words_only_in(text: str, other: str) -> str:
    return " ".join(word for word in text.split() if word not in other.split())


def _shared_contents(matrix: Matrix) -> list[bytes]:
    return [path.read_bytes() for path in matrix.paths(*_SHARED_FILES)]


def shifts(old: Matrix, new: Matrix, scope: Scope, announce: Callable[[str], None]) -> Iterator[Shift]:
    """Yield the answers that differ between two matrices. `announce` is told of each system compared."""
    same_shared_files = _shared_contents(old) == _shared_contents(new)
    architectures = {**scope.cards(old), **scope.cards(new)}
    pythons = list(dict.fromkeys((*scope.pythons(new), *scope.pythons(old))))
    for platform, backend in dict.fromkeys((*scope.systems(new), *scope.systems(old))):
        pair = System(old, platform, backend), System(new, platform, backend)
        rows = [
            [(stack_as_json(stack), stack.gpu_extra, stack.cells) for stack in system.stacks]
            for system in pair
        ]
        if same_shared_files and rows[0] == rows[1]:
            continue
        announce(f"Comparing {platform}, {backend}")
        vendor = pair[1].vendor
        shift_by_change: dict[tuple[Question, str, str], Shift] = {}
        one_card_each = [cards[:1] for cards in architectures.values() if cards[0].vendor == vendor]
        for gpus in one_card_each if vendor else [[]]:
            thresholds = (driver for system in pair for gpu in gpus for driver in system.drivers(gpu))
            drivers = list(dict.fromkeys(thresholds))
            for python in pythons:
                for change in _changes(*(_answers_for(system, gpus, python, drivers) for system in pair)):
                    shift = shift_by_change.setdefault(change, Shift(platform, backend, *change))
                    shift.targets.setdefault(gpus[0].arch if gpus else "cpu", []).append(python)
        yield from sorted(shift_by_change.values(), key=lambda shift: _sort_key(shift.question))


def _sort_key(question: Question) -> tuple[object, ...]:
    return (
        question.about != "torch",
        question.about == "pin",
        question.about,
        question.asking,
        question.driver,
    )

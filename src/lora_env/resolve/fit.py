"""Tell from the matrix alone how well some inputs suit a target, to choose among several."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from packaging.requirements import InvalidRequirement

from lora_env.errors import UsageError
from lora_env.matrix.flavours import Flavour
from lora_env.matrix.judge import Judge
from lora_env.project.choices import best_of
from lora_env.project.inputs import Inputs
from lora_env.project.lines import Line
from lora_env.resolve.overrides import without_contradictions
from lora_env.resolve.problem import problem_for
from lora_env.resolve.root_requirements import merge
from lora_env.resolve.solver.requires_dist import dependency_in
from lora_env.resolve.stacks.ranking import fitness


class Fit(NamedTuple):
    """The merits of the best build of torch that some inputs allow. A greater fit is a better one."""

    runs: bool = False
    wheels_known: bool = False
    serves_assumed_driver: bool = False
    """This is true wherever the driver is known. Otherwise it is only a precaution, and so counts least."""


def fit_of(judge: Judge, inputs: Inputs, flavour: Flavour | None = None, requires: Sequence[str] = ()) -> Fit:
    """Return how well the inputs suit the judge's target. With `flavour`, torch must be of that one.

    `requires` is the metadata of a project that the inputs name as a folder, whose needs no line shows.
    """
    try:
        problem, _ = without_contradictions(problem_for(judge, inputs.wanted))
    except UsageError:  # The inputs name indexes for two flavours.
        return Fit()
    lines = [*problem.lines, *_needs_of_stack(judge, requires, inputs.reading.backend_extra)]
    ranking = problem.ranking(merge(lines), adds_torchvision=inputs.adds_torchvision)
    best = next(ranking.fitting(), None)
    if best is None or (flavour and not flavour.includes(best.flavour)):
        return Fit()
    return Fit(True, ranking.wheels_known(best), ranking.serves_assumed_driver(best))


def _needs_of_stack(judge: Judge, requires: Sequence[str], extra: str) -> Iterator[Line]:
    """Yield a line for each package of the stack that a project needs, by itself or with this extra."""
    for text, part in itertools.product(requires, ("", extra)):
        with contextlib.suppress(InvalidRequirement):  # The resolver reads the same line, and reports it.
            needed = dependency_in(text, part, judge.target.platform, judge.target.python)
            if needed and judge.matrix.governs(needed.name):
                yield Line(text=text, origin="the project", name=needed.name, specifier=needed.specifier)


def best_list(judge: Judge, choices: list[Inputs]) -> Inputs:
    """Return the one of a project's lists that serves the target best.

    A list for an older driver is only a precaution while the driver is unknown. If the matrix has no record
    of its wheels, a list that the project puts before it is taken instead, provided that one has.
    """
    best = best_of(choices, lambda flavour: fitness(judge, flavour))
    earlier = choices[: choices.index(best)]
    if not earlier or judge.target.driver or fit_of(judge, best).wheels_known:
        return best
    return next((inputs for inputs in earlier if fit_of(judge, inputs).wheels_known), best)

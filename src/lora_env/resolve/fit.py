"""Tell from the matrix alone how well some inputs suit a target, to choose among several."""

from __future__ import annotations

from typing import NamedTuple

from lora_env.errors import UsageError
from lora_env.matrix.flavours import Flavour
from lora_env.matrix.judge import Judge
from lora_env.project.choices import best_of
from lora_env.project.inputs import Inputs
from lora_env.resolve.overrides import without_contradictions
from lora_env.resolve.problem import problem_for
from lora_env.resolve.root_requirements import merge
from lora_env.resolve.stacks.ranking import fitness


class Fit(NamedTuple):
    """The merits of the best build of torch that some inputs allow. A greater fit is a better one."""

    runs: bool = False
    serves_assumed_driver: bool = False
    wheels_known: bool = False


def fit_of(judge: Judge, inputs: Inputs, flavour: Flavour | None = None) -> Fit:
    """Return how well the inputs suit the judge's target. With `flavour`, torch must be of that one."""
    try:
        problem, _ = without_contradictions(problem_for(judge, inputs.wanted))
    except UsageError:  # The inputs name indexes for two flavours.
        return Fit()
    ranking = problem.ranking(merge(problem.lines), adds_torchvision=inputs.adds_torchvision)
    best = next(ranking.fitting(), None)
    if best is None or (flavour and not flavour.includes(best.flavour)):
        return Fit()
    return Fit(True, ranking.serves_assumed_driver(best), ranking.wheels_known(best))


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

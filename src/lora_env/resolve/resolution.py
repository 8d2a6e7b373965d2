"""The part of locking that needs the network: direct packages, the date, and the search."""

from __future__ import annotations

from collections.abc import Mapping

from packaging.version import Version

from lora_env.findings import Finding
from lora_env.index.location import unused_indexes
from lora_env.lockfile.model import LockedPackage
from lora_env.project.inputs import Inputs
from lora_env.resolve import age
from lora_env.resolve.fetch.direct import DirectReader
from lora_env.resolve.fetch.fetcher import Supply
from lora_env.resolve.fetch.sdists import SourceReader
from lora_env.resolve.problem import Question
from lora_env.resolve.root_requirements import Ask, merge
from lora_env.resolve.search import Found, Search
from lora_env.resolve.solver.candidates import Finder
from lora_env.resolve.solver.conflicts import Conflict
from lora_env.resolve.solver.solve import Solution, solve
from lora_env.resolve.stacks.ranking import Ranking
from lora_env.resolve.stacks.refusals import Unsatisfied
from lora_env.resolve.stacks.torch_candidate import Choice


def resolve(
    question: Question,
    ranking: Ranking,
    inputs: Inputs,
    supply: Supply,
    reader: SourceReader,
    *,
    kept: Mapping[str, LockedPackage],
    shared: Mapping[str, Version],
    may_compile: bool,
    upgrade: bool,
    upgrade_packages: frozenset[str],
) -> tuple[Found, list[Finding]]:
    judge, wanted = question.judge, inputs.wanted

    def renews(name: str) -> bool:
        return upgrade or name in upgrade_packages

    directs = DirectReader(reader, wanted.root, judge.target, kept, renews, inputs.no_build).read_all(
        question.lines
    )
    plain = [line for line in question.lines if not line.is_direct]
    asked = merge([*plain, *(direct.line for direct in directs.values())])

    def finder_for(choice: Choice | None, asked: Mapping[str, Ask], cutoff: str) -> Finder:
        return Finder(
            judge=judge,
            supply=supply,
            inputs=inputs,
            asked=asked,
            choice=choice,
            kept=kept,
            shared=shared,
            may_compile=may_compile,
            near=question.near,
            cutoff=cutoff,
            renews=lambda name: renews(name) if name in directs else name in upgrade_packages,
        )

    def solve_with(choice: Choice | None, asked: Mapping[str, Ask]) -> Solution | Conflict:
        return solve(finder_for(choice, asked, cutoff), reader, directs)

    cutoff, notes = inputs.exclude_newer, [] if wanted.sources else [*unused_indexes()]
    undated = finder_for(None, asked, "")
    if cutoff == "auto":
        cutoff, note = age.automatic_cutoff(sorted(age.dated_pins(asked, undated, directs)))
        notes.append(note)
    if cutoff or any(map(judge.matrix.governs, directs)):
        era = age.torch_of(cutoff, supply) if cutoff else None
        ranking = question.ranking(asked, adds_torchvision=inputs.adds_torchvision, era=era)
    try:
        found = Search(ranking, asked, solve_with, question.most_stacks).run()
    except Unsatisfied as refused:
        refused.findings += (*notes, *(() if cutoff else age.advice(asked, undated, directs)))
        raise
    return found, [
        *notes,
        *(age.exceptions(found.solution) if cutoff else age.advice(asked, undated, directs)),
    ]

"""Resolve one problem. This is the part of locking that needs the network."""

from __future__ import annotations

from collections.abc import Mapping

from packaging.version import Version

from lora_env.findings import Finding
from lora_env.index.location import unused_indexes
from lora_env.lockfile.model import LockedPackage
from lora_env.project.inputs import Inputs
from lora_env.resolve import age
from lora_env.resolve.extension_notes import extension_notes
from lora_env.resolve.fetch.direct import DirectReader
from lora_env.resolve.fetch.fetcher import Fetcher
from lora_env.resolve.fetch.sdists import SourceReader
from lora_env.resolve.problem import TargetProblem
from lora_env.resolve.root_requirements import RootRequirement, merge
from lora_env.resolve.search import Search
from lora_env.resolve.solver.candidates import Finder
from lora_env.resolve.solver.conflicts import Conflict
from lora_env.resolve.solver.solve import Solution, solve
from lora_env.resolve.stacks.ranking import Ranking
from lora_env.resolve.stacks.refusals import Unsatisfied
from lora_env.resolve.stacks.torch_candidate import TorchCandidate
from lora_env.values import Struct


class Resolution(Struct, frozen=True):
    """The packages that were chosen, why that build of torch was, and the notes about the search."""

    solution: Solution
    why: str
    notes: list[Finding]


def resolve(
    problem: TargetProblem,
    ranking: Ranking,
    inputs: Inputs,
    fetcher: Fetcher,
    reader: SourceReader,
    *,
    kept: Mapping[str, LockedPackage],
    shared: Mapping[str, Version],
    may_compile: bool,
    upgrade: bool,
    upgrade_packages: frozenset[str],
) -> Resolution:
    """Read the direct requirements, settle the date of `--exclude-newer`, and search for a stack.

    `kept` holds the existing lock's packages and `shared` the versions in other targets' locks, which are
    both tried first.
    """
    judge, wanted = problem.judge, inputs.wanted

    def renews(name: str) -> bool:
        return upgrade or name in upgrade_packages

    directs = DirectReader(reader, wanted.root, judge.target, kept, renews, inputs.no_build).read_all(
        problem.lines
    )
    plain = [line for line in problem.lines if not line.is_direct]
    asked = merge([*plain, *(direct.line for direct in directs.values())])

    def finder_for(
        choice: TorchCandidate | None, asked: Mapping[str, RootRequirement], cutoff: str
    ) -> Finder:
        return Finder(
            judge=judge,
            fetcher=fetcher,
            inputs=inputs,
            asked=asked,
            choice=choice,
            kept=kept,
            shared=shared,
            may_compile=may_compile,
            preferred_versions=problem.preferred_versions,
            cutoff=cutoff,
            renews=lambda name: renews(name) if name in directs else name in upgrade_packages,
        )

    def solve_with(
        choice: TorchCandidate | None, asked: Mapping[str, RootRequirement]
    ) -> Solution | Conflict:
        return solve(finder_for(choice, asked, cutoff), reader, directs)

    cutoff, notes = inputs.exclude_newer, [] if wanted.sources else [*unused_indexes()]
    undated = finder_for(None, asked, "")
    if cutoff == "auto":
        cutoff, note = age.automatic_cutoff(sorted(age.dated_pins(asked, undated, directs)))
        notes.append(note)
    if cutoff or any(
        judge.matrix.governs(name) or one.package.version.local for name, one in directs.items()
    ):
        torch_at_cutoff = age.torch_of(cutoff, fetcher) if cutoff else None
        ranking = problem.ranking(
            asked, adds_torchvision=inputs.adds_torchvision, torch_at_cutoff=torch_at_cutoff
        )
    try:
        found = Search(ranking, asked, solve_with, problem.most_stacks).run()
    except Unsatisfied as refused:
        refused.findings += (*notes, *(() if cutoff else age.advice(asked, undated, directs)))
        raise
    notes += age.exceptions(found.solution) if cutoff else age.advice(asked, undated, directs)
    notes += extension_notes(found.solution)
    return Resolution(found.solution, found.why, notes)

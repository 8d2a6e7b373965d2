"""Find the smallest change of packages that takes a broken environment to a known-good stack."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from packaging.version import Version

from lora_env import finding_ids
from lora_env.distributions.metadata import Metadata
from lora_env.environment.environments import Environment
from lora_env.environment.inventory import Inventory
from lora_env.environment.venvs import Installed
from lora_env.errors import Refusal
from lora_env.findings import Finding, errors_in
from lora_env.input_options import InputOptions
from lora_env.lockfile.model import Hold, LockedPackage
from lora_env.matrix.flavours import public
from lora_env.matrix.judge import TORCH, Judge
from lora_env.project.inputs import Inputs
from lora_env.project.lines import Line
from lora_env.project.requirements import RequirementList
from lora_env.repair.diagnosis import Diagnosis
from lora_env.repair.import_holds import ImportHolds
from lora_env.resolve.locker import Locker
from lora_env.resolve.root_requirements import RootRequirement, merge
from lora_env.resolve.solver.candidates import Finder
from lora_env.resolve.solver.solve import Solution, solve
from lora_env.resolve.stacks.ranking import Ranking
from lora_env.resolve.stacks.torch_candidate import TorchCandidate
from lora_env.values import Struct, replace

_MOST_TORCH_BUILDS = 8
"""The planner gives up after trying this many builds of torch."""
_RUNTIME_DEPTH = 3
"""torch's runtime libraries are followed through this many levels of dependencies."""


class Repair(Struct, frozen=True):
    """A repair lists the packages that `check --fix` proposes to install and to remove."""

    install: tuple[LockedPackage, ...]
    remove: list[Installed]
    versions: Mapping[str, Version]
    """This maps each package in `install` to its new version, with its flavour as a label."""
    warnings: list[Finding]
    """These name the requirements of other installed packages that the repair would break."""


class Planner:
    """The planner resolves the stack and the packages at fault, trying each installed version first."""

    def __init__(
        self,
        environment: Environment,
        inventory: Inventory,
        installed_judge: Judge,
        errors: list[Finding],
        locker: Locker,
        announce: Callable[[str], None],
        imports: ImportHolds | None = None,
    ) -> None:
        errors = [error for error in errors if not (imports and error in imports.findings)]
        self._diagnosis = Diagnosis(
            environment, inventory, installed_judge, errors, imports.packages if imports else ()
        )
        self._imports = imports
        self._locker = locker
        self._announce = announce
        self._first_failure: Sequence[Finding] = ()

    def plan(self) -> Repair:
        """Return the first repair that resolves, or refuse if none does.

        Attempts go from the mildest to the most drastic. A requirement of another installed package is
        broken before another torch is tried, and a package is given up only if no torch works with it.
        """
        unavailable = self._diagnosis.unavailable_packages()
        for dropped in [set[str](), *([unavailable] if unavailable else [])]:
            roots = [name for name in self._diagnosis.packages_to_resolve() if name not in dropped]
            for candidate in self._torch_candidates(roots)[:_MOST_TORCH_BUILDS]:
                for respect_others in (True, False):
                    solve_with = partial(self._solve, roots, candidate, respect_others)
                    if solution := self._imports.mended(solve_with) if self._imports else solve_with(()):
                        return self._repair_from(solution, dropped)
        if self._imports and self._imports.packages:
            self._imports = None  # An import that no release mends must not prevent the other repairs.
            return self.plan()
        message = f"no known-good stack holds these packages on this target: {self._diagnosis.judge.target}"
        fix = "Remove the package at fault, or make a new venv with `lora-env lock` and `lora-env sync`."
        raise Refusal([*self._first_failure, Finding(finding_ids.NO_FIX, "error", (), message, fix)])

    def _solve(
        self, roots: list[str], candidate: TorchCandidate | None, respect_others: bool, holds: Sequence[Hold]
    ) -> Solution | None:
        outcome = solve(
            self._finder(roots, candidate, holds, respect_others=respect_others), self._locker.reader, {}
        )
        if isinstance(outcome, Solution):
            return outcome
        self._first_failure = self._first_failure or outcome.findings
        return None

    def _torch_candidates(self, roots: list[str]) -> Sequence[TorchCandidate | None]:
        """Return the builds of torch to try, the smallest change first, or [None] if there is no torch."""
        diagnosis = self._diagnosis
        torch = diagnosis.versions.get(TORCH)
        if torch is None:
            return [None]
        requirements = {name: RootRequirement(required=True) for name in roots}
        ranking = Ranking(diagnosis.judge, requirements)
        releases = sorted({public(torch), *(public(candidate.torch) for candidate in ranking.candidates)})

        def size_of_change(candidate: TorchCandidate) -> tuple[bool, bool, int, int]:
            kept = diagnosis.keepable(candidate)
            changing = {name: root for name, root in requirements.items() if name not in kept}
            replaces_torch = TORCH not in kept
            may_need_newer_driver = replaces_torch and not ranking.serves_assumed_driver(candidate)
            is_uncertain = may_need_newer_driver or not ranking.wheels_known(candidate, changing)
            releases_apart = abs(releases.index(public(candidate.torch)) - releases.index(public(torch)))
            return replaces_torch, is_uncertain, len(changing), releases_apart

        candidates = [candidate for candidate in ranking.fitting() if candidate.stack]
        # A torch that the matrix does not list may stay, provided that nothing is known against it.
        current = TorchCandidate(diagnosis.judge, diagnosis.torch_build, requirements)
        if not (
            current.stack or errors_in(diagnosis.installed_judge.about(TORCH, torch, torch)) or current.errors
        ):
            candidates.insert(0, current)
        return sorted(candidates, key=size_of_change)

    def _finder(
        self,
        roots: list[str],
        candidate: TorchCandidate | None,
        holds: Sequence[Hold],
        *,
        respect_others: bool,
    ) -> Finder:
        """Set up the resolver's search for one build of torch.

        With `respect_others`, the requirements of the user's other packages become constraints.
        """
        diagnosis = self._diagnosis
        requirement_list = RequirementList(Path.cwd())
        for name in roots:
            requirement_list.add(name, "the environment")
        for hold in holds:
            requirement_list.add(f"{hold.package}{hold.bound}", f"since {hold.reason}")
        constraints = [
            Line(
                text=f"{requirement.name}{requirement.specifier}",
                origin=f"{name}'s metadata",
                name=requirement.name,
                specifier=requirement.specifier,
                constraint=True,
            )
            for name, requirement in (diagnosis.met_requirements() if respect_others else ())
            if name not in roots and not diagnosis.is_torch_runtime(name) and requirement.specifier
        ]
        inputs = Inputs(
            recipe=InputOptions(),
            wanted=requirement_list,
            description="",
            adds_torchvision=False,
            allow_source_build=frozenset(),
            preset_only=False,
        )
        return Finder(
            judge=diagnosis.judge,
            fetcher=self._locker.fetcher,
            inputs=inputs,
            asked=merge([*requirement_list.lines, *constraints]),
            choice=candidate,
            kept={},
            shared={},
            may_compile=False,
            installed={name: self._installed_metadata(name) for name in diagnosis.keepable(candidate)},
            preferred_versions=diagnosis.versions,
        )

    def _installed_metadata(self, name: str) -> Metadata:
        """Return an installed package's metadata as the resolver should see it.

        A requirement that is already unmet is left out unless it concerns a package at fault, since the
        user did not ask to have it mended.
        """
        diagnosis = self._diagnosis
        faulty = diagnosis.faulty - {TORCH}
        requirements = tuple(
            str(requirement)
            for requirement in diagnosis.installed[name].requires(diagnosis.judge.target)
            if not requirement.url and (requirement.name in faulty or diagnosis.is_met(requirement))
        )
        return Metadata(name, str(diagnosis.versions[name]), requirements)

    def _repair_from(self, solution: Solution, dropped: set[str]) -> Repair:
        """Return the difference between the resolver's solution and what is installed."""
        diagnosis = self._diagnosis
        new = {name: candidate for name, candidate in solution.chosen.items() if candidate.file}
        install = replace(solution, chosen=new).locked(self._announce)
        renamed = {
            name
            for name in diagnosis.versions
            if (published := diagnosis.published_name(name)) != name and published in new
        }
        outgoing = dropped | diagnosis.overwriters | renamed
        if TORCH in new:
            outgoing |= self._old_torch_runtime(solution)
        remove = [diagnosis.installed[name] for name in sorted(outgoing - solution.chosen.keys())]
        versions = {name: version for name, version in solution.builds.items() if name in new}
        warnings = [
            Finding(
                finding_ids.LIBRARY_MISMATCH,
                "warning",
                (name, requirement.name),
                f"{name} asks for {requirement.name}{requirement.specifier}, which this repair breaks",
            )
            for name, requirement in diagnosis.met_requirements()
            if name not in new
            and name not in outgoing
            and requirement.name in versions
            and not requirement.specifier.contains(versions[requirement.name], prereleases=True)
        ]
        return Repair(install, remove, versions, warnings)

    def _old_torch_runtime(self, solution: Solution) -> set[str]:
        """Return the old torch and those of its runtime libraries that no other package uses.

        If they stayed, they would clash with the libraries of the new torch.
        """
        diagnosis = self._diagnosis
        installed, target = diagnosis.installed, diagnosis.judge.target
        runtime = {TORCH}
        for _ in range(_RUNTIME_DEPTH):
            runtime |= {
                requirement.name
                for name in runtime
                for requirement in installed[name].requires(target, any_extra=name != TORCH)
                if requirement.name in installed and diagnosis.is_torch_runtime(requirement.name)
            }
        still_required = {
            requirement.name
            for name, package in installed.items()
            if name not in runtime and name not in solution.chosen
            for requirement in package.requires(target)
        }
        return runtime - still_required

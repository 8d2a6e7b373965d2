"""The smallest change that takes an environment to a known-good stack."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from lora_env import finding_ids
from lora_env.distributions.metadata import Metadata
from lora_env.environment.environments import Environment
from lora_env.environment.inventory import Inventory
from lora_env.environment.system_libraries import ShadowedLibrary
from lora_env.environment.unmet_bounds import unmet_bounds
from lora_env.environment.venvs import Installed
from lora_env.errors import Refusal
from lora_env.findings import Finding, errors_in
from lora_env.lockfile.model import LockedPackage
from lora_env.matrix.flavours import labelled, public
from lora_env.matrix.judge import TORCH, Judge
from lora_env.project.inputs import InputOptions, Inputs
from lora_env.project.lines import Line
from lora_env.project.requirements import RequirementList
from lora_env.resolve.locker import Locker
from lora_env.resolve.root_requirements import RootRequirement, merge
from lora_env.resolve.solver.candidates import Finder
from lora_env.resolve.solver.solve import Solution, solve
from lora_env.resolve.stacks.ranking import Ranking
from lora_env.resolve.stacks.torch_candidate import TorchCandidate
from lora_env.values import Struct, replace

_MOST_STACKS = 8


class Repair(Struct, frozen=True):
    install: tuple[LockedPackage, ...]
    remove: list[Installed]
    versions: Mapping[str, Version]
    """What the installed packages will be, with their labels."""
    warnings: list[Finding]


class Planner:
    """Resolves the stack's packages and those at fault, offering each in its installed version first."""

    def __init__(
        self,
        environment: Environment,
        inventory: Inventory,
        seen: Judge,
        errors: list[Finding],
        locker: Locker,
        announce: Callable[[str], None],
    ) -> None:
        self._installed, self._versions = environment.installed, inventory.versions
        self._seen, self._judge = seen, Judge(seen.matrix, seen.target)
        self._catalog = seen.matrix.catalog
        self._locker, self._announce = locker, announce
        by_versions = {
            *seen.findings(inventory.versions),
            *unmet_bounds(environment, self._catalog, seen.target),
        }
        # Faults of the files themselves, which only installing the package again can mend.
        self._in_files = [
            error for error in errors if error not in by_versions and not isinstance(error, ShadowedLibrary)
        ]
        self._at_fault = [name for error in errors if error in by_versions for name in error.packages]
        self._intruders = {
            e.packages[1] for e in self._in_files if len(e.packages) == 2 and e.packages[1] != TORCH
        }

    def _is_stack(self, name: str) -> bool:
        return name == TORCH or bool(self._catalog.package(name).column)

    def _is_runtime(self, name: str) -> bool:
        """What torch brings with it, and so what changes and goes with it."""
        return self._catalog.package(name).column == "triton" or name.startswith(("nvidia-", "cuda-"))

    def plan(self) -> Repair:
        failure = None
        for dropped in self._droppable():
            roots = [name for name in self._roots() if name not in dropped]
            for choice in self._choices(roots)[:_MOST_STACKS]:
                for bounded in (True, False):
                    outcome = solve(self._finder(roots, choice, bounded=bounded), self._locker.reader, {})
                    if isinstance(outcome, Solution):
                        return self._repair(outcome, dropped)
                    failure = failure or outcome
        message = f"no known-good stack holds these packages on this target: {self._judge.target}"
        fix = "Remove the package at fault, or make a new venv with `lora-env lock` and `lora-env sync`."
        raise Refusal(
            [*(failure.findings if failure else ()), Finding(finding_ids.NO_FIX, "error", (), message, fix)]
        )

    def _droppable(self) -> Iterator[set[str]]:
        """Nothing; failing that, the stack's extras that no stack of this backend has."""
        yield set()
        stacks = self._judge.stacks
        hopeless = {
            name
            for name in self._at_fault
            if (column := self._catalog.package(name).column)
            and all(s.cells[column].unavailable for s in stacks)
        }
        if hopeless:
            yield hopeless

    def _roots(self) -> list[str]:
        torch = self._installed.get(TORCH)
        torchs_own = {needed.name for needed in torch.requires(self._judge.target)} if torch else set()
        stack = [name for name in self._versions if self._is_stack(name) and name not in torchs_own]
        damaged = [error.packages[0] for error in self._in_files if not self._is_stranger(error)]
        names = [name for name in (*self._at_fault, *damaged, *stack) if name in self._versions]
        keeps = (
            name
            for name in names
            if name not in self._intruders and name not in torchs_own - {"numpy", "setuptools"}
        )
        return list(dict.fromkeys([*([TORCH] if torch else []), *map(self._as_published, keeps)]))

    def _as_published(self, name: str) -> str:
        """triton's Windows port was once installed under the name `triton`."""
        column = self._catalog.package(name).column
        offered = {
            s.cells[column].package for s in self._judge.stacks if column and not s.cells[column].unavailable
        }
        return offered.pop() if len(offered) == 1 and column == "triton" else name

    def _is_stranger(self, error: Finding) -> bool:
        """A link fault in a package of which the matrix knows no right build."""
        return TORCH in error.packages[1:] and not self._is_stack(error.packages[0])

    def _choices(self, roots: list[str]) -> list[TorchCandidate | None]:
        torch = self._versions.get(TORCH)
        if torch is None:
            return [None]
        asked = {name: RootRequirement(required=True) for name in roots}
        ranking = Ranking(self._judge, asked)
        releases = sorted({public(torch), *(public(choice.torch) for choice in ranking.choices)})

        def size(choice: TorchCandidate) -> tuple[bool, bool, int, int]:
            keeps = self._keepable(choice)
            changing = {name: ask for name, ask in asked.items() if name not in keeps}
            return (
                TORCH not in keeps,
                (TORCH not in keeps and not ranking.serves_assumed_driver(choice))
                or not ranking.wheels_known(choice, changing),
                len(changing),
                abs(releases.index(public(choice.torch)) - releases.index(public(torch))),
            )

        fitting = [choice for choice in ranking.fitting() if choice.stack]
        current = TorchCandidate(self._judge, self._labelled_torch(), asked)
        if not current.stack and not errors_in(self._seen.about(TORCH, torch, torch)) and not current.errors:
            fitting.insert(0, current)
        fitting.sort(key=size)
        return [*fitting]

    def _labelled_torch(self) -> Version:
        torch = self._versions[TORCH]
        return labelled(torch, self._seen.flavour(TORCH, torch))

    def _keepable(self, choice: TorchCandidate | None) -> set[str]:
        """The installed packages that are right, as they are, beside this torch."""
        same_torch = choice is None or choice.torch == self._labelled_torch()
        torch = self._versions.get(TORCH) if same_torch or choice is None else choice.torch
        unlinked = {e.packages[0] for e in self._in_files if TORCH in e.packages[1:]}
        damaged = {e.packages[0] for e in self._in_files if TORCH not in e.packages[1:]} | self._intruders
        demands = self._seen.demands(TORCH, torch, torch) if torch else []

        def is_right(name: str, version: Version) -> bool:
            if name in damaged or (name == TORCH and not same_torch):
                return False
            if self._is_stack(name) and name != TORCH and same_torch and name in unlinked:
                return False
            if self._is_stack(name) and not same_torch and choice and choice.objection(name, version):
                return False
            unmet = [
                f for demand in demands if demand.requirement.name == name and (f := demand.judge(version))
            ]
            return not errors_in([*unmet, *(self._seen.about(name, version, torch) if name != TORCH else ())])

        return {name for name, version in self._versions.items() if is_right(name, version)}

    def _finder(self, roots: list[str], choice: TorchCandidate | None, *, bounded: bool) -> Finder:
        """`bounded` also honours what the user's other packages ask of those that may change."""
        wanted = RequirementList(Path.cwd())
        for name in roots:
            wanted.add(name, "the environment")
        lines = list(wanted.lines)
        for name, needed in self._met_requirements() if bounded else ():
            if name not in roots and not self._is_runtime(name) and needed.specifier:
                text = f"{needed.name}{needed.specifier}"
                lines.append(
                    Line(
                        text=text,
                        origin=f"{name}'s metadata",
                        name=needed.name,
                        specifier=needed.specifier,
                        constraint=True,
                    )
                )
        inputs = Inputs(
            recipe=InputOptions(),
            wanted=wanted,
            description="",
            adds_torchvision=False,
            allow_source_build=frozenset(),
            preset_only=False,
        )
        return Finder(
            judge=self._judge,
            fetcher=self._locker.fetcher,
            inputs=inputs,
            asked=merge(lines),
            choice=choice,
            kept={},
            shared={},
            may_compile=False,
            installed={name: self._metadata(name) for name in self._keepable(choice)},
            preferred_versions=self._versions,
        )

    def _met_requirements(self) -> Iterator[tuple[str, Requirement]]:
        for name, found in self._installed.items():
            for needed in found.requires(self._judge.target):
                have = self._versions.get(needed.name)
                if have and needed.specifier.contains(have, prereleases=True):
                    yield name, needed

    def _metadata(self, name: str) -> Metadata:
        """Without the requirements that it already does without, since mending those was not asked for."""
        faulty = {*self._at_fault, *(error.packages[0] for error in self._in_files)}
        requires = [
            str(needed)
            for needed in self._installed[name].requires(self._judge.target)
            if not needed.url
            and (
                (needed.name in faulty and needed.name != TORCH)
                or (
                    (have := self._versions.get(needed.name))
                    and needed.specifier.contains(have, prereleases=True)
                )
            )
        ]
        return Metadata(name, str(self._versions[name]), tuple(requires))

    def _repair(self, solution: Solution, dropped: set[str]) -> Repair:
        new = {name: candidate for name, candidate in solution.chosen.items() if candidate.file}
        install = replace(solution, chosen=new).locked(self._announce)
        going = {
            *dropped,
            *self._intruders,
            *(
                name
                for name in self._versions
                if self._as_published(name) != name and self._as_published(name) in new
            ),
        }
        if TORCH in new:
            going |= self._left_behind(solution)
        remove = [self._installed[name] for name in sorted(going - solution.chosen.keys())]
        versions = {name: version for name, version in solution.builds.items() if name in new}
        warnings = [
            Finding(
                finding_ids.LIBRARY_MISMATCH,
                "warning",
                (name, needed.name),
                f"{name} asks for {needed.name}{needed.specifier}, which this breaks",
            )
            for name, needed in self._met_requirements()
            if name not in new
            and name not in going
            and needed.name in versions
            and not needed.specifier.contains(versions[needed.name], True)
        ]
        return Repair(install, remove, versions, warnings)

    def _left_behind(self, solution: Solution) -> set[str]:
        """The old torch's runtime, unless something else uses it: it would clash with the new one's."""
        target = self._judge.target
        old = {TORCH}
        for _ in range(3):
            needs = (
                n.name
                for name in old
                for n in self._installed[name].requires(target, any_extra=name != TORCH)
            )
            old |= {name for name in needs if name in self._installed and self._is_runtime(name)}
        users = (
            found
            for name, found in self._installed.items()
            if name not in old and name not in solution.chosen
        )
        return old - {needed.name for found in users for needed in found.requires(target)}

"""Answer resolvelib's questions: which package is next, which candidates it has, and what each needs."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from packaging.requirements import InvalidRequirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version
from resolvelib import AbstractProvider, ResolutionTooDeep
from resolvelib.structs import RequirementInformation

from lora_env import finding_ids
from lora_env.distributions.metadata import Metadata, allows_python
from lora_env.distributions.source_trees import NOTHING, BuildFailed
from lora_env.findings import Finding
from lora_env.index.pages import File
from lora_env.matrix.judge import TORCH
from lora_env.resolve.extensions.names import for_port, published_name
from lora_env.resolve.fetch.direct import DirectPackage
from lora_env.resolve.fetch.sdists import SourceReader
from lora_env.resolve.root_requirements import ANY, RootRequirement, all_of, binds
from lora_env.resolve.solver.candidates import Finder
from lora_env.resolve.solver.prefetching import Prefetcher
from lora_env.resolve.solver.release_files import COMPILED, Candidate, gpu_source_refusal
from lora_env.resolve.solver.requirement import SolverRequirement, requirements_for
from lora_env.resolve.solver.requires_dist import dependency_in
from lora_env.values import replace

TORCHVISION = "torchvision"
_VETOED = "not "
"""This prefix marks the identifier of a requirement that nothing can meet."""
_MOST_BUILD_FAILURES = 3
"""After this many sdists of one package have been turned down, no more of them are tried."""
_MOST_RETRIES = 600
"""The resolver gives up after reading this many versions, not counting each package's first."""


class Provider(AbstractProvider[SolverRequirement, Candidate, str]):
    """The provider through which resolvelib sees the indexes and the matrix.

    An identifier is a package's name, or `name[extra]` for each extra, which is resolved as its own package.
    """

    def __init__(self, finder: Finder, reader: SourceReader, directs: Mapping[str, DirectPackage]) -> None:
        self.finder = finder
        self.target = finder.judge.target
        self.passed_over: dict[Candidate, Finding] = {}
        """The candidates that were turned down after being read, each with the reason."""
        self._reader = reader
        self._directs = directs
        self.with_torch: dict[Candidate, str] = {}
        """The sdists that have to be built against the locked torch, each with what its build compiles."""
        self.ports: dict[str, str] = {}
        """The dependencies that are met by a port of another name, each with that name."""
        self.tries: Counter[str] = Counter()
        """The number of versions of each package that have been read."""
        self._order = {name: number for number, name in enumerate(finder.asked)}
        self._dependencies: dict[Candidate, list[SolverRequirement]] = {}
        self.prefetcher = Prefetcher(finder, directs, self.metadata, self._declared_dependencies)
        self.first: list[str] = []
        """The packages that the search has learnt to decide before the others."""
        self.reached_from: dict[str, str] = {}
        """For each package, the first package that needed it. A refusal follows this to the user's line."""

    def identify(self, requirement_or_candidate: SolverRequirement | Candidate) -> str:
        thing = requirement_or_candidate
        if isinstance(thing, SolverRequirement) and thing.veto:
            return _VETOED + thing.name
        return f"{thing.name}[{thing.extra}]" if thing.extra else thing.name

    def get_preference(
        self,
        identifier: str,
        resolutions: Mapping[str, Candidate],
        candidates: Mapping[str, Iterator[Candidate]],
        information: Mapping[str, Iterator[RequirementInformation[SolverRequirement, Candidate]]],
        backtrack_causes: Sequence[RequirementInformation[SolverRequirement, Candidate]],
    ) -> tuple[bool, bool, bool, float, bool, bool, float, str]:
        """Return a sort key that puts the most constrained package first. The name breaks any tie."""
        wanted = [entry.requirement for entry in information[identifier]]
        name = identifier.partition("[")[0]
        in_conflict = any(
            name in (cause.requirement.name, cause.parent.name if cause.parent else "")
            for cause in backtrack_causes
        )
        operators = {clause.operator for requirement in wanted for clause in requirement.specifier}
        return (
            all(requirement.optional for requirement in wanted),
            name != TORCH and name not in self._directs,
            "==" not in operators,
            self.first.index(name) if name in self.first else math.inf,
            not in_conflict,
            not operators & {"<", "<=", "~="},
            self._order.get(name, math.inf),
            identifier,
        )

    def find_matches(
        self,
        identifier: str,
        requirements: Mapping[str, Iterator[SolverRequirement]],
        incompatibilities: Mapping[str, Iterator[Candidate]],
    ) -> Callable[[], Iterator[Candidate]]:
        """Return a function that yields the candidates which meet all the requirements, best first."""
        wanted = list(requirements[identifier])
        refused = set(incompatibilities[identifier])
        # Take the name from the identifier: no requirement is left once all its parents are unpinned.
        name, _, extra = identifier.removesuffix("]").partition("[")
        if extra and name in requirements:
            wanted += requirements[name]

        def matches() -> Iterator[Candidate]:
            if identifier.startswith(_VETOED):
                return
            found = (
                [Candidate(name=name, version=None)]
                if all(one.optional for one in wanted)
                else self._find(
                    name, all_of(one.specifier for one in wanted), any(one.any_age for one in wanted)
                )
            )
            for candidate in found:
                candidate = replace(candidate, extra=extra) if extra else candidate
                if not refused or candidate not in refused:
                    yield candidate

        return matches

    def is_direct(self, name: str) -> bool:
        """Return whether a line names a folder, a file or a repository for this package."""
        return name in self._directs

    def _find(self, name: str, specifier: SpecifierSet, any_age: bool) -> Iterable[Candidate]:
        if name not in self._directs:
            return self.finder.find(name, specifier, any_age=any_age)
        direct, choice = self._directs[name], self.finder.choice
        version = self.finder.as_built(name, direct.package.version, "url:")
        if not specifier.contains(version, True) or (
            name == TORCH and choice and choice.objection(name, version)
        ):
            return []
        return [Candidate(name=name, version=version, source=direct.package.source, direct=direct)]

    def is_satisfied_by(self, requirement: SolverRequirement, candidate: Candidate) -> bool:
        if candidate.version is None:
            return requirement.optional
        return not requirement.specifier or requirement.specifier.contains(candidate.version, True)

    def get_dependencies(self, candidate: Candidate) -> list[SolverRequirement]:
        """Return a candidate's requirements, and start fetching what the resolver will need next."""
        if candidate not in self._dependencies:
            self.tries[candidate.name] += not candidate.extra
            if self.tries[candidate.name] > 1 and self.tries.total() - len(self.tries) > _MOST_RETRIES:
                raise ResolutionTooDeep(_MOST_RETRIES)
            if not candidate.extra:
                self.prefetcher.prefetch_older(candidate, self.tries[candidate.name])
            wanted, finder = self._all_dependencies(candidate), self.finder
            if finder.cutoff and (
                finder.is_late(candidate.release) or finder.judge.matrix.governs(candidate.name)
            ):
                wanted = [replace(requirement, any_age=True) for requirement in wanted]
            self._dependencies[candidate] = wanted
            for requirement in wanted:
                self.reached_from.setdefault(requirement.name, candidate.name)
                self.prefetcher.prefetch_best(requirement)
        return self._dependencies[candidate]

    def metadata(self, candidate: Candidate) -> Metadata:
        """Return a candidate's metadata from the cheapest place that has it."""
        if candidate.direct:
            return candidate.direct.metadata
        if not (candidate.file and candidate.release):
            return self.finder.installed[candidate.name]
        if candidate.file.name.endswith(".whl"):
            return self.finder.fetcher.metadata(candidate.source, candidate.file)
        if candidate.tier == COMPILED and candidate.release.wheels:
            # Another platform's wheel answers without starting a compiler.
            return self.finder.fetcher.metadata(candidate.source, candidate.release.wheels[0])
        return self._reader.of_sdist(
            candidate.source, candidate.file, with_torch=candidate in self.with_torch
        )

    def _source_build_refusal(self, candidate: Candidate, file: File, version: Version) -> Finding | None:
        """Return a refusal if an sdist would compile GPU code that the user has not allowed.

        An allowed sdist that builds against torch is added to `with_torch`.
        """
        name, finder = candidate.name, self.finder
        policy = finder.judge.matrix.catalog.package(name).source_build
        if policy == "safe":
            return None
        signs = self._reader.inspect(candidate.source, file)
        if signs.how and not (policy == "with-torch" or name in finder.inputs.allow_source_build):
            return gpu_source_refusal(name, version, f" ({signs.how})")
        if signs.with_torch or policy == "with-torch":
            self.with_torch[candidate] = NOTHING if policy == "with-torch" else signs.compiles
        return None

    def _all_dependencies(self, candidate: Candidate) -> list[SolverRequirement]:
        """Return a candidate's own dependencies, plus the bounds and extras that the matrix adds."""
        name, version = candidate.name, candidate.version
        if version is None:
            return []
        outcome = self._read(candidate, version)
        if isinstance(outcome, Finding):
            return [SolverRequirement(name=name, veto=outcome)]
        if candidate.extra:
            return [SolverRequirement(name=name, specifier=SpecifierSet(f"=={version}")), *outcome]
        choice = self.finder.choice
        for constraint in self.finder.judge.demands(name, version, choice.torch if choice else None):
            needed = constraint.requirement
            if not binds(constraint, self.finder.asked):
                continue
            # A chosen torch's bounds already filter every candidate.
            if constraint.added or not (choice and name == TORCH):
                outcome.append(
                    SolverRequirement(
                        name=needed.name,
                        specifier=needed.specifier,
                        optional=not constraint.added,
                        constraint=constraint,
                    )
                )
        if choice:
            if (
                candidate.file
                and (cell := choice.plugins.get(name))
                and cell.via
                and cell.versions.contains(version)
            ):
                outcome += requirements_for(name, SpecifierSet(f"=={version}"), cell.via.extras)[1:]
            if extras := choice.gpu_extras(name):
                offered = set(extras) & set(self.metadata(candidate).extras)
                outcome += requirements_for(name, SpecifierSet(f"=={version}"), offered)[1:]
        if name == TORCH and self.finder.inputs.adds_torchvision:
            outcome.append(SolverRequirement(name=TORCHVISION, implied=True))
        return outcome

    def _read(self, candidate: Candidate, version: Version) -> list[SolverRequirement] | Finding:
        """Return the dependencies in a candidate's metadata, or the reason why it cannot be used."""
        name = candidate.name
        is_sdist = candidate.file is not None and not candidate.file.name.endswith(".whl")
        failures = [(other, finding) for other, finding in self.passed_over.items() if other.name == name]
        if is_sdist and len(failures) >= _MOST_BUILD_FAILURES:
            return failures[0][1]
        try:
            if (
                is_sdist
                and candidate.file
                and (refusal := self._source_build_refusal(candidate, candidate.file, version))
            ):
                self.passed_over[candidate] = refusal
                return refusal
            metadata = self.metadata(candidate)
            if not allows_python(metadata.requires_python, self.target.python):
                message = (
                    f"{name} {version} needs Python {metadata.requires_python}, not {self.target.python}"
                )
                return Finding(finding_ids.PYTHON_UNSUPPORTED, "error", (name,), message, "Pass --python.")
            wanted = self._declared_dependencies(metadata, candidate.extra)
            with_torch = (
                candidate.direct.package.builds_with_torch
                if candidate.direct
                else candidate in self.with_torch
            )
            return [*wanted, SolverRequirement(name=TORCH)] if with_torch else wanted
        except (BuildFailed, InvalidRequirement) as error:
            message = f"the dependencies of {name} {version} cannot be read: {str(error).splitlines()[0]}"
            finding = Finding(
                finding_ids.BAD_METADATA, "error", (name,), message, f"Use another version of {name}."
            )
        self.passed_over[candidate] = finding
        return finding

    def _as_published(self, name: str, specifier: SpecifierSet) -> tuple[str, SpecifierSet]:
        """Return a dependency under its port's name, unless the user's own lines bring the original."""
        choice = self.finder.choice
        port = published_name(self.finder.judge, name, choice.stack if choice else None)
        if port == name or self.finder.asked.get(name, RootRequirement()).required:
            return name, specifier
        self.ports[name] = port
        return port, for_port(specifier)

    def _declared_dependencies(self, metadata: Metadata, extra: str) -> list[SolverRequirement]:
        """Return the `Requires-Dist` lines that apply to the target, heeding `--no-deps` and overrides."""
        wanted, asked = [], self.finder.asked
        lines = asked[metadata.name].lines if metadata.name in asked else []
        if {line.no_deps for line in lines if not line.constraint} == {True}:
            return []
        platform, python = self.target.platform, self.target.python
        for text in metadata.requires:
            if needed := dependency_in(text, extra, platform, python):
                name, specifier = self._as_published(needed.name, needed.specifier)
                if needed.url and name not in self._directs:
                    raise InvalidRequirement(f"it needs {name} @ {needed.url}, which the list must name too")
                is_overridden = name in asked and any(line.override for line in asked[name].lines)
                wanted += requirements_for(name, ANY if is_overridden else specifier, needed.extras)
        return wanted

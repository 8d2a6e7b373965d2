"""Walk the imports of a resolved set of packages, through the files that were chosen for it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from packaging.version import Version

from lora_env.errors import OutsideError
from lora_env.imports.distributions import Distribution, source_folders
from lora_env.imports.roots import TrainerCode
from lora_env.imports.walk import Packages, WalkResult, walk_imports
from lora_env.index.pages import File
from lora_env.matrix.flavours import public
from lora_env.matrix.stacks import PYPI
from lora_env.platforms import newer_glibc_ranks, tag_ranks
from lora_env.project.lines import COMMAND_LINE
from lora_env.resolve.fetch.modules import ModuleReader, Unreadable
from lora_env.resolve.solver.release_files import Candidate
from lora_env.resolve.solver.solve import Solution
from lora_env.target import Target
from lora_env.values import Struct, replace

_NOT_FETCHED = "could not be fetched"


class LockImports(Struct, frozen=True):
    """The packages of one solution, and what the walk through them found."""

    packages: Packages
    walk: WalkResult


class ImportReader(Struct, frozen=True):
    """Reads the imports of the solutions for one target."""

    modules: ModuleReader
    target: Target
    code: TrainerCode

    def read(self, solution: Solution) -> LockImports:
        """Walk a solution's imports. A package that cannot be fetched is left out, with the reason."""
        for candidate in solution.chosen.values():
            self.modules.fetcher.prefetch(partial(self.distributions_of, candidate))
        distributions: list[Distribution] = []
        unread = {}
        for name, candidate in sorted(solution.chosen.items()):
            try:
                distributions += (found := self.distributions_of(candidate))
                if not found:
                    unread[name] = "only on another index"
            except OutsideError:
                unread[name] = _NOT_FETCHED
        # A local project's dependencies are its list.
        projects = {distribution.name for distribution in distributions if distribution.is_trainers}
        directs = (candidate.direct.line for candidate in solution.chosen.values() if candidate.direct)
        lines = [*solution.provider.finder.inputs.wanted.lines, *directs]
        listed = {name for name, parents in solution.needed_by.items() if parents & projects}
        listed |= projects | {line.name for line in lines if not line.constraint}
        typed = {line.name for line in lines if line.origin == COMMAND_LINE}
        return self.walk(Packages(distributions=distributions, unread=unread, listed=listed, typed=typed))

    def walk(self, packages: Packages) -> LockImports:
        """Walk the imports, starting again without any package whose file fails halfway."""
        while True:
            try:
                catalog = self.modules.fetcher.matrix.catalog
                return LockImports(packages, walk_imports(packages, self.code, self.target, catalog))
            except Unreadable as error:
                others = [other for other in packages.distributions if other is not error.distribution]
                unread: Mapping[str, str] = {**packages.unread, error.distribution.name: _NOT_FETCHED}
                packages = replace(packages, distributions=others, unread=unread)

    def pypi_wheel(self, name: str, version: Version) -> File | None:
        """Return PyPI's wheel of a release for the target, if it has one."""
        platform, python = self.target.platform, self.target.python
        releases = (r for r in self.modules.fetcher.releases(PYPI, name) if r.version == public(version))
        ranks = (tag_ranks(platform, python), newer_glibc_ranks(platform, python))
        return next((wheel for r in releases for tags in ranks for wheel in r.wheels_for(tags)), None)

    def distributions_of(self, candidate: Candidate) -> list[Distribution]:
        """Return the places that hold a candidate's modules: none, one file, or a local project's folders.

        For a wheel on a stack's own index, the same release's wheel on PyPI is read. It has the same Python
        code, and so the lock does not depend on whether that other index answers.
        """
        assert candidate.version
        name, version, direct = candidate.name, public(candidate.version), candidate.direct
        if direct and direct.line.folder:
            return [*source_folders(direct.line.folder, name, str(version))]
        if direct and direct.line.git:
            return [self.modules.of_git(direct.package)]
        if candidate.is_recorded:  # The lock must not depend on whether a release page answers.
            return []
        source, file = candidate.source, direct.file if direct else candidate.file
        if file and source != PYPI and ":" not in source:
            source, file = PYPI, self.pypi_wheel(name, version)
        if file is None:
            return []
        return [
            self.modules.distribution(
                name, str(version), source, file, direct.line.subdirectory if direct else ""
            )
        ]

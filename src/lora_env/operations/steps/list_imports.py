"""Read the imports of a pasted list for `check`, from PyPI's wheels of exactly its versions."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from concurrent.futures import TimeoutError as TooSlow
from functools import partial
from typing import TypeVar

from packaging.requirements import InvalidRequirement
from packaging.version import Version

from lora_env.errors import OutsideError
from lora_env.imports.distributions import Distribution
from lora_env.imports.findings import evidence_of, findings_of
from lora_env.imports.roots import TrainerCode
from lora_env.imports.walk import MissingImport, Packages
from lora_env.index.pages import File
from lora_env.lockfile.model import Lock
from lora_env.matrix.judge import TORCH
from lora_env.matrix.rules import requirement
from lora_env.matrix.stacks import PYPI
from lora_env.operations.steps.import_roots import (
    LARGEST_FOR_ONE_TRAINER,
    Roots,
    project_roots,
    roots_without_project,
)
from lora_env.operations.steps.imports_read import ImportsRead, not_read
from lora_env.operations.workspace import Workspace
from lora_env.platforms import applies
from lora_env.resolve.fetch.once import Once
from lora_env.resolve.holds.linking import LinkingReader
from lora_env.resolve.locker import Locker
from lora_env.target import Target
from lora_env.values import replace

T = TypeVar("T")
_SECONDS_TO_ANSWER = 3
_SECONDS_TO_READ = 40


def read_listed(
    workspace: Workspace, versions: Mapping[str, Version], target: Target, lock: Lock | None
) -> ImportsRead:
    """Walk a list's imports. If the index is silent or slow, give up with a note."""
    open_sources = partial(workspace.open_sources, workspace.settings.index_url)
    with Locker(workspace.matrix, open_sources, lambda text: None) as locker:
        reader, fetcher = (
            LinkingReader(locker.modules, target, TrainerCode(root=workspace.root)),
            locker.fetcher,
        )
        try:
            _within(_SECONDS_TO_ANSWER, partial(fetcher.releases, PYPI, min(versions)))
        except (TooSlow, OutsideError):
            return not_read("the index does not answer", "Run this again online.")
        try:
            return _within(_SECONDS_TO_READ, partial(_PastedList(reader, versions).read, workspace, lock))
        except TooSlow:
            return not_read(
                f"fetching the wheels took more than {_SECONDS_TO_READ} seconds",
                "Run this again, to go on from what is cached.",
            )


def _within(seconds: float, work: Callable[[], T]) -> T:
    """Return the work's result, or raise `TooSlow` and leave it to a thread that holds up no exit."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:  # The waiting thread raises it.
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return result.result(seconds)


class _PastedList:
    """The wheels of a list's packages, each of which is looked up once."""

    def __init__(self, reader: LinkingReader, versions: Mapping[str, Version]) -> None:
        self._reader = reader
        self._fetcher = reader.modules.fetcher
        self._versions = versions
        self._once = Once()

    def read(self, workspace: Workspace, lock: Lock | None) -> ImportsRead:
        roots = project_roots(workspace, None, self._versions, lock) or roots_without_project(
            workspace, self._versions, self._requires_of_any
        )
        names = self._reached_from(roots)
        distributions = [found for name in names for found in self._distributions(name)]
        unread = dict.fromkeys(sorted(set(names) - {d.name for d in distributions}), "no wheel was found")
        packages = Packages(
            distributions=distributions, unread=unread, listed=roots.listed, typed=roots.typed
        )
        imports = replace(self._reader, code=roots.code).walk(packages)
        walk = replace(imports.walk, missing=list(filter(self._is_proven, imports.walk.missing)))
        evidence = f"from {roots.words}, {evidence_of(walk, imports.packages.unread)}"
        return ImportsRead(
            evidence, list(findings_of(walk, self._reader.target, self._fetcher.matrix.catalog))
        )

    def _is_proven(self, fault: MissingImport) -> bool:
        """Return whether a fault stands even if the list was cut short, where absence proves nothing."""
        if fault.provider is None or fault.name:
            return fault.provider is not None
        # A package that was cut off might have added a module to the provider's folder.
        parent, lacking = fault.provider.name, self._requires(fault.caller.name) - self._versions.keys()
        return not any(name.startswith(parent) for name in lacking)

    def _reached_from(self, roots: Roots) -> list[str]:
        """Return the packages to read, and begin to fetch them. Of a huge list, the roots decide which."""
        reached: list[str] = []
        is_huge = len(self._versions) > LARGEST_FOR_ONE_TRAINER
        level = {*roots.listed, TORCH} if is_huge else set(self._versions)
        while level := {name for name in level if name in self._versions and name not in reached}:
            reached += sorted(level)
            for name in level:
                self._fetcher.prefetch(partial(self._requires, name))
                self._fetcher.prefetch(partial(self._distributions, name))
            level = {other for name in level for other in self._requires(name)}
        return reached

    def _requires_of_any(self, name: str) -> set[str]:
        """Return what a package requires, and fetch ahead what all the others do."""
        self._once(("all",), self._prefetch_requirements)
        return self._requires(name)

    def _prefetch_requirements(self) -> None:
        for name in self._versions:
            self._fetcher.prefetch(partial(self._requires, name))

    def _requires(self, name: str) -> set[str]:
        """Return the names that a package requires."""
        names = set()
        with contextlib.suppress(OutsideError):
            wheel = self._wheel(name)
            for line in self._fetcher.metadata(PYPI, wheel).requires if wheel else ():
                with contextlib.suppress(InvalidRequirement):
                    if applies((other := requirement(line)).marker, self._reader.target):
                        names.add(other.name)
        return names

    def _wheel(self, name: str) -> File | None:
        """Return a package's wheel. A label on any but the stack's packages marks somebody's own build."""
        version = self._versions.get(name)
        if version is None or (version.local and not self._fetcher.matrix.governs(name)):
            return None
        return self._once(name, lambda: self._reader.pypi_wheel(name, version))

    def _distributions(self, name: str) -> list[Distribution]:
        version = self._versions[name]
        with contextlib.suppress(OutsideError):
            if wheel := self._wheel(name):
                return self._reader.installed_build(name, version, wheel)
        return []

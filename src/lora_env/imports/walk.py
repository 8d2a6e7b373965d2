"""Follow the imports that always run, and collect those that are certain to fail."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import IntEnum
from pathlib import Path

from lora_env.files import relative_to
from lora_env.imports.conditions import holds
from lora_env.imports.distributions import NAMESPACE, Distribution, FilesOnDisk, SourceFolder
from lora_env.imports.module import Import, ModuleFacts
from lora_env.imports.roots import TrainerCode, main_modules
from lora_env.imports.search_path import Module, SearchPath
from lora_env.matrix.catalog import Catalog
from lora_env.matrix.judge import TORCH
from lora_env.target import Target
from lora_env.values import Struct, field


class Need(IntEnum):
    """How much depends on an import."""

    OPTIONAL = 0
    """The trainer starts without it, though one of its features may not work."""
    GUESSED = 1
    """It is in a top-level script, and nothing says which of those are meant to be run."""
    NEEDED = 2


class MissingImport(Struct, frozen=True, kw_only=True):
    """A module, or a name in a module, that some code always imports and that is certainly not there."""

    caller: Distribution
    place: str
    """The file and the line of the import."""
    module: str
    name: str = ""
    """The missing name. It is empty if the module itself is missing."""
    provider: Distribution | None
    """The distribution that lacks it, or None if no distribution has the package at all."""
    need: Need

    @property
    def key(self) -> tuple[str, str, str]:
        """Return what identifies the fault, whichever versions its two packages have."""
        return self.caller.name, self.module, self.name

    @property
    def importer(self) -> str:
        """Return who imports it, in words: a script of the trainer's, or a package with its version."""
        return self.place.rpartition(":")[0] if self.caller.is_trainers else str(self.caller)

    @property
    def reason(self) -> str:
        return f"{self.importer} imports {self.name or self.module}"


class Packages(Struct, frozen=True, kw_only=True):
    """The packages of a lock or an environment, as far as they can be read."""

    distributions: Sequence[Distribution]
    unread: Mapping[str, str] = field(default_factory=dict)
    """The packages whose files are not known, each with the reason. They might provide any module."""
    listed: Collection[str] = ()
    """The packages that the trainer's list names."""
    typed: Collection[str] = ()
    """The packages that the user named on the command line, which are needed whatever the trainer imports."""


class WalkResult(Struct, kw_only=True):
    """What a walk found, and how far it got."""

    missing: list[MissingImport] = field(default_factory=list)
    """The faults, with the needed ones first."""
    needed_imports: list[Import] = field(default_factory=list)
    """The statements by which the trainer's needed code enters installed packages."""
    needed_packages: set[str] = field(default_factory=set)
    """The packages of which the trainer needs at least one module."""
    trainer_modules: list[Module] = field(default_factory=list)
    """The modules of the trainer's own that were read."""
    modules_read: int = 0
    packages_read: set[str] = field(default_factory=set)
    skipped: list[Module] = field(default_factory=list)
    """The modules that are too large or cannot be parsed."""


def walk_imports(packages: Packages, code: TrainerCode, target: Target, catalog: Catalog) -> WalkResult:
    """Walk from the trainer's code and from each listed package.

    If the trainer has no code here, its list is all that is known of it, so every listed package is needed.
    """
    walk = _Walk(packages, code, target, catalog)
    for script in code.scripts:
        walk.add_script(script, Need.NEEDED if code.is_declared else Need.GUESSED)
    for name in code.modules:
        for module in (*walk.path.chain(name), *walk.path.chain(f"{name}.__main__")):
            walk.add(module, Need.NEEDED)
    has_torch = any(distribution.name == TORCH for distribution in packages.distributions)
    for distribution in packages.distributions:
        name, is_listed = distribution.name, distribution.name in packages.listed
        need = Need.NEEDED if is_listed and (name in packages.typed or not code.exists) else Need.OPTIONAL
        # A lazy package's top module runs next to nothing, so the catalog names one that trainers reach.
        inner = [catalog.package(name).module] if has_torch and catalog.package(name).module else []
        for root in [*(main_modules(distribution) if is_listed else ()), *inner]:
            for module in walk.path.chain(root):
                walk.add(module, need)
    return walk.run()


class _Walk:
    """One walk in progress. The needed modules come first, so each module gets its greatest need."""

    def __init__(self, packages: Packages, code: TrainerCode, target: Target, catalog: Catalog) -> None:
        self._packages = packages
        self._root = code.root
        self._target = target
        self._catalog = catalog
        folders = dict.fromkeys(
            [*(script.parent for script in code.scripts), code.root] if code.exists else []
        )
        self._folders = {folder: SourceFolder(folder) for folder in folders}
        installed = sorted(packages.distributions, key=lambda distribution: not distribution.is_trainers)
        self.path = SearchPath([*self._folders.values(), *installed])
        self._queues: dict[Need, deque[Module]] = {need: deque() for need in sorted(Need, reverse=True)}
        self._needs: dict[Module, Need] = {}
        self._read: dict[Module, ModuleFacts] = {}
        self._result = WalkResult()

    def add_script(self, script: Path, need: Need) -> None:
        self.add(Module("__main__", self._folders[script.parent], script.name), need)

    def add(self, module: Module, need: Need) -> None:
        """Queue a module. torch is not entered: it is large, and the matrix vouches for its own imports."""
        if need == Need.NEEDED and module.path != NAMESPACE:
            self._result.needed_packages.add(module.distribution.name)
        if module.is_source and module.distribution.name != TORCH and self._needs.get(module, -1) < need:
            self._needs[module] = need
            self._queues[need].append(module)
            module.distribution.prefetch(module.path)

    def run(self) -> WalkResult:
        suspects: dict[tuple[str, str, str], MissingImport] = {}
        while need := next(([need] for need, queue in self._queues.items() if queue), None):
            module = self._queues[need[0]].popleft()
            if self._needs[module] == need[0]:
                for suspect in self._visit(module, need[0]):
                    if suspect.key not in suspects or suspects[suspect.key].need < suspect.need:
                        suspects[suspect.key] = suspect
        result = self._result
        result.missing = sorted(filter(self._is_certain, suspects.values()), key=lambda fault: -fault.need)
        result.trainer_modules = [module for module in self._read if module.distribution.is_trainers]
        result.modules_read = len(self._read)
        result.packages_read = {module.distribution.name for module in self._read} - {""}
        return result

    def _visit(self, module: Module, need: Need) -> Iterator[MissingImport]:
        facts = module.facts
        if facts is None:
            self._result.skipped.append(module)
            return
        self._read[module] = facts
        for statement in facts.imports:
            if all(holds(test, self._target.os, self._target.python) for test in statement.conditions):
                yield from self._follow(module, statement, need)

    def _follow(self, caller: Module, statement: Import, need: Need) -> Iterator[MissingImport]:
        """Queue the modules that a statement runs, and yield what it seems to miss."""
        parts = statement.module.split(".")
        if self._catalog.standard_library.has(parts[0], self._target):
            return
        chain = self.path.chain(statement.module)
        owner = chain[-1].distribution if chain else None
        if need == Need.GUESSED and owner and not owner.is_trainers:
            need = Need.NEEDED if owner.name in self._packages.listed else Need.OPTIONAL
        if need == Need.NEEDED and caller.distribution.is_trainers and not (owner and owner.is_trainers):
            self._result.needed_imports.append(statement)
        for module in chain:
            self.add(module, need)

        def missing(module: str, name: str, provider: Distribution | None) -> MissingImport:
            place = f"{self._file_of(caller)}:{statement.line}"
            return MissingImport(
                caller=caller.distribution,
                place=place,
                module=module,
                name=name,
                provider=provider,
                need=need,
            )

        # What a package lacks of its own is no matter of versions, and is mostly made when it is imported.
        is_own = owner is caller.distribution or (owner and owner.is_trainers)
        if len(chain) < len(parts):
            if not chain:
                yield missing(parts[0], "", None)
            elif not (is_own or self.path.may_have_submodule(chain, parts[len(chain)])):
                provider = owner if any(module.path != NAMESPACE for module in chain) else None
                yield missing(".".join(parts[: len(chain) + 1]), "", provider)
            return
        for name in statement.names:
            submodule = self.path.find(f"{statement.module}.{name}")
            if submodule and (chain[-1] == caller or name not in (chain[-1].facts or ModuleFacts()).names):
                self.add(submodule, need)
            elif not is_own and self.path.has_name(chain[-1], name) is False:
                is_namespace = all(module.path == NAMESPACE for module in chain)
                yield missing(statement.module, name, None if is_namespace else owner)

    def _file_of(self, module: Module) -> str:
        owner = module.distribution
        if owner.is_trainers and isinstance(owner, FilesOnDisk):
            return relative_to(owner.folder / module.path, self._root)
        return module.path

    def _is_certain(self, fault: MissingImport) -> bool:
        """Return whether nothing else that the walk has seen could supply what seems to be missing."""
        top = fault.module.partition(".")[0]
        if any((fault.name or fault.module) in facts.patches for facts in self._read.values()):
            return False
        extending = {module.distribution for module, facts in self._read.items() if facts.changes_path}
        if any(other.is_trainers for other in extending):
            extending.update(self._folders.values())
        if fault.provider:
            return not (
                any(
                    other.has_copy_of(top)
                    for other in extending
                    if other.is_trainers or other is fault.caller
                )
                or (not fault.name and self._makes_modules(fault.provider))
            )
        # A `.pth` file may also point into a folder of its package's name that another distribution fills.
        with_path_file = [other for other in self._packages.distributions if other.reading.has_path_file]
        folders = {other.name.replace("-", "_") for other in with_path_file}
        extending.update(with_path_file)
        extending.update(one for one in self._packages.distributions if folders & one.reading.modules.keys())
        if any(other.has_copy_of(top) for other in extending if other is fault.caller or other.is_trainers):
            return False
        if provider := self._catalog.provider_of(top):
            # setuptools' path file serves its `_distutils` as distutils, but cannot bring back pkg_resources.
            return provider not in self._packages.unread and not any(
                other.name == provider and (other.has_copy_of(top) or other.has_copy_of(f"_{top}"))
                for other in extending
            )
        sources = [other for other in self._packages.distributions if not other.is_complete]
        return not (
            top.startswith("_")
            or self._packages.unread
            or self._makes_modules(fault.caller)
            or any(not other.is_trainers or other.has_copy_of(top) for other in sources)
            or any(other.is_trainers or other.has_copy_of(top) for other in extending)
        )

    def _makes_modules(self, distribution: Distribution) -> bool:
        """Return whether code of the distribution that has run can register modules that have no file."""
        return any(
            facts.hooks_imports or (facts.aliases_modules and facts.kind != "lazy")
            for module, facts in self._read.items()
            if module.distribution is distribution
        )

"""Decide from a package's Python code whether a binary that does not link makes its import fail."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePosixPath

from lora_env.files import decode
from lora_env.imports.conditions import holds
from lora_env.imports.distributions import Distribution
from lora_env.imports.library_loads import LOADERS, needs_its_libraries
from lora_env.imports.link_faults import LinkFault
from lora_env.imports.module import Import
from lora_env.imports.roots import main_modules
from lora_env.imports.search_path import Module, SearchPath
from lora_env.imports.walk import MissingImport, Need, WalkResult
from lora_env.matrix.judge import TORCH
from lora_env.target import Target


class BrokenLink(MissingImport, frozen=True, kw_only=True):
    """A binary that would not load beside torch, which is its `provider`. Its `place` is its file."""

    fault: LinkFault
    stops_import: bool

    @property
    def reason(self) -> str:
        return f"{self.caller} needs {self.fault.lacking}"


class OwnImports:
    """The modules of one package that always run when it is imported, as a user or the trainer does it."""

    def __init__(self, package: Distribution, walk: WalkResult, target: Target) -> None:
        self._package = package
        self._walk = walk
        self._target = target
        self._path = SearchPath([package])
        self._modules: dict[Module, None] = {}
        entered = [*map(Import, main_modules(package)), *walk.needed_imports]
        pending = self._run_by(entered)
        while pending:
            if (module := pending.pop()) not in self._modules:
                self._modules[module] = None
                pending += self._run_by(self._imports_of(module))

    def _imports_of(self, module: Module) -> list[Import]:
        os, python = self._target.os, self._target.python
        imports = module.facts.imports if module.facts else ()
        return [one for one in imports if all(holds(test, os, python) for test in one.conditions)]

    def _run_by(self, imports: Iterable[Import]) -> list[Module]:
        names = (name for one in imports for name in (one.module, *(f"{one.module}.{n}" for n in one.names)))
        return [module for name in names for module in self._path.chain(name)]

    @property
    def imports_torch(self) -> bool:
        imports = (one for module in self._modules for one in self._imports_of(module))
        return any(one.module.partition(".")[0] == TORCH for one in imports)

    def broken_link(
        self, torch: Distribution, faults: Mapping[str, LinkFault], libraries: Mapping[str, Sequence[str]]
    ) -> BrokenLink:
        """Return the package's worst fault.

        `faults` has each binary that would not load, and `libraries` what each binary links to, both by path.
        """
        faults = _with_dependants(faults, libraries)
        imported = (module.path for module in self._modules if module.path in faults)
        fatal = next(imported, None) or self._loaded_by_hand(faults, libraries)
        path = fatal or next(iter(faults))
        return BrokenLink(
            caller=self._package,
            place=PurePosixPath(path).name,
            module=TORCH,
            name="(its libraries)",
            provider=torch,
            need=Need.NEEDED if fatal and self._package.name in self._walk.needed_packages else Need.OPTIONAL,
            fault=faults[path],
            stops_import=bool(fatal),
        )

    def _loaded_by_hand(self, faults: Mapping[str, LinkFault], binaries: Iterable[str]) -> str | None:
        """Return a faulty binary that a module loads, and without which that module raises.

        A load's path is computed, so the binary is known by its name in the source. Binaries whose names
        differ only in a number are alternatives, and one that links is enough.
        """
        sound = {_stem(path) for path in binaries if path not in faults}
        sources = {m: decode(self._package.read(m.path)) for m in self._modules if m.is_source}
        loading = {module for module, text in sources.items() if any(word in text for word in LOADERS)}
        for module, source in sources.items() if loading else ():
            near = loading.intersection([module, *self._run_by(self._imports_of(module))])
            texts = [sources[other] for other in sorted(near, key=lambda other: other.name)]
            if near and needs_its_libraries(source, texts, self._target):
                for path in faults:
                    name = re.compile(rf"""["'/](lib)?{re.escape(_stem(path))}(?![A-Za-z_])""")
                    if _stem(path) not in sound and any(map(name.search, (source, *texts))):
                        return path
        return None


def _stem(path: str) -> str:
    return PurePosixPath(path).name.partition(".")[0].removeprefix("lib").rstrip("0123456789")


def _with_dependants(
    faults: Mapping[str, LinkFault], libraries: Mapping[str, Sequence[str]]
) -> dict[str, LinkFault]:
    """Add the binaries that link to a faulty one, since they would not load either."""
    found, pending = dict(faults), list(faults)
    for faulty in pending:
        for path, needed in libraries.items():
            if path not in found and PurePosixPath(faulty).name.lower() in map(str.lower, needed):
                found[path] = found[faulty]
                pending.append(path)
    return found

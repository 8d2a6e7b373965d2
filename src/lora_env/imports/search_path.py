"""Find a module, or a name in it, among the distributions of an environment, as Python would."""

from __future__ import annotations

from collections.abc import Sequence

from lora_env.imports.distributions import NAMESPACE, Distribution, is_package
from lora_env.imports.module import ModuleFacts
from lora_env.values import Struct

_MODULES_BEFORE_TEXT_SEARCH = 40
_ALWAYS_THERE = {f"__{name}__" for name in ("name", "doc", "file", "path", "package", "spec", "loader")}


class Module(Struct, frozen=True):
    """A module that was found, with the distribution and the file that hold it."""

    name: str
    distribution: Distribution
    path: str
    is_ambiguous: bool = False
    """Two distributions hold this file, and the order of their installation decides whose is used."""

    @property
    def is_source(self) -> bool:
        return self.path.endswith(".py") and not self.is_ambiguous

    @property
    def facts(self) -> ModuleFacts | None:
        """Return what the source says, or None for a compiled, ambiguous or unreadable module."""
        if self.path == NAMESPACE:
            return ModuleFacts()
        package = self.name if is_package(self.path) else self.name.rpartition(".")[0]
        return self.distribution.facts(self.path, package) if self.is_source else None


class SearchPath:
    """The distributions of an environment, with the trainer's own folders before the installed packages."""

    def __init__(self, distributions: Sequence[Distribution]) -> None:
        self.distributions = distributions
        self._chains: dict[str, tuple[Module, ...]] = {"": ()}
        self._owners: dict[str, Sequence[Distribution]] = {"": distributions}

    def chain(self, name: str) -> tuple[Module, ...]:
        """Return the modules that `import a.b.c` runs: `a`, `a.b` and `a.b.c`, as far as they have files."""
        parent = ""
        for part in () if name in self._chains else name.split("."):
            module = f"{parent}.{part}" if parent else part
            if module not in self._chains:
                self._look_up(module, parent)
            parent = module
        return self._chains[name]

    def _look_up(self, name: str, parent: str) -> None:
        files = [(owner, path) for owner in self._owners[parent] if (path := owner.file_of(name)) is not None]
        regular = [(owner, path) for owner, path in files if path != NAMESPACE]
        if regular:
            # The trainer's module hides an installed one. Installed packages share one folder, and so merge.
            hides = regular[0][0].is_trainers
            files = regular[:1] if hides else [entry for entry in files if not entry[0].is_trainers]
        self._chains[name], self._owners[name] = self._chains[parent], []
        if files:
            owner, path = (regular or files)[0]
            is_ambiguous = len(regular) > 1 and not owner.is_trainers
            self._chains[name] += (Module(name, owner, path, is_ambiguous),)
            self._owners[name] = [owner for owner, _ in files] if is_package(path) else []

    def find(self, name: str) -> Module | None:
        """Return the module of this name, if it has a file."""
        chain = self.chain(name)
        return chain[-1] if chain and chain[-1].name == name else None

    def may_have_submodule(self, parents: Sequence[Module], name: str) -> bool:
        """Return whether the submodule `name`, which has no file, might be importable from these packages."""
        if not (is_package(parents[-1].path) and all(d.is_complete for d in self._owners[parents[-1].name])):
            return True
        for parent in parents:
            facts = parent.facts
            if facts is None or facts.hooks_imports:
                return True
            if facts.aliases_modules and (facts.kind != "lazy" or self._may_make(parent, name)):
                return True
        return False

    def has_name(self, module: Module, name: str, seen: set[str] | None = None) -> bool | None:
        """Return whether `from module import name` finds the name, or None if that cannot be told."""
        facts = module.facts
        if facts is None:
            return None
        if name in facts.names or name in facts.listed or name in _ALWAYS_THERE:
            return True
        if self.find(f"{module.name}.{name}"):
            return True
        # A folder without `__init__.py` inside a package is often a place that compiled code fills.
        if facts.kind == "dynamic" or any(
            parent.path for parent in self.chain(module.name) if not module.path
        ):
            return None
        stub, owner = f"{module.path}i", module.distribution
        if (not module.path and not owner.is_complete) or (
            stub in owner.reading.stubs and owner.may_make(stub, name)
        ):
            return None
        if facts.kind == "lazy":
            found = self._declares(module, name, set())
            if not found and facts.stars and self._is_listed_below(module, name):
                return True
            return None if found is False and self._may_make(module, name) else found
        seen = {module.name} if seen is None else seen
        answers = {self._exports(star, name, seen) for star in facts.stars}
        return True if True in answers else None if None in answers else False

    def _exports(self, star: str, name: str, seen: set[str]) -> bool | None:
        """Return whether `from star import *` brings the name, or None if that cannot be told."""
        if star in seen:
            return False
        seen.add(star)
        module = self.find(star)
        if module is None or module.facts is None:
            return None
        if module.facts.exports_only_listed:
            return name in module.facts.listed
        return self.has_name(module, name, seen)

    def _declares(self, module: Module, name: str, seen: set[str]) -> bool | None:
        """Return whether a lazy module declares the name, itself or through its star imports.

        These can reach thousands of modules. So the ones whose names resemble `name` are tried first, and a
        long search parses only the files that mention `name` or have star imports.
        """
        seen.add(module.name)
        is_long = len(seen) > _MODULES_BEFORE_TEXT_SEARCH and module.is_source
        if is_long and module.path not in module.distribution.files_with(name, "import *"):
            return False
        facts = module.facts
        if facts is None or name in facts.names:
            return None if facts is None else True
        answer: bool | None = False
        for star in sorted(facts.stars, key=lambda star: -_resemblance(star, name)):
            if star not in seen and (further := self.find(star)):
                if found := self._declares(further, name, seen):
                    return True
                answer = None if found is None else answer
        return answer

    def _is_listed_below(self, package: Module, name: str) -> bool:
        """Return whether any module inside a lazy package has the name in its `__all__`.

        A lazy package may collect its names from those lists, and forget to declare some of them.
        """
        owner, paths = package.distribution, package.distribution.files_with(name, "import *")
        below = (
            Module(module, owner, path)
            for module, path in owner.reading.modules.items()
            if path in paths and module.startswith(f"{package.name}.")
        )
        return any(module.facts and name in module.facts.listed for module in below)

    def _may_make(self, module: Module, name: str) -> bool:
        """Return whether a lazy module or a helper that it imports could make an undeclared name."""
        statements = (module.facts or ModuleFacts()).imports
        imported = (self.find(statement.module) for statement in statements if not statement.conditions)
        helpers = [other for other in imported if other and other.distribution is module.distribution]
        return any(
            other.is_source and other.distribution.may_make(other.path, name) for other in (module, *helpers)
        )


def _resemblance(module: str, name: str) -> int:
    """Return the length of the module's last part if `name` holds it, as `CLIPTextModel` holds `clip`."""
    last = module.rpartition(".")[2].replace("_", "")
    return len(last) if last in name.lower().replace("_", "") else 0

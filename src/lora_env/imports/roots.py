"""Decide where a walk starts: in the trainer's own code, and in the packages that its list names."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from lora_env.imports.distributions import NAMESPACE, Distribution, SourceFolder
from lora_env.values import Struct

_NOT_A_TRAINERS_SCRIPT = re.compile(r"setup|conftest|noxfile|__init__|test_.*|.*_test|\..*")
_SHIPPED_BY_MISTAKE = re.compile(r"_.*|tests?|testing|docs?|examples?|benchmarks?|scripts|tools|setup|build")


class TrainerCode(Struct, frozen=True, kw_only=True):
    """The places at which the trainer's own code is entered."""

    root: Path
    scripts: tuple[Path, ...] = ()
    modules: tuple[str, ...] = ()
    is_declared: bool = False
    """The `start` commands or the project's scripts name these. If not, they are the top-level scripts."""

    @property
    def exists(self) -> bool:
        return bool(self.scripts or self.modules)


def trainer_code(root: Path, start: Iterable[Sequence[str]], project_scripts: dict[str, str]) -> TrainerCode:
    """Return the code that the `start` commands run, else the project's scripts, else the top-level scripts.

    `project_scripts` is `[project.scripts]`, which maps each command to `module:function`.
    """
    entry_modules = {command: entry.partition(":")[0].strip() for command, entry in project_scripts.items()}
    scripts: list[Path] = []
    modules: list[str] = []
    for words in start:
        script = next((root / word for word in words if word.endswith(".py")), None)
        module = next((after for word, after in itertools.pairwise(words) if word == "-m"), "")
        if not module and "-c" in words[1:2]:
            module = "".join(re.findall(r"^import ([\w.]+)$", "".join(words[2:3])))
        scripts += [script] if script and script.is_file() else []
        modules += filter(None, [module, entry_modules.get(words[0], "")])
    if scripts or modules or entry_modules:
        modules = modules if scripts or modules else sorted(set(entry_modules.values()))
        return TrainerCode(root=root, scripts=tuple(scripts), modules=tuple(modules), is_declared=True)
    found = (path for path in root.glob("*.py") if not _NOT_A_TRAINERS_SCRIPT.fullmatch(path.stem))
    return TrainerCode(root=root, scripts=tuple(sorted(path for path in found if path.is_file())))


def main_modules(distribution: Distribution) -> list[str]:
    """Return the modules that somebody who lists this distribution means to import.

    That is the module that is named like it. Failing that it is every top-level module, without the tests
    and examples that wheels often ship by mistake.
    """
    name = distribution.name.replace("-", "_")
    for module in (name, name.replace("_", "."), name.replace("_", ".", 1)):
        if distribution.file_of(module):
            return [module]
    if isinstance(distribution, SourceFolder) or not distribution.is_complete:
        return []
    modules = [
        module
        for top in sorted(distribution.top_level_modules())
        if not _SHIPPED_BY_MISTAKE.fullmatch(top)
        for module in _regular_packages(distribution, top)
    ]
    return [module for module in modules if module.lower() in name or name in module.lower()] or modules


def _regular_packages(distribution: Distribution, module: str) -> Iterator[str]:
    """Yield the module itself, or the only package inside it if it is a namespace such as `google`."""
    if distribution.file_of(module) != NAMESPACE:
        yield module
        return
    inside = [other for other in distribution.reading.modules if other.rpartition(".")[0] == module]
    if len(inside) == 1:
        yield from _regular_packages(distribution, inside[0])

"""Loading the matrix: the shipped files, with the user's folders laid over them."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from lora_env.errors import UsageError
from lora_env.files import shipped
from lora_env.matrix.builds import Build, builds_by_version, read_builds
from lora_env.matrix.catalog import Catalog
from lora_env.matrix.evidence import RUN_LEVELS, Run, read_runs
from lora_env.matrix.extensions import Extension
from lora_env.matrix.flavours import flavour_in
from lora_env.matrix.gpus import GpuTable, load_gpus
from lora_env.matrix.modules import ModuleTable, read_modules
from lora_env.matrix.records import Record, read_records
from lora_env.matrix.rules import Rule, package_of, read_rule, rule_rows
from lora_env.matrix.stacks import Stack, read_stacks
from lora_env.matrix.zluda import Zluda, read_zluda
from lora_env.tables import Table
from lora_env.target import PLATFORMS
from lora_env.values import replace

MATRIX_PARTS = (
    *("stacks", "builds", "rules", "gpus", "wheels", "signatures", "evidence", "sources", "extensions"),
    *("catalog.toml", "zluda.toml", "modules.toml"),
)
"""The names at the top of a matrix folder. A folder needs at least one of them to count as a matrix."""


class Matrix:
    """The facts of a list of matrix folders. An entry in a later folder replaces the same earlier entry.

    Each part is read and checked on first use, because most commands need only a few of the files.
    No file outside `folders` is ever read.
    """

    def __init__(self, folders: Sequence[Path]) -> None:
        self.folders = tuple(folders)
        self._stack_files: dict[Path, list[Stack]] = {}
        self._stacks: dict[str, list[Stack]] = {}
        self._backend_stacks: dict[tuple[str, str], list[Stack]] = {}
        self._builds: dict[str, dict[Version, Mapping[str, Build]]] = {}
        self._extensions: dict[str, Extension] = {}
        self._rules: dict[str, list[Rule]] = {}
        self._records: dict[str, list[Record]] = {}

    def paths(self, *patterns: str) -> Iterator[Path]:
        """Yield the files that match the glob patterns, in the order in which they override each other."""
        for folder in self.folders:
            for pattern in patterns:
                yield from sorted(folder.glob(pattern))

    def read(self, path: Path) -> Table:
        """Return the contents of one file. The linter overrides this to leave out malformed rows."""
        return Table.read(path)

    def _files(self, *patterns: str) -> Iterator[Table]:
        return map(self.read, self.paths(*patterns))

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog(list(self._files("catalog.toml")))

    @cached_property
    def gpus(self) -> GpuTable:
        return load_gpus(self.folders)

    @cached_property
    def modules(self) -> ModuleTable:
        return read_modules(self._files("modules.toml"))

    @cached_property
    def zluda(self) -> Zluda:
        """ZLUDA's releases, from the last folder that has `zluda.toml`. These files are not merged."""
        return read_zluda(list(self._files("zluda.toml"))[-1])

    @cached_property
    def _rule_rows(self) -> dict[str, list[Table]]:
        """The rows of the rules in force, by the package that each is about."""
        by_id: dict[str, Table] = {}
        for path in self.paths("rules/*.toml"):
            for row in rule_rows(self.read(path)):
                # A mistake in a user's rule is reported at once, whichever package the rule is about.
                if path.parent.parent != shipped("matrices"):
                    read_rule(row)
                by_id[row.text("id")] = row
        by_package: dict[str, list[Table]] = {}
        for row in by_id.values():
            by_package.setdefault(package_of(row), []).append(row)
        return by_package

    def rules_of(self, package: str) -> list[Rule]:
        """Return the rules about one package."""
        if package not in self._rules:
            extension = self.extension(package)
            rows = (*(extension.rows("rule") if extension else ()), *self._rule_rows.get(package, ()))
            self._rules[package] = list({rule.id: rule for rule in map(read_rule, rows)}.values())
        return self._rules[package]

    @cached_property
    def rules(self) -> dict[str, list[Rule]]:
        """All rules, by the package that each is about."""
        packages = (*self._rule_rows, *sorted(self.extension_names))
        return {package: rules for package in packages if (rules := self.rules_of(package))}

    @cached_property
    def extension_names(self) -> frozenset[str]:
        """The names of the packages that have a file in `extensions/`."""
        return frozenset(path.stem for path in self.paths("extensions/*.toml"))

    def extension(self, package: str) -> Extension | None:
        """Return what the files in `extensions/` say of one package. No other package's file is read."""
        if package not in self.extension_names:
            return None
        if package not in self._extensions:
            self._extensions.setdefault(
                package, Extension(package, list(self._files(f"extensions/{package}.toml")))
            )
        return self._extensions[package]

    def stacks(self, platform: str) -> list[Stack]:
        """Return the stacks of every backend on a platform."""
        if platform not in self._stacks:
            self._stacks[platform] = self._read_stacks(platform, self._stack_paths(platform))
        return self._stacks[platform]

    def stacks_for(self, platform: str, backend: str) -> list[Stack]:
        """Return the stacks of one backend on a platform, without reading other backends' files."""
        if platform in self._stacks:
            stacks = self._stacks[platform]
        elif (platform, backend) in self._backend_stacks:
            stacks = self._backend_stacks[platform, backend]
        else:
            paths = [path for path in self._stack_paths(platform) if self._may_serve(path, backend)]
            stacks = self._backend_stacks[platform, backend] = self._read_stacks(platform, paths)
        return [stack for stack in stacks if backend in stack.backends]

    def _stack_paths(self, platform: str) -> Iterator[Path]:
        return self.paths(f"stacks/{platform}/*.toml", "stacks/*.toml")

    def _may_serve(self, path: Path, backend: str) -> bool:
        """Return whether a file may hold a stack of this backend.

        A shipped file is named after the flavour of its rows. A user's file may hold any rows.
        """
        flavour = flavour_in(path.stem) if path.parent.parent.parent == shipped("matrices") else None
        known = self.catalog.backends.get(backend)
        if flavour is None or known is None:
            return True
        return flavour.family == known.family or (backend, flavour.family) == ("cpu", "mps")

    def _read_stacks(self, platform: str, paths: Iterable[Path]) -> list[Stack]:
        """Return the platform's stacks in these files, each with the recorded runs that still count."""
        by_id: dict[str, Stack] = {}
        for path in paths:
            if path not in self._stack_files:
                self._stack_files[path] = read_stacks(self.read(path))
            by_id |= {stack.id: stack for stack in self._stack_files[path]}
        for run in self.runs(platform):
            if (stack := by_id.get(run.stack)) and stack.digest == run.row:
                runs = (*stack.runs, run)
                best_level = min((run.level for run in runs), key=RUN_LEVELS.index)
                by_id[run.stack] = replace(stack, runs=runs, evidence=best_level)
        return [stack for stack in by_id.values() if stack.platform == platform]

    def runs(self, platform: str) -> list[Run]:
        """Return a platform's recorded runs, including those that no longer count as their row changed."""
        return [run for file in self._files(f"evidence/{platform}.toml") for run in read_runs(file)]

    @cached_property
    def built_packages(self) -> frozenset[str]:
        """The names of the packages whose wheels have been read into `builds/`."""
        return frozenset(path.stem for folder in self.folders for path in folder.glob("builds/*.toml"))

    def governs(self, package: str) -> bool:
        """Return whether the choice of stack decides a package's version or its build."""
        return package in self.built_packages or bool(self.catalog.package(package).column)

    def builds(self, package: str) -> dict[Version, Mapping[str, Build]]:
        """Return PyPI's builds of a package by version, newest first, and then by platform."""
        if package not in self.built_packages:
            return {}
        if package not in self._builds:
            files = self._files(f"builds/{package}.toml")
            self._builds[package] = builds_by_version(build for file in files for build in read_builds(file))
        return self._builds[package]

    def records(self, index: str, package: str, platform: str) -> list[Record]:
        """Return the recorded releases of one package on an index, for one platform."""
        records = self.records_of(index)
        return [record for record in records if record.name == package and record.platform == platform]

    @property
    def recorded_indexes(self) -> list[str]:
        """The names of the indexes that have records, such as `pytorch/cu128`."""
        return sorted({*self._records, *(file.text("index") for file in self._files("wheels/*.toml"))})

    def records_of(self, index: str) -> list[Record]:
        """Return all recorded releases of an index. Those of `pytorch/cu128` are in `wheels/cu128.toml`."""
        if index not in self._records:
            files = self._files(f"wheels/{index.rpartition('/')[2]}.toml")
            records = (record for file in files for record in read_records(file))
            self._records[index] = _last_of_each(record for record in records if record.index == index)
        return self._records[index]

    def with_facts(
        self,
        *,
        builds: Iterable[Build] = (),
        records: Iterable[Record] = (),
        stacks: Iterable[Stack] = (),
    ) -> Matrix:
        """Return a copy with added entries that are in no file. Each replaces any same entry here."""
        new = copy.copy(self)
        new._stacks, new._builds, new._records = dict(self._stacks), dict(self._builds), dict(self._records)
        builds = list(builds)
        for package in {build.package for build in builds}:
            listed = [build for platforms in self.builds(package).values() for build in platforms.values()]
            added = [build for build in builds if build.package == package]
            new._builds[package] = builds_by_version([*listed, *added])
            new.built_packages |= {package}
        for record in records:
            new._records[record.index] = _last_of_each([*new.records_of(record.index), record])
        for stack in stacks:
            by_id = {listed_stack.id: listed_stack for listed_stack in new.stacks(stack.platform)}
            new._stacks[stack.platform] = list({**by_id, stack.id: stack}.values())
        return new

    def without_stacks(self) -> Matrix:
        """Return a copy with no stacks, so that deriving a row again is not influenced by the old row."""
        new = self.with_facts()
        new._stacks = {platform: [] for platform in PLATFORMS}
        return new


def _last_of_each(records: Iterable[Record]) -> list[Record]:
    """Return the records of one index, with a later record of a release replacing an earlier one."""
    return list({(record.name, record.version, record.platform): record for record in records}.values())


def is_whole(folder: Path) -> bool:
    """Return whether a folder is a complete matrix, as opposed to a few files to lay over another."""
    return all(
        (folder / part).exists() for part in ("catalog.toml", "zluda.toml", "gpus", "builds", "stacks")
    )


def load_matrix(overlays: Sequence[Path] = ()) -> Matrix:
    """Return the shipped matrix with these folders laid over it, refusing a folder that is no matrix."""
    for folder in overlays:
        if not any((folder / part).exists() for part in MATRIX_PARTS):
            raise UsageError(
                f"{folder} is not a matrix folder",
                f"Give a folder that holds one of: {', '.join(MATRIX_PARTS)}.",
            )
    return Matrix([shipped("matrices"), *overlays])

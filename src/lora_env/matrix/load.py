"""The matrix: the shipped files, with the user's laid over them. Each part is read on first use."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from lora_env.errors import UsageError
from lora_env.files import shipped
from lora_env.matrix.builds import Build, builds_by_version
from lora_env.matrix.catalog import Catalog
from lora_env.matrix.evidence import EARNED, Run, read_runs
from lora_env.matrix.gpus import GpuTable, load_gpus
from lora_env.matrix.records import Record, read_records
from lora_env.matrix.rules import Rule, package_of, read_rule, rule_rows
from lora_env.matrix.stacks import Stack, read_stack, stack_rows
from lora_env.matrix.zluda import Zluda, read_zluda
from lora_env.tables import Table
from lora_env.target import PLATFORMS
from lora_env.values import replace

_PARTS = (
    *("stacks", "builds", "rules", "gpus", "wheels", "signatures", "evidence", "sources"),
    *("catalog.toml", "zluda.toml"),
)


class Matrix:
    def __init__(self, folders: Sequence[Path]) -> None:
        """An entry in a later folder replaces the same entry in an earlier one."""
        self.folders = tuple(folders)
        self._stacks: dict[str, list[Stack]] = {}
        self._builds: dict[str, dict[Version, Mapping[str, Build]]] = {}
        self._rules: dict[str, list[Rule]] = {}
        self._records: dict[str, list[Record]] = {}

    def _files(self, *patterns: str) -> Iterator[Table]:
        for folder in self.folders:
            for pattern in patterns:
                yield from map(Table.read, sorted(folder.glob(pattern)))

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog(list(self._files("catalog.toml")))

    @cached_property
    def gpus(self) -> GpuTable:
        return load_gpus(self.folders)

    @cached_property
    def zluda(self) -> Zluda:
        return read_zluda(list(self._files("zluda.toml"))[-1])

    @cached_property
    def _rule_rows(self) -> dict[str, list[Table]]:
        by_id: dict[str, Table] = {}
        for file in self._files("rules/*.toml"):
            by_id |= {read_rule(row).id: row for row in rule_rows(file)}
        by_package: dict[str, list[Table]] = {}
        for row in by_id.values():
            by_package.setdefault(package_of(row), []).append(row)
        return by_package

    def rules_of(self, package: str) -> list[Rule]:
        if package not in self._rules:
            self._rules[package] = list(map(read_rule, self._rule_rows.get(package, ())))
        return self._rules[package]

    @cached_property
    def rules(self) -> dict[str, list[Rule]]:
        """By the package that each is about."""
        return {package: self.rules_of(package) for package in self._rule_rows}

    def stacks(self, platform: str) -> list[Stack]:
        if platform not in self._stacks:
            self._stacks[platform] = self._read_stacks(platform)
        return self._stacks[platform]

    def stacks_for(self, platform: str, backend: str) -> list[Stack]:
        return [stack for stack in self.stacks(platform) if backend in stack.backends]

    def _read_stacks(self, platform: str) -> list[Stack]:
        stacks = (
            read_stack(row)
            for file in self._files(f"stacks/{platform}/*.toml", "stacks/*.toml")
            for row in stack_rows(file)
        )
        by_id = {stack.id: stack for stack in stacks}
        for run in self.runs(platform):
            if (stack := by_id.get(run.stack)) and stack.digest == run.row:
                runs = (*stack.runs, run)
                level = min((one.level for one in runs), key=EARNED.index)
                by_id[run.stack] = replace(stack, runs=runs, evidence=level)
        return [stack for stack in by_id.values() if stack.platform == platform]

    def runs(self, platform: str) -> list[Run]:
        """Also those whose row has changed since, which count for nothing."""
        return [run for file in self._files(f"evidence/{platform}.toml") for run in read_runs(file)]

    @cached_property
    def built_packages(self) -> frozenset[str]:
        """The packages whose wheels have been read."""
        return frozenset(path.stem for folder in self.folders for path in folder.glob("builds/*.toml"))

    def governs(self, package: str) -> bool:
        """Whether a stack decides its version or its build."""
        return package in self.built_packages or bool(self.catalog.package(package).column)

    def builds(self, package: str) -> dict[Version, Mapping[str, Build]]:
        """By version, newest first, then by platform."""
        if package not in self.built_packages:
            return {}
        if package not in self._builds:
            self._builds[package] = builds_by_version(self._files(f"builds/{package}.toml"))
        return self._builds[package]

    def records(self, index: str, package: str, platform: str) -> list[Record]:
        return [r for r in self.records_of(index) if r.name == package and r.platform == platform]

    @property
    def recorded_indexes(self) -> list[str]:
        return sorted({*self._records, *(file.text("index") for file in self._files("wheels/*.toml"))})

    def records_of(self, index: str) -> list[Record]:
        """`index` is `pytorch/cu128`, whose records are in `wheels/cu128.toml`."""
        if index not in self._records:
            files = self._files(f"wheels/{index.rpartition('/')[2]}.toml")
            by_key = {(r.index, r.name, r.version, r.platform): r for f in files for r in read_records(f)}
            self._records[index] = [record for record in by_key.values() if record.index == index]
        return self._records[index]

    def with_facts(
        self,
        *,
        builds: Iterable[Build] = (),
        records: Iterable[Record] = (),
        stacks: Iterable[Stack] = (),
    ) -> Matrix:
        """A copy with entries that no file has. Each replaces the same entry here."""
        new = copy.copy(self)
        new._stacks, new._builds, new._records = dict(self._stacks), dict(self._builds), dict(self._records)
        builds = list(builds)
        for package in {build.package for build in builds}:
            found = {version: dict(platforms) for version, platforms in self.builds(package).items()}
            for build in (build for build in builds if build.package == package):
                found.setdefault(build.version, {})[build.platform] = build
            new._builds[package] = {version: found[version] for version in sorted(found, reverse=True)}
            new.built_packages |= {package}
        for record in records:
            by_key = {(r.name, r.version, r.platform): r for r in (*new.records_of(record.index), record)}
            new._records[record.index] = list(by_key.values())
        for stack in stacks:
            new._stacks[stack.platform] = list(
                {s.id: s for s in (*new.stacks(stack.platform), stack)}.values()
            )
        return new

    def without_stacks(self) -> Matrix:
        """For working rows out, so that no old row has a say in its successor."""
        new = self.with_facts()
        new._stacks = {platform: [] for platform in PLATFORMS}
        return new


def is_whole(folder: Path) -> bool:
    """Whether it is a matrix by itself, and not files to lay over one."""
    return all(
        (folder / part).exists() for part in ("catalog.toml", "zluda.toml", "gpus", "builds", "stacks")
    )


def load_matrix(overlays: Sequence[Path] = ()) -> Matrix:
    for folder in overlays:
        if not any((folder / part).exists() for part in _PARTS):
            raise UsageError(
                f"{folder} is not a matrix folder", f"Give a folder that holds one of: {', '.join(_PARTS)}."
            )
    return Matrix([shipped("matrices"), *overlays])

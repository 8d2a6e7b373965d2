"""Putting what was read, and the rows that follow from it, into a matrix folder."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from packaging.version import Version

from lora_env import finding_ids
from lora_env.curate.derive.builds import Published, WheelReader
from lora_env.curate.derive.cells import Row
from lora_env.curate.derive.plan import Plan
from lora_env.curate.derive.stacks import StackMaker
from lora_env.curate.write.editing import Data, RowFile
from lora_env.findings import Finding
from lora_env.matrix.builds import Build
from lora_env.matrix.load import Matrix
from lora_env.matrix.records import Record
from lora_env.matrix.stacks import Stack, read_stack
from lora_env.tables import Table
from lora_env.target import PLATFORMS
from lora_env.values import Struct, field

_BUILDS_HEAD = "# Read from PyPI's wheels by `lora-env matrix add`. Do not edit.\nformat = 1\n"
_STACKS_HEAD = (
    "# `lora-env matrix add` keeps the `generated` rows up to date. See docs/matrix.md.\nformat = 1\n"
)


def lacking(matrix: Matrix, reader: WheelReader, package: str) -> Iterator[Published]:
    """PyPI's releases that the matrix has no build for, or that have gained a Python since."""
    for one in reader.on_pypi(package):
        build = matrix.builds(package).get(one.version, {}).get(one.platform)
        if build is None or set(build.pythons) < set(one.wheels):
            yield one


def _release(entry: Data) -> tuple[str, Version, int]:
    return entry.get("name", ""), Version(entry["version"]), PLATFORMS.index(entry["platform"])


def _id(row: Data) -> str:
    return read_stack(Table(row, "a stack")).id


class Change(Struct, frozen=True):
    verb: str
    """`added`, `updated` or `removed`."""
    stack: Stack
    keys: tuple[str, ...]
    path: Path


class Addition(Struct):
    """Nothing is written before `save`, so a failure on the way leaves the folder as it was."""

    matrix: Matrix
    plan: Plan
    folder: Path
    builds: list[Build] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    _files: dict[Path, RowFile] = field(default_factory=dict)

    def _file(self, path: Path, name: str, head: str, key: Callable[[Data], object]) -> RowFile:
        if path not in self._files:
            self._files[path] = RowFile(path, name, head, key)
        return self._files[path]

    def add_builds(self, builds: Iterable[Build]) -> None:
        new = []
        for build in builds:
            old = self.matrix.builds(build.package).get(build.version, {}).get(build.platform)
            if old is None or old.data != build.data:
                path = self.folder / "builds" / f"{build.package}.toml"
                head = f'{_BUILDS_HEAD}package = "{build.package}"\n'
                self._file(path, "build", head, _release).put(build.data, _release)
                new.append(build)
        self.builds += new
        self.matrix = self.matrix.with_facts(builds=new)

    def add_records(self, entries: Iterable[tuple[Record, Data]]) -> None:
        new = []
        for record, entry in entries:
            if record not in self.matrix.records(record.index, record.name, record.platform):
                path = self.folder / "wheels" / f"{record.index.rpartition('/')[2]}.toml"
                head = f'format = 1\nindex = "{record.index}"\n'
                self._file(path, "release", head, _release).put(entry, _release)
                new.append(record)
        self.records += new
        self.matrix = self.matrix.with_facts(records=new)

    def work_out_stacks(self, *, named: Callable[[Row], bool], everywhere: bool) -> None:
        """A folder gets the `named` rows even if one beneath it has them.

        Its own rows are always brought up to date, and with `everywhere` so are those beneath it.
        """
        maker = StackMaker(self.matrix, self.plan)
        in_force = {stack.id: stack for platform in PLATFORMS for stack in self.matrix.stacks(platform)}
        homes = {_id(row): file for file in self._stack_files() for row in file.rows}
        for row in sorted(maker.rows.values(), key=lambda row: (row.torch, row.id)):
            if not (everywhere or named(row) or row.id in homes):
                continue
            old = in_force.get(row.id)
            if lack := maker.lack_of(row):
                self.findings += [] if old else [lack]
            elif old and not old.is_generated:
                if "generated" in old.data or named(row):
                    self._leave(old, maker.stack(row))
            elif (new := maker.stack(row)).digest != (old and old.digest) or (
                named(row) and row.id not in homes
            ):
                file = homes.get(row.id) or self._stack_file(self._path_for(row))
                file.put(new.data, lambda data: Version(data["torch"]))
                self._note("updated" if row.id in homes else "added", old, new, file.path)
        for name, file in homes.items():
            if name not in maker.rows and (old := in_force.get(name)) and old.is_generated:
                file.remove(lambda data: _id(data) == old.id)
                self.changes.append(Change("removed", old, (), file.path))

    def _leave(self, old: Stack, new: Stack) -> None:
        if keys := differing(old, new):
            message = (
                f"{old.id} was written or edited by hand, so it is left; it differs in {', '.join(keys)}"
            )
            self.findings.append(
                Finding(
                    finding_ids.ROW_KEPT, "warning", (), message, "Delete the row to have it written again."
                )
            )

    def _note(self, verb: str, old: Stack | None, new: Stack, path: Path) -> None:
        self.changes.append(Change(verb, new, differing(old, new) if old else (), path))
        if old and old.runs and old.digest != new.digest:
            message = f"{old.id} has changed, so it is no longer `{old.evidence}`"
            fix = f"Run `lora-env matrix verify --install {old.id}`."
            self.findings.append(Finding(finding_ids.EVIDENCE_DROPPED, "note", (), message, fix))

    def _stack_file(self, path: Path) -> RowFile:
        return self._file(path, "stack", _STACKS_HEAD, _id)

    def _stack_files(self) -> Iterator[RowFile]:
        """In the order in which they are loaded, so that the last with a row is the one in force."""
        for pattern in (*(f"stacks/{platform}/*.toml" for platform in PLATFORMS), "stacks/*.toml"):
            yield from map(self._stack_file, sorted(self.folder.glob(pattern)))

    def _path_for(self, row: Row) -> Path:
        name = row.flavour.name if row.backend == row.flavour.family else row.backend
        return self.folder / "stacks" / row.platform / f"{name}.toml"

    @property
    def changed_files(self) -> list[Path]:
        return sorted(path for path, file in self._files.items() if file.changed)

    def save(self) -> None:
        for file in self._files.values():
            file.save()


def differing(old: Stack, new: Stack) -> tuple[str, ...]:
    keys = dict.fromkeys((*new.data, *old.data))
    return tuple(key for key in keys if key != "generated" and old.data.get(key) != new.data.get(key))

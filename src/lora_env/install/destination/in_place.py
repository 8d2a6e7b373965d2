"""Changing an environment that cannot be renamed: a system, conda or portable Python.

uv installs into a folder beside site-packages. Then each file that goes is moved aside and each new
one moved in, after a journal of the moves is written, so that they can be undone even after a kill.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from lora_env.environment.venvs import Installed, installed_in
from lora_env.errors import UsageError
from lora_env.files import write_atomically
from lora_env.install.destination.staging import remove_tree
from lora_env.values import Struct, field


def _work_folder(site: Path) -> Path:
    return site.with_name(f"{site.name}.lora-env")


def _with_lib64(site: Path) -> list[Path]:
    """Red Hat's Pythons keep compiled packages in a second site-packages."""
    second = site.parent.parent.parent / "lib64" / site.parent.name / site.name
    return [site, second] if second.is_dir() and second.resolve() != site.resolve() else [site]


def _move(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    try:
        source.replace(destination)
    except OSError:
        if source.lstat().st_dev == destination.parent.stat().st_dev:
            raise
        partial = destination.with_name(f"{destination.name}.lora-env-part")
        shutil.copy2(source, partial, follow_symlinks=False)
        partial.replace(destination)
        source.unlink()


def _prune(files: Iterable[Path], site: Path) -> None:
    """A folder that is left behind, even with only byte code in it, would still import."""
    sites = set(_with_lib64(site))
    folders = {above for file in files for above in file.parents if sites.intersection(above.parents)}
    for folder in sorted(folders, reverse=True):
        with contextlib.suppress(OSError):
            if [entry.name for entry in folder.iterdir()] == ["__pycache__"]:
                remove_tree(folder / "__pycache__")
            folder.rmdir()


def _drop_byte_code(file: Path) -> None:
    if file.suffix == ".py":
        for compiled in (file.parent / "__pycache__").glob(f"{file.stem}.*.pyc"):
            compiled.unlink(missing_ok=True)


def restore(site: Path) -> bool:
    """Undo a change that failed or was killed, and say whether there was one. It can itself be run again."""
    work = _work_folder(site)
    journal = work / "journal.json"
    if was_begun := journal.is_file():
        paths = {Path(path): number for path, number in json.loads(journal.read_bytes()).items()}
        new = [path for path, number in paths.items() if number is None]
        for path in new:
            if os.path.lexists(path) and not path.is_dir():
                path.unlink()
        _prune(new, site)
        kept = {path: work / "old" / str(number) for path, number in paths.items() if number is not None}
        kept = {path: old for path, old in kept.items() if os.path.lexists(old)}
        for path in kept:
            _drop_byte_code(path)
        for path, old in kept.items():
            _move(old, path)
        journal.unlink()
    remove_tree(work)
    return was_begun


def _files_under(folder: Path) -> Iterator[Path]:
    for above, _, names in os.walk(folder):
        yield from (Path(above, name) for name in names)


class InPlace(Struct):
    root: Path
    """Nothing outside it is touched, whatever a package's RECORD lists."""
    site: Path
    _journal: dict[str, int | None] = field(default_factory=dict)
    """For each path that changes, the number under which its old file is kept; None if it had none."""

    def new_prefix(self) -> Path:
        return Path(tempfile.mkdtemp(dir=_work_folder(self.site)))

    def _files_of(self, found: Installed) -> set[Path]:
        listed = {Path(os.path.normpath(found.info.parent / file)) for file in found.files()}
        if not listed:
            raise UsageError(
                f"{found.name} {found.version} in {self.site} does not list its files",
                "Remove it with the package manager that installed it, or use a venv.",
            )
        return {file for file in (*listed, *_files_under(found.info)) if self.root in file.parents}

    def _arriving(self, prefix: Path) -> dict[Path, Path]:
        """By destination. A RECORD gives scripts and data from site-packages, so they keep that relation."""
        sites = {info.parent for pattern in ("*/*/*-info", "*/*/*/*-info") for info in prefix.glob(pattern)}
        sites = {site for site in sites if site.name.endswith("-packages")}
        arriving = {}
        for file in _files_under(prefix) if sites else ():
            base = next((site for site in sites if site in file.parents), min(sites))
            if file != prefix / ".lock":
                arriving[Path(os.path.normpath(self.site / os.path.relpath(file, base)))] = file
        return arriving

    def replace(self, names: Iterable[str], prefix: Path) -> None:
        """Take every copy of these packages out, and what uv installed under `prefix` in."""
        names = set(names)
        installed = [found for site in _with_lib64(self.site) for found in installed_in(site)]
        going = {file for found in installed if found.name in names for file in self._files_of(found)}
        staying = {file for found in installed if found.name not in names for file in found.files()}
        going = {f for f in going if os.path.relpath(f, self.site).replace(os.sep, "/") not in staying}
        self._apply(going, self._arriving(prefix))

    def write(self, files: dict[str, bytes]) -> None:
        """By name in site-packages."""
        folder = self.new_prefix()
        for name, data in files.items():
            (folder / name).write_bytes(data)
        self._apply(set(), {self.site / name: folder / name for name in files})

    def _apply(self, going: set[Path], arriving: dict[Path, Path]) -> None:
        work = _work_folder(self.site)
        first = sorted(path for path in {*going, *arriving} if str(path) not in self._journal)
        for path in first:
            is_file = path.is_symlink() or path.is_file()
            self._journal[str(path)] = len(self._journal) if is_file else None
        write_atomically(work / "journal.json", json.dumps(self._journal).encode())
        for path in first:
            if (number := self._journal[str(path)]) is not None:
                _move(path, work / "old" / str(number))
        for path in going:
            _drop_byte_code(path)  # Afterwards, since pip lists it among the files to be moved.
        for path in going.difference(first):
            path.unlink(missing_ok=True)
        _prune(going, self.site)
        for path, source in arriving.items():
            _move(source, path)


@contextlib.contextmanager
def in_place(root: Path, site: Path) -> Iterator[InPlace]:
    """Whatever is raised inside undoes every change."""
    restore(site)
    work = _work_folder(site)
    work.mkdir(parents=True)
    try:
        yield InPlace(root, site)
    except BaseException:
        restore(site)
        raise
    (work / "journal.json").unlink(missing_ok=True)
    remove_tree(work)

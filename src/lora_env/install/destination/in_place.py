"""Change an environment that cannot be renamed, such as a system, conda or portable Python.

uv installs into a folder beside site-packages. Then each old file is moved aside and each new file is moved
in. A journal of the moves is written first, so that they can be undone even after a kill.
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
    """Return the folder that holds the journal, the backups and uv's output during a change."""
    return site.with_name(f"{site.name}.lora-env")


def _site_folders(site: Path) -> list[Path]:
    """Return site-packages and, on Red Hat's Pythons, its twin under lib64 for compiled packages."""
    lib64_site = site.parent.parent.parent / "lib64" / site.parent.name / site.name
    return [site, lib64_site] if lib64_site.is_dir() and lib64_site.resolve() != site.resolve() else [site]


def _move(source: Path, destination: Path) -> None:
    """Move a file so that the destination is never half written, even if it is on another disk."""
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


def _remove_empty_folders(files: Iterable[Path], site: Path) -> None:
    """Remove the folders in site-packages that these deleted files have left empty.

    A folder that is left behind, even with only byte code in it, could still be imported.
    """
    sites = set(_site_folders(site))
    folders = {parent for file in files for parent in file.parents if sites.intersection(parent.parents)}
    for folder in sorted(folders, reverse=True):
        with contextlib.suppress(OSError):
            if [entry.name for entry in folder.iterdir()] == ["__pycache__"]:
                remove_tree(folder / "__pycache__")
            folder.rmdir()


def _remove_byte_code(file: Path) -> None:
    if file.suffix == ".py":
        for compiled in (file.parent / "__pycache__").glob(f"{file.stem}.*.pyc"):
            compiled.unlink(missing_ok=True)


def restore(site: Path) -> bool:
    """Undo a change that failed or was killed, and return whether there was such a change.

    If this function is itself interrupted, the next call finishes the job.
    """
    work = _work_folder(site)
    journal = work / "journal.json"
    if was_interrupted := journal.is_file():
        changed = {Path(path): number for path, number in json.loads(journal.read_bytes()).items()}
        added = [path for path, number in changed.items() if number is None]
        for path in added:
            if os.path.lexists(path) and not path.is_dir():
                path.unlink()
        _remove_empty_folders(added, site)
        backups = {path: work / "old" / str(number) for path, number in changed.items() if number is not None}
        backups = {path: backup for path, backup in backups.items() if os.path.lexists(backup)}
        for path in backups:
            _remove_byte_code(path)
        for path, backup in backups.items():
            _move(backup, path)
        journal.unlink()
    remove_tree(work)
    return was_interrupted


def _files_under(folder: Path) -> Iterator[Path]:
    for parent, _, names in os.walk(folder):
        yield from (Path(parent, name) for name in names)


class InPlaceChange(Struct):
    """An in-place change swaps files in an environment, and keeps a journal and backups for `restore`."""

    root: Path
    """Nothing outside this folder is removed, whatever a package's RECORD lists."""
    site: Path
    _journal: dict[str, int | None] = field(default_factory=dict)
    """This maps each changed path to the number of its backup file, or to None if the path is new."""

    def new_prefix(self) -> Path:
        """Create an empty folder beside site-packages for uv to install into."""
        return Path(tempfile.mkdtemp(dir=_work_folder(self.site)))

    def _files_of(self, package: Installed) -> set[Path]:
        """Return an installed package's files inside `root`, or raise an error if it does not list them."""
        listed = {Path(os.path.normpath(package.info.parent / file)) for file in package.files()}
        if not listed:
            raise UsageError(
                f"{package.name} {package.version} in {self.site} does not list its files",
                "Remove it with the package manager that installed it, or use a venv.",
            )
        return {file for file in (*listed, *_files_under(package.info)) if self.root in file.parents}

    def _new_files(self, prefix: Path) -> dict[Path, Path]:
        """Map each destination in the environment to the file that uv installed under `prefix`.

        A RECORD gives the paths of scripts and data relative to site-packages, so each file keeps its
        position relative to that folder.
        """
        sites = {info.parent for pattern in ("*/*/*-info", "*/*/*/*-info") for info in prefix.glob(pattern)}
        sites = {site for site in sites if site.name.endswith("-packages")}
        new_files = {}
        for file in _files_under(prefix) if sites else ():
            base = next((site for site in sites if site in file.parents), min(sites))
            if file != prefix / ".lock":
                new_files[Path(os.path.normpath(self.site / os.path.relpath(file, base)))] = file
        return new_files

    def replace(self, names: Iterable[str], prefix: Path) -> None:
        """Remove every copy of the named packages, and move in what uv installed under `prefix`.

        A file that another package also lists is not removed.
        """
        names = set(names)
        installed = [package for site in _site_folders(self.site) for package in installed_in(site)]
        old_files = {
            file for package in installed if package.name in names for file in self._files_of(package)
        }
        still_needed = {
            file for package in installed if package.name not in names for file in package.files()
        }
        old_files = {
            f for f in old_files if os.path.relpath(f, self.site).replace(os.sep, "/") not in still_needed
        }
        self._apply(old_files, self._new_files(prefix))

    def write(self, files: dict[str, bytes]) -> None:
        """Write files into site-packages, by name, as part of the change."""
        folder = self.new_prefix()
        for name, data in files.items():
            (folder / name).write_bytes(data)
        self._apply(set(), {self.site / name: folder / name for name in files})

    def _apply(self, old_files: set[Path], new_files: dict[Path, Path]) -> None:
        """Write the journal, back up each file that changes for the first time, and then swap the files."""
        work = _work_folder(self.site)
        newly_changed = sorted(path for path in {*old_files, *new_files} if str(path) not in self._journal)
        for path in newly_changed:
            is_file = path.is_symlink() or path.is_file()
            self._journal[str(path)] = len(self._journal) if is_file else None
        write_atomically(work / "journal.json", json.dumps(self._journal).encode())
        for path in newly_changed:
            if (number := self._journal[str(path)]) is not None:
                _move(path, work / "old" / str(number))
        for path in old_files:
            # This comes after the backups, since pip lists byte code among a package's own files.
            _remove_byte_code(path)
        for path in old_files.difference(newly_changed):
            path.unlink(missing_ok=True)
        _remove_empty_folders(old_files, self.site)
        for path, source in new_files.items():
            _move(source, path)


@contextlib.contextmanager
def in_place(root: Path, site: Path) -> Iterator[InPlaceChange]:
    """Begin a change of the environment. Any exception inside the block undoes the whole change."""
    restore(site)
    work = _work_folder(site)
    work.mkdir(parents=True)
    try:
        yield InPlaceChange(root, site)
    except BaseException:
        restore(site)
        raise
    (work / "journal.json").unlink(missing_ok=True)
    remove_tree(work)

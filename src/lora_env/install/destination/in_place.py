"""Change an environment that cannot be renamed, such as a system, conda or portable Python.

uv installs into a folder beside site-packages. Then each old file is moved aside and each new file is moved
in. A journal of the moves is written first, so that they can be undone even after a kill. A link in
site-packages is moved aside like a file, so nothing behind it is touched.
"""

from __future__ import annotations

import contextlib
import errno
import filecmp
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from lora_env.environment.ownership import Owners
from lora_env.environment.venvs import Installed, installed_in
from lora_env.errors import UsageError
from lora_env.files import write_atomically
from lora_env.findings import Finding
from lora_env.install.destination.kept import Kept
from lora_env.trees import files_under, first_link, is_folder, is_link, mounts_in, remove_tree
from lora_env.values import Struct, field
from lora_env.windows_files import delete_file, patiently, without_length_limit


def _work_folder(site: Path) -> Path:
    """Return the folder that holds the journal, the backups and uv's output during a change."""
    return site.with_name(f"{site.name}.lora-env")


def _site_folders(site: Path) -> list[Path]:
    """Return site-packages and, on Red Hat's Pythons, its twin under lib64 for compiled packages."""
    lib64_site = site.parent.parent.parent / "lib64" / site.parent.name / site.name
    return [site, lib64_site] if lib64_site.is_dir() and lib64_site.resolve() != site.resolve() else [site]


def sites_under(prefix: Path) -> set[Path]:
    """Return the site-packages folders that uv has filled under a prefix."""
    sites = {info.parent for pattern in ("*/*/*-info", "*/*/*/*-info") for info in prefix.glob(pattern)}
    return {site for site in sites if site.name.endswith("-packages")}


def _move(source: Path, destination: Path) -> None:
    """Move a file so that the destination is never half written, even if it is on another disk."""
    source, destination = without_length_limit(source), without_length_limit(destination)
    destination.parent.mkdir(parents=True, exist_ok=True)
    try:
        patiently(source.replace, destination)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        partial = destination.with_name(f"{destination.name}.lora-env-part")
        shutil.copy2(source, partial, follow_symlinks=False)
        partial.replace(destination)
        source.unlink()


def _take_away(file: Path, site: Path) -> None:
    """Delete a file. Windows cannot delete a library that a program has loaded, but can move it aside."""
    try:
        without_length_limit(file).unlink(missing_ok=True)
    except PermissionError:
        _move(file, _work_folder(site) / "held" / os.urandom(8).hex())


def _link_in_site(path: Path, sites: Iterable[Path]) -> Path | None:
    """Return the link in site-packages that is this path or leads to it, or None."""
    return next((first_link(path, site) for site in sites if path.is_relative_to(site)), None)


def _remove_empty_folders(files: Iterable[Path], site: Path) -> None:
    """Remove the folders in site-packages that these deleted files have left empty.

    A folder that is left behind, even with only byte code in it, could still be imported.
    """
    sites = set(_site_folders(site))
    folders = {parent for file in files for parent in file.parents if sites.intersection(parent.parents)}
    for folder in sorted(folders, reverse=True):
        if _link_in_site(folder, sites):
            continue
        with contextlib.suppress(OSError):
            if [entry.name for entry in folder.iterdir()] == ["__pycache__"]:
                remove_tree(folder / "__pycache__")
            folder.rmdir()


def _remove_byte_code(file: Path) -> None:
    if file.suffix == ".py" and is_folder(file.parent / "__pycache__"):
        for compiled in (file.parent / "__pycache__").glob(f"{file.stem}.*.pyc"):
            delete_file(compiled)


def restore(site: Path) -> bool:
    """Undo a change that failed or was killed, and return whether there was such a change.

    If this function is itself interrupted, the next call finishes the job.
    """
    work = _work_folder(site)
    journal = work / "journal.json"
    if was_interrupted := journal.is_file():
        changed = {Path(path): number for path, number in json.loads(journal.read_bytes()).items()}
        # Behind a link that has not been moved aside yet, or is back already, the same names are the user's.
        sites = _site_folders(site)
        added = [
            path for path, number in changed.items() if number is None and not _link_in_site(path, sites)
        ]
        for path in added:
            if os.path.lexists(without_length_limit(path)) and not path.is_dir():
                _take_away(path, site)
        _remove_empty_folders(added, site)
        backups = {path: work / "old" / str(number) for path, number in changed.items() if number is not None}
        backups = {path: backup for path, backup in backups.items() if os.path.lexists(backup)}
        for path in backups:
            _remove_byte_code(path)
        for path, backup in backups.items():
            if is_folder(path):  # A file has been saved in the folder that took a link's place.
                Kept(site.parent).keep(path, Path(site.name, path.name))
            elif os.name == "nt":
                _take_away(path, site)
            _move(backup, path)
        delete_file(journal)
    remove_tree(work)
    return was_interrupted


class InPlaceChange(Struct):
    """An in-place change swaps files in an environment, and keeps a journal and backups for `restore`."""

    root: Path
    """Nothing outside this folder is removed, whatever a package's RECORD lists."""
    site: Path
    first_backup: int = 0
    """The backups are numbered from here, past any that an earlier change could not delete."""
    _journal: dict[str, int | None] = field(default_factory=dict)
    """This maps each changed path to the number of its backup file, or to None if the path is new."""
    _to_keep: dict[Path, bool] = field(default_factory=dict)
    """This maps each changed path whose backup is the user's to whether it is an edit of a package's file."""
    findings: list[Finding] = field(default_factory=list)
    """Once the change is complete, these warnings say what was set aside."""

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
        return {file for file in (*listed, *files_under(package.info)) if self.root in file.parents}

    def _new_files(self, prefix: Path) -> dict[Path, Path]:
        """Map each destination in the environment to the file that uv installed under `prefix`.

        A RECORD gives the paths of scripts and data relative to site-packages, so each file keeps its
        position relative to that folder.
        """
        sites = sites_under(prefix)
        new_files = {}
        for file in files_under(prefix) if sites else ():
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
        new_files, owners = self._new_files(prefix), Owners(installed)
        links = self._links_in_the_way({*old_files, *new_files})
        for link in links:
            # Several packages may lie behind one link, as under `nvidia`. Those that stay need their files.
            for package, file in owners.under(link):
                if package.name not in names and file.is_file() and file not in new_files:
                    new_files[file] = Path(shutil.copy2(file, prefix / f"{len(new_files)}.kept"))
        old_files = {file for file in old_files if links.isdisjoint(file.parents)} | links
        for path in {*old_files, *new_files}:
            if str(path) in self._journal or not links.isdisjoint(path.parents):
                continue
            if owners.is_users_link(path):
                self._to_keep[path] = False
                continue
            is_users = owners.is_edited(path) or (path.is_file() and not owners.of(path))
            if is_users and not (path in new_files and filecmp.cmp(path, new_files[path], shallow=False)):
                self._to_keep[path] = bool(owners.of(path))
        self._apply(old_files, new_files)

    def _links_in_the_way(self, paths: set[Path]) -> set[Path]:
        """Return the links in site-packages through which these paths lead.

        Raise an error for a mount in the way, and for any other link that leads out of the environment.
        Neither can be set aside.
        """
        sites, folders = _site_folders(self.site), {path.parent for path in paths}
        mounts = {mount for mount in mounts_in(self.root) if not any(s.is_relative_to(mount) for s in sites)}
        obstacles = mounts.intersection(paths).union(
            *(mounts.intersection((folder, *folder.parents)) for folder in folders)
        )
        for folder in folders:
            is_elsewhere = folder.is_relative_to(self.root) and not any(map(folder.is_relative_to, sites))
            if is_elsewhere and not folder.resolve().is_relative_to(self.root):
                obstacles.add(first_link(folder, self.root) or folder)
        if obstacles:
            raise UsageError(
                f"packages would be changed behind {min(obstacles)}, which is a mount point or a link",
                "Take it away for the time of the change, or use a venv. Nothing was changed.",
            )
        return {link for folder in folders if (link := _link_in_site(folder, sites))}

    def keep_displaced(self) -> None:
        """Save the backups that are the user's in a folder beside site-packages."""
        kept = Kept(self.site.parent)
        for path, is_edit in sorted(self._to_keep.items()):
            base = self.site.parent if path.is_relative_to(self.site) else self.root
            backup = _work_folder(self.site) / "old" / str(self._journal[str(path)])
            kept.keep(
                backup, path.relative_to(base if path.is_relative_to(base) else path.anchor), is_edit=is_edit
            )
        self.findings += kept.findings()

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
        links = set(filter(is_link, old_files))
        for path in newly_changed:
            is_file = links.isdisjoint(path.parents) and (
                is_link(path) or without_length_limit(path).is_file()
            )
            self._journal[str(path)] = self.first_backup + len(self._journal) if is_file else None
        write_atomically(work / "journal.json", json.dumps(self._journal).encode())
        for path in newly_changed:
            if (number := self._journal[str(path)]) is not None:
                _move(path, work / "old" / str(number))
        for path in old_files:
            # This comes after the backups, since pip lists byte code among a package's own files.
            _remove_byte_code(path)
        for path in old_files.difference(newly_changed):
            _take_away(path, self.site)
        _remove_empty_folders(old_files, self.site)
        for path, source in new_files.items():
            _move(source, path)


@contextlib.contextmanager
def in_place(root: Path, site: Path) -> Iterator[InPlaceChange]:
    """Begin a change of the environment. Any exception inside the block undoes the whole change."""
    restore(site)
    work = _work_folder(site)
    work.mkdir(parents=True, exist_ok=True)
    taken = [int(path.name) for path in work.glob("old/*") if path.name.isdecimal()]
    change = InPlaceChange(root, site, max(taken, default=-1) + 1)
    try:
        yield change
        change.keep_displaced()
    except BaseException:
        restore(site)
        raise
    delete_file(work / "journal.json")
    remove_tree(work)

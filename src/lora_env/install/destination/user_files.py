"""Take what is the user's from a venv to the one that replaces it: their files, links and edits.

uv deletes and writes through whatever it finds in its way, so it works in a stage that holds nothing of the
user's (`clone`). Their files and links are added afterwards (`carry_over`). Once the stage has taken the
venv's place, all that it still lacks is taken from the old venv (`rescue`), and only then is that deleted.
"""

from __future__ import annotations

import filecmp
import os
import re
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from lora_env import finding_ids
from lora_env.environment.ownership import Owners, file_list, path_key
from lora_env.environment.venvs import STATE, WORK_FOLDER, Installed, Venv, installed_in, listed_folders
from lora_env.errors import OutsideError
from lora_env.files import write_atomically
from lora_env.findings import Finding
from lora_env.install.destination.activation import mend_prompt
from lora_env.install.destination.kept import Kept
from lora_env.trees import copy_link, is_folder, is_link, link_or_copy, make_folder_like, mounts_in
from lora_env.windows_files import delete_file, patiently, without_length_limit

_PYTHON = r"(bin|scripts)/(pythonw?|\N{MATHEMATICAL ITALIC SMALL PI}thon)[\d.]*t?(_d)?(\.exe|\.dll)?"
_ACTIVATION = r"(bin|scripts)/((de)?activate(\.(bat|csh|fish|nu|ps1|xsh))?|activate_this\.py|pydoc\.bat)"
_MADE_BY_VENV_TOOLS = re.compile(
    rf"""pyvenv\.cfg | \.gitignore | \.lock | cachedir\.tag | lora-env(-stamp)?\.json | lora-env-zluda/.*
    | {_PYTHON} | {_ACTIVATION} | include(/python[\d.]+)?
    | .*/site-packages/(_virtualenv\.(py|pth) | _lora_env_(hook|protect)\.\w+ | [^/]*\.virtualenv)
    | .*/__pycache__(/[^/]*\.(pyc(\.\d+)?|nb[ic]))?""",
    re.VERBOSE | re.IGNORECASE,
)
_PROJECT_LINKS = re.compile(r".*/site-packages/(easy-install\.pth|[^/]*\.egg-link)")


def immovable_names(venv: Venv) -> set[str]:
    """Return the names at the top of the venv that stay where they are: mounts, and the folders of a disk."""
    mounts = (mount.name for mount in mounts_in(venv.path) if mount.parent == venv.path.resolve())
    return {WORK_FOLDER, "lost+found", *mounts}


class _Succession:
    """This class compares a venv with the venv that follows it."""

    def __init__(self, old: Venv, new: Venv) -> None:
        self.old, self.new = (Venv(without_length_limit(venv.path)) for venv in (old, new))
        self._old_site, self._scripts = self.old.site_packages, self.old.python.parent
        self.owners = Owners(installed_in(self._old_site))

    def entries(self, *, through_layout: bool) -> Iterator[tuple[str, os.DirEntry[str]]]:
        """Yield the old venv's files, links and empty folders, each with its name from the top of the venv.

        With `through_layout`, a link that stands for site-packages or another folder that uv needs is read as
        that folder.
        """
        layout = {
            self._old_site,
            *self._old_site.parents,
            self._scripts,
            *(p.info for p in self.owners.packages),
        }
        skipped = immovable_names(self.old)
        pending = [(entry.name, entry) for entry in os.scandir(self.old.path) if entry.name not in skipped]
        while pending:
            name, entry = pending.pop()
            is_entered = is_folder(entry) or (through_layout and entry.is_dir() and Path(entry) in layout)
            children = [(f"{name}/{child.name}", child) for child in os.scandir(entry)] if is_entered else []
            pending += children
            if not children:
                yield name, entry

    def is_installed(self, name: str, entry: os.DirEntry[str]) -> bool:
        """Return whether a package or a tool that makes venvs put this entry there."""
        if not is_link(entry):
            return path_key(entry.path) in self.owners.files or bool(_MADE_BY_VENV_TOOLS.fullmatch(name))
        is_pythons = name == "lib64" or re.fullmatch(_PYTHON, name, re.IGNORECASE)
        return bool(is_pythons) or not self.owners.is_users_link(Path(entry))

    def same_name(self, name: str) -> str:
        """Return the path in the new venv for a name from `entries`. It is quicker than `counterpart`."""
        return f"{self.new.path}/{name}".replace("/", os.sep)

    @cached_property
    def _new_site(self) -> Path:
        return self.new.site_packages

    def counterpart(self, path: Path) -> Path:
        """Return the place in the new venv for a path of the old one, whose Python may be another."""
        if path.is_relative_to(self._old_site):
            return self._new_site / path.relative_to(self._old_site)
        return self.new.path / path.relative_to(self.old.path)

    def is_reachable(self, path: Path) -> bool:
        """Return whether no file and no link stands in the place of a folder above this new path."""
        parents = (self.new.path / parent for parent in path.relative_to(self.new.path).parents[:-1])
        return all(is_folder(parent) or not os.path.lexists(parent) for parent in parents)

    def stays(self, package: Installed) -> bool:
        """Return whether the new venv has this very install of the package."""
        return _is_copy(file_list(package), self.counterpart(file_list(package)))

    def has_place(self, source: Path) -> bool:
        """Return whether this file or link of the user's can be where it was.

        A link that stood in for a package's files has no place once that package is gone.
        """
        destination = self.counterpart(source)
        if os.path.lexists(destination) or not self.is_reachable(destination):
            return False
        return not is_link(source) or all(map(self.stays, {p for p, _ in self.owners.under(source)}))

    def was_edited(self, name: str, path: Path) -> bool:
        """Return whether a file that a package or a tool installed has been edited since."""
        if name.startswith(f"{self.old.zluda.name}/"):
            records = [self.old.path / STATE]
        elif re.fullmatch(_ACTIVATION, name, re.IGNORECASE):
            records = list(map(file_list, self.owners.packages))
        else:
            return self.owners.is_edited(path)
        times = [record.stat().st_mtime_ns for record in records if record.exists()]
        return bool(times) and path.is_file() and path.stat().st_mtime_ns > min(times)


def _is_copy(source: str | Path, copy: str | Path) -> bool:
    """Return whether `copy` is what `_reproduce` makes of `source` as that is now."""
    try:
        first, second = os.lstat(source), os.lstat(copy)
    except OSError:
        return False
    if first.st_ino and os.path.samestat(first, second):
        return True
    source, copy = Path(source), Path(copy)
    if is_link(source) or is_link(copy):
        return is_link(source) and is_link(copy) and source.readlink() == copy.readlink()
    if source.is_dir():
        return copy.is_dir()
    return (first.st_size, first.st_mtime_ns) == (second.st_size, second.st_mtime_ns)


def _reproduce(source: Path, destination: Path) -> None:
    """Reproduce a file, a link or an empty folder. A file becomes a hard link, which takes no space."""
    make_folder_like(source.parent, destination.parent)
    if is_link(source):
        copy_link(source, destination)
    elif source.is_dir():
        make_folder_like(source, destination)
    else:
        link_or_copy(source, destination)


def clone(venv: Venv, stage: Venv, *, without: Collection[str]) -> None:
    """Fill the stage with the venv's Python and all packages but those named, for uv to add to.

    Leaving a package out does the work of uninstalling it. Windows could not even delete a hard link to one
    of its files while another program has that file open.
    """
    succession, made = _Succession(venv, stage), set()
    outgoing = {key for key, of in succession.owners.files.items() if any(p.name in without for p, _ in of)}
    # A folder that is left with nothing but byte code in it could still be imported.
    byte_code = {str(Path(folder, "__pycache__")) for folder in map(os.path.dirname, outgoing)}
    try:
        for name, entry in succession.entries(through_layout=True):
            key = path_key(entry.path)
            if key in outgoing or key in byte_code or key.rpartition(os.sep)[0] in byte_code:
                continue
            if not succession.is_installed(name, entry):
                continue
            if (folder := name.rpartition("/")[0]) in made and entry.is_file(follow_symlinks=False):
                link_or_copy(entry.path, succession.same_name(name))  # Most files take this quick way.
            else:
                _reproduce(Path(entry), succession.new.path / name)
                made.add(folder)
    except OSError as error:
        fix = "Check its permissions and the free space."
        raise OutsideError(f"cannot copy {venv.path}: {error}", fix, id=finding_ids.DISK) from None
    # In a relocatable venv, the scripts that uv writes do not hold the stage's temporary path.
    config = re.sub(rb"(?m)^relocatable\s*=.*\n?", b"", (venv.path / "pyvenv.cfg").read_bytes())
    write_atomically(stage.path / "pyvenv.cfg", config.rstrip() + b"\nrelocatable = true\n")
    stage.site_packages.mkdir(parents=True, exist_ok=True)
    mend_prompt(stage)


def carry_over(venv: Venv, stage: Venv) -> None:
    """Add the user's files and links to a stage whose packages are installed, wherever they have a place.

    What has no place, or cannot be reproduced, is left to `rescue`.
    """
    if not venv.exists:
        return
    with suppress(OSError):
        stage.path.chmod(stat.S_IMODE(venv.path.stat().st_mode))
    succession = _Succession(venv, stage)
    for name, entry in succession.entries(through_layout=True):
        if succession.is_installed(name, entry):
            continue
        if succession.has_place(source := Path(entry)):
            with suppress(OSError):
                _reproduce(source, succession.counterpart(source))
        elif is_link(source):
            # Several packages may lie behind one link, as under `nvidia`. Those that stay need their files.
            for package, file in succession.owners.under(source):
                if file.is_file() and succession.stays(package) and succession.has_place(file):
                    _reproduce(file, succession.counterpart(file))


def rescue(old: Venv, venv: Venv, *, has_been_used: bool) -> list[Finding]:
    """Give the venv all of the user's that only the old venv has, and return warnings of what was set aside.

    This needs nothing but the two folders, so the next sync can do it for one that was killed. Then the venv
    `has_been_used`, and none of its files may be taken for a mere copy.
    """
    succession = _Succession(old, venv)
    kept = Kept(succession.new.path)
    new_owners = Owners(installed_in(venv.site_packages))
    for name, entry in succession.entries(through_layout=False):
        if _is_copy(entry.path, succession.same_name(name)) or _PROJECT_LINKS.fullmatch(name):
            continue
        source = Path(entry)
        is_edit = succession.is_installed(name, entry)
        if is_edit and (is_link(entry) or not succession.was_edited(name, source)):
            continue
        destination = succession.counterpart(source)
        are_files = all(path.is_file() and not is_link(path) for path in (source, destination))
        if _is_copy(source, destination) or (are_files and filecmp.cmp(source, destination, shallow=False)):
            continue
        is_saved_again = (
            are_files
            and not (has_been_used or is_edit or new_owners.of(destination))
            and succession.is_reachable(destination)
            and source.stat().st_mtime_ns >= destination.stat().st_mtime_ns
        )
        if is_saved_again or (not is_edit and succession.has_place(source)):
            make_folder_like(source.parent, destination.parent)
            patiently(source.replace, destination)
        elif not is_folder(entry):
            kept.keep(source, Path(name), is_edit=is_edit)
    return kept.findings()


def unlink_project(site_packages: Path, package: Installed) -> None:
    """Undo `setup.py develop` by removing the package's .egg-link and its line in easy-install.pth.

    The project's own folder is not touched.
    """
    link, paths = site_packages / package.info.name, site_packages / "easy-install.pth"
    if not link.is_file():
        return

    def folders(line: bytes) -> set[str]:
        return {path_key(site_packages / folder) for folder in listed_folders(line)}

    if paths.is_file():
        project = folders(link.read_bytes())
        lines = paths.read_bytes().splitlines(keepends=True)
        others = [line for line in lines if folders(line).isdisjoint(project)]
        write_atomically(paths, b"".join(others))
    delete_file(link)

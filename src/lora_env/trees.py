"""Walking, copying, moving and deleting folders without passing through a link, a junction or a mount.

What lies behind one of those is somebody's fork or their models, and never ours to change.
"""

from __future__ import annotations

import errno
import os
import re
import shutil
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from lora_env.windows_files import patiently, usual_form, without_length_limit

_JUNCTION_TAG = 0xA0000003


def is_link(path: Path | os.DirEntry[str]) -> bool:
    """Return whether the path is a symbolic link or a Windows junction, which `is_symlink` does not see."""
    if sys.platform == "win32":
        with suppress(OSError):
            status = path.lstat() if isinstance(path, Path) else path.stat(follow_symlinks=False)
            if status.st_reparse_tag == _JUNCTION_TAG:
                return True
    return path.is_symlink()


def is_folder(path: Path | os.DirEntry[str]) -> bool:
    """Return whether the path is a folder itself, and not a link to one."""
    return path.is_dir() and not is_link(path)


def files_under(folder: Path) -> Iterator[Path]:
    """Yield the files in a folder and its subfolders, however long their paths, and pass through no link."""
    for parent, folders, names in os.walk(start := without_length_limit(folder)):
        folders[:] = [name for name in folders if not is_link(Path(parent, name))]
        yield from (folder / Path(parent, name).relative_to(start) for name in names)


def first_link(path: Path, below: Path) -> Path | None:
    """Return the topmost link on the way from `below` down to `path`, which itself counts, or None."""
    for part in path.relative_to(below).parts:
        if is_link(below := below / part):
            return below
    return None


def mounts_in(folder: Path) -> list[Path]:
    """Return the mount points at and under a folder. Windows has none, since its mounts are junctions.

    Linux is asked for its list, because a bind mount from the same disk looks like any other folder.
    """
    folder = folder.resolve()
    try:
        lines = Path("/proc/self/mountinfo").read_bytes().split(b"\n")
    except OSError:
        walk = () if os.name == "nt" else os.walk(folder)
        return [Path(parent) for parent, _, _ in walk if os.path.ismount(parent)]
    names = (
        re.sub(rb"\\([0-7]{3})", lambda m: bytes([int(m[1], 8)]), line.split(b" ")[4])
        for line in lines
        if line
    )
    return sorted({path for name in names if (path := Path(os.fsdecode(name))).is_relative_to(folder)})


def remove_tree(path: Path) -> None:
    """Delete as much of a folder as possible, unless something is mounted in it.

    On Windows, a file in use stays.
    """

    def retry_read_only(retry: Callable[[str], object], name: str, _: object) -> None:
        with suppress(OSError):
            if os.name == "nt" and not is_link(Path(name)):
                Path(name).chmod(stat.S_IWRITE)
                retry(name)
            elif retry in (os.unlink, os.rmdir) and Path(name) != path:
                Path(name).parent.chmod(stat.S_IRWXU)
                retry(name)

    if is_folder(path) and not mounts_in(path):
        shutil.rmtree(without_length_limit(path), onerror=retry_read_only)


def make_folder_like(source: Path, destination: Path) -> None:
    """Make a folder and its missing parents, each as private as the folder in its place above `source`."""
    if not destination.is_dir():
        make_folder_like(source.parent, destination.parent)
        destination.mkdir()
        with suppress(OSError):
            destination.chmod(stat.S_IMODE(source.stat().st_mode) | stat.S_IRWXU)


def link_or_copy(source: str | Path, destination: str | Path) -> None:
    """Make a hard link, or a copy if the file system cannot link the two paths."""
    try:
        os.link(source, destination)
    except FileExistsError:
        raise
    except OSError:
        patiently(shutil.copy2, source, destination)


def copy_link(source: Path, destination: Path, target: Path | None = None) -> None:
    """Make a link of the same kind as `source`, to the same place or to `target`.

    A junction stays a junction, since Windows lets few users make symbolic links.
    """
    if sys.platform == "win32" and not source.is_symlink():
        import _winapi  # Only Windows has this module.

        _winapi.CreateJunction(usual_form(target or source.readlink()), str(destination))
    else:
        destination.symlink_to(target or source.readlink(), source.is_dir())


def free_path(folder: Path, name: Path) -> Path:
    """Return an unused path for `name` in the folder, and make its parents.

    `~` is added to a name that is taken, and to a parent's name if a file or a link has it.
    """
    for part in name.parts[:-1]:
        while os.path.lexists(folder / part) and not is_folder(folder / part):
            part += "~"
        (folder := folder / part).mkdir(exist_ok=True)
    last = name.name
    while os.path.lexists(folder / last):
        last += "~"
    return folder / last


def move_into(folder: Path, source: Path) -> None:
    """Move a file or a tree into a folder, and overwrite nothing. A second call finishes a killed one.

    A container's overlay file system cannot rename a folder of the image, so that is moved file by file.
    """
    destination = folder / source.name
    if not (is_folder(source) and is_folder(destination)):
        destination = free_path(folder, Path(source.name))
        try:
            patiently(source.rename, destination)
            return
        except OSError as error:
            if error.errno != errno.EXDEV or not is_folder(source):
                raise
        destination.mkdir()
    for entry in list(source.iterdir()):
        move_into(destination, entry)
    source.rmdir()

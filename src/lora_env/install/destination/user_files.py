"""Keep the user's own files when a venv is made anew: all that no package or venv tool put there."""

from __future__ import annotations

import filecmp
import os
import re
from collections.abc import Iterator
from pathlib import Path

from lora_env import finding_ids
from lora_env.environment.venvs import Installed, Venv, installed_in
from lora_env.files import write_atomically
from lora_env.findings import Finding
from lora_env.install.destination.staging import link_or_copy

_DISPLACED_FOLDER = "lora-env-kept"
_WINDOWS_JUNCTION_TAG = 0xA0000003
_MADE_BY_VENV_TOOLS = re.compile(
    r"""pyvenv\.cfg | \.gitignore | \.lock | cachedir\.tag | lora-env(-stamp)?\.json | lora-env-zluda
    | (bin|scripts)/( (de)?activate(\.(bat|csh|fish|nu|ps1|xsh))? | activate_this\.py | pydoc\.bat
        | (pythonw?|\N{MATHEMATICAL ITALIC SMALL PI}thon)[\d.]*t?(_d)?(\.exe|\.dll)? )
    | .*/site-packages/(_virtualenv\.(py|pth) | _lora_env_hook\.\w+ | [^/]*\.virtualenv)
    | .*/__pycache__""",
    re.VERBOSE | re.IGNORECASE,
)


def _normalized(path: Path) -> str:
    return os.path.normcase(os.path.normpath(path))


def _user_files(venv: Venv) -> Iterator[Path]:
    """Yield the files, links and empty folders in the venv that belong to the user."""
    packages = list(installed_in(venv.site_packages))
    owned = {_normalized(package.info.parent / file) for package in packages for file in package.files()}
    owned |= {_normalized(package.info) for package in packages}
    folders = [venv.path]
    for folder in folders:
        for entry in sorted(folder.iterdir()):
            name = entry.relative_to(venv.path).as_posix()
            if (
                _normalized(entry) in owned
                or _MADE_BY_VENV_TOOLS.fullmatch(name)
                or (name == "lib64" and entry.is_symlink())
            ):
                continue
            if entry.is_dir() and not _is_link(entry) and any(entry.iterdir()):
                folders.append(entry)
            elif not (entry.is_dir() and re.fullmatch(r"include(/python[\d.]+)?", name, re.IGNORECASE)):
                yield entry


def _is_link(path: Path) -> bool:
    """Return whether the path is a symbolic link or a Windows junction.

    People use junctions to keep a folder of models on another drive.
    """
    return path.is_symlink() or bool(getattr(path.lstat(), "st_reparse_tag", 0) == _WINDOWS_JUNCTION_TAG)


def _copy(source: Path, destination: Path) -> None:
    """Reproduce a file, a link or an empty folder at the destination."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    if _is_link(source):
        destination.symlink_to(source.readlink(), source.is_dir())
    elif source.is_dir():
        destination.mkdir(exist_ok=True)
    else:
        link_or_copy(str(source), str(destination))


def carry_over(venv: Venv, stage: Venv) -> list[Finding]:
    """Copy the user's files into a new venv whose packages are already installed.

    If a package has a different file at the same path, the package's file stays. The user's file then goes
    into a separate folder, and the returned warning says where.
    """
    displaced = []
    for source in _user_files(venv) if venv.exists else ():
        name = source.relative_to(venv.path)
        destination = stage.path / name
        if source.is_relative_to(venv.site_packages):
            destination = stage.site_packages / source.relative_to(venv.site_packages)
        if not (os.path.lexists(destination) or any(parent.is_file() for parent in destination.parents)):
            _copy(source, destination)
        elif not _same_content(source, destination):
            aside = Path(_DISPLACED_FOLDER, name)
            while os.path.lexists(venv.path / aside):
                aside = aside.with_name(f"{aside.name}~")
            _copy(source, stage.path / aside)
            displaced.append(name.as_posix())
    if not displaced:
        return []
    listed = ", ".join(displaced[:5]) + (f" and {len(displaced) - 5} more" if len(displaced) > 5 else "")
    message = f"the new venv has its own files where you had {listed}"
    return [
        Finding(
            finding_ids.FILES_MOVED, "warning", (), message, f"Yours are in {venv.path / _DISPLACED_FOLDER}."
        )
    ]


def _same_content(source: Path, destination: Path) -> bool:
    if source.is_dir():
        return destination.is_dir() and not _is_link(source)
    return source.is_file() and destination.is_file() and filecmp.cmp(source, destination, shallow=False)


def unlink_project(site_packages: Path, package: Installed) -> None:
    """Undo `setup.py develop` by removing the package's .egg-link and its line in easy-install.pth.

    The project's own folder is not touched.
    """
    link, paths = site_packages / package.info.name, site_packages / "easy-install.pth"
    if not link.is_file():
        return
    project = _normalized(site_packages / os.fsdecode(link.read_bytes().partition(b"\n")[0].strip()))
    if paths.is_file():
        lines = paths.read_bytes().splitlines(keepends=True)
        others = [line for line in lines if _normalized(site_packages / os.fsdecode(line.strip())) != project]
        write_atomically(paths, b"".join(others))
    link.unlink()

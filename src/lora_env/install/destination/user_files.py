"""The user's own files in a venv: whatever no package and no venv tool put there."""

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

_ASIDE = "lora-env-kept"
_OF_A_VENV_TOOL = re.compile(
    r"""pyvenv\.cfg | \.gitignore | \.lock | cachedir\.tag | lora-env(-stamp)?\.json | lora-env-zluda
    | (bin|scripts)/( (de)?activate(\.(bat|csh|fish|nu|ps1|xsh))? | activate_this\.py | pydoc\.bat
        | (pythonw?|\N{MATHEMATICAL ITALIC SMALL PI}thon)[\d.]*t?(_d)?(\.exe|\.dll)? )
    | .*/site-packages/(_virtualenv\.(py|pth) | _lora_env_hook\.\w+ | [^/]*\.virtualenv)
    | .*/__pycache__""",
    re.VERBOSE | re.IGNORECASE,
)


def _key(path: Path) -> str:
    return os.path.normcase(os.path.normpath(path))


def _own_files(venv: Venv) -> Iterator[Path]:
    """Files, links and empty folders."""
    packages = list(installed_in(venv.site_packages))
    owned = {_key(found.info.parent / file) for found in packages for file in found.files()}
    owned |= {_key(found.info) for found in packages}
    folders = [venv.path]
    for folder in folders:
        for entry in sorted(folder.iterdir()):
            name = entry.relative_to(venv.path).as_posix()
            if (
                _key(entry) in owned
                or _OF_A_VENV_TOOL.fullmatch(name)
                or (name == "lib64" and entry.is_symlink())
            ):
                continue
            if entry.is_dir() and not _is_link(entry) and any(entry.iterdir()):
                folders.append(entry)
            elif not (entry.is_dir() and re.fullmatch(r"include(/python[\d.]+)?", name, re.IGNORECASE)):
                yield entry


def _is_link(path: Path) -> bool:
    """Also a Windows junction, through which people put a folder of models on another drive."""
    return path.is_symlink() or bool(getattr(path.lstat(), "st_reparse_tag", 0) == 0xA0000003)


def _copy(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    if _is_link(source):
        destination.symlink_to(source.readlink(), source.is_dir())
    elif source.is_dir():
        destination.mkdir(exist_ok=True)
    else:
        link_or_copy(str(source), str(destination))


def carry_over(venv: Venv, stage: Venv) -> list[Finding]:
    """Into a venv made anew, once its packages are in. Where a package has taken a place, it keeps it."""
    displaced = []
    for source in _own_files(venv) if venv.exists else ():
        name = source.relative_to(venv.path)
        destination = stage.path / name
        if source.is_relative_to(venv.site_packages):
            destination = stage.site_packages / source.relative_to(venv.site_packages)
        if not (os.path.lexists(destination) or any(above.is_file() for above in destination.parents)):
            _copy(source, destination)
        elif not _same(source, destination):
            aside = Path(_ASIDE, name)
            while os.path.lexists(venv.path / aside):
                aside = aside.with_name(f"{aside.name}~")
            _copy(source, stage.path / aside)
            displaced.append(name.as_posix())
    if not displaced:
        return []
    listed = ", ".join(displaced[:5]) + (f" and {len(displaced) - 5} more" if len(displaced) > 5 else "")
    message = f"the new venv has files of its own in the place of your {listed}"
    return [Finding(finding_ids.FILES_MOVED, "warning", (), message, f"Yours are in {venv.path / _ASIDE}.")]


def _same(source: Path, destination: Path) -> bool:
    if source.is_dir():
        return destination.is_dir() and not _is_link(source)
    return source.is_file() and destination.is_file() and filecmp.cmp(source, destination, shallow=False)


def unlink_project(site_packages: Path, found: Installed) -> None:
    """Undo `setup.py develop`: the link, and its line among the paths. The project is not touched."""
    link, paths = site_packages / found.info.name, site_packages / "easy-install.pth"
    if not link.is_file():
        return
    project = _key(site_packages / os.fsdecode(link.read_bytes().partition(b"\n")[0].strip()))
    if paths.is_file():
        lines = paths.read_bytes().splitlines(keepends=True)
        others = [line for line in lines if _key(site_packages / os.fsdecode(line.strip())) != project]
        write_atomically(paths, b"".join(others))
    link.unlink()

"""Keep the files of packages that a change removes and no lock can bring back, and put them back later.

Such a package may be from any index or build, or may have been patched, so only its own files are sure to
restore it. They are kept as hard links, which takes no time and no further space.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from pathlib import Path

from lora_env.environment.environments import Environment
from lora_env.environment.ownership import Owners, file_list
from lora_env.environment.venvs import STATE, Installed, State, Venv
from lora_env.findings import Finding
from lora_env.install.destination import in_place, protection, staging, swapping, user_files
from lora_env.own_folder import is_inside
from lora_env.trees import files_under, link_or_copy
from lora_env.windows_files import delete_file, without_length_limit


def _files_of(package: Installed) -> set[Path]:
    return {Path(os.path.normpath(package.info.parent / name)) for name in package.files()}


def is_patched(package: Installed) -> bool:
    """Return whether a file of the package was edited. Only those written after the install are hashed."""
    installed_at = file_list(package).stat().st_mtime_ns
    later = [f for f in _files_of(package) if f.is_file() and f.stat().st_mtime_ns > installed_at]
    return bool(later) and any(map(Owners([package]).is_edited, later))


def save_package(package: Installed, root: Path, folder: Path) -> bool:
    """Link a package's files from the environment at `root` into `folder`.

    Return False, and save nothing, if it lists no files or some of them lie behind a link.
    """
    files = {file for file in _files_of(package) if file.is_relative_to(root)}
    files = {file for file in files if without_length_limit(file).is_file()}
    places = {file.parent for file in files}
    if not files or any(map(Path.is_symlink, files)) or not all(is_inside(place, root) for place in places):
        return False
    for file in files.union(filter(Path.is_file, package.info.rglob("*"))):
        _link(file, folder / file.relative_to(root))
    return True


def _link(source: Path, destination: Path) -> None:
    source, destination = without_length_limit(source), without_length_limit(destination)
    destination.parent.mkdir(parents=True, exist_ok=True)
    delete_file(destination)
    link_or_copy(source, destination)


def _link_saved(folder: Path, root: Path) -> None:
    for file in files_under(folder):
        destination = root / file.relative_to(folder)
        if not file.is_symlink() and is_inside(destination.parent, root):
            _link(file, destination)


def put_back(
    environment: Environment,
    names: Collection[str],
    folder: Path,
    state: State | None,
    announce: Callable[[str], None],
) -> list[Finding]:
    """Replace the named packages with those saved in `folder`, and return warnings of what was set aside.

    A venv gets `state` as its record, or with None has none.
    """
    venv, site = Venv(environment.root), environment.sites[0]
    with staging.only_sync_of(venv, announce):
        if not venv.exists:
            with in_place.in_place(environment.root, site) as change:
                _link_saved(folder, prefix := change.new_prefix())
                change.replace(names, prefix)
            protection.follow_repair(site, None)
            return change.findings
        with staging.staged(venv) as stage:
            user_files.clone(venv, stage, without=names)
            _link_saved(folder, stage.path)
            user_files.carry_over(venv, stage)
            if state:
                stage.save_state(state)
            else:
                delete_file(stage.path / STATE)
            findings = swapping.swap(venv, stage)
        protection.follow_repair(venv.site_packages, venv)
        return findings

"""This module writes the text of a project's first `lora-env.toml`, for `lora-env init`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import tomlkit

from lora_env.distributions.metadata import allows_python
from lora_env.files import read_text
from lora_env.project.gathering import PYPROJECT, NoListError, lists_of_the_folder, other_lists
from lora_env.project.pyproject import Pyproject
from lora_env.project.python_version import project_python
from lora_env.project.requirements import RequirementList
from lora_env.project.settings import Lists
from lora_env.project.start import suggested_start
from lora_env.target import TargetSpec
from lora_env.values import asdict, replace

_PYTHONS = ("3.12", "3.11", "3.10", "3.13", "3.14")
"""These are in the order in which a trainer's pins are most likely to have wheels."""


def _as_settings(value: Lists | TargetSpec) -> dict[str, object]:
    """Return the fields that are set, under the keys that the settings use."""
    named = {"gpu" if key == "gpus" else key: item for key, item in asdict(value).items() if item}
    return {key: list(item) if isinstance(item, tuple) else item for key, item in named.items()}


def _project_python(root: Path, project: Pyproject | None) -> str:
    """Return the Python in `.python-version`, else the best that `requires-python` allows, if any."""
    if pinned := project_python(root):
        return pinned
    if project and project.python:
        return next((python for python in _PYTHONS if allows_python(project.python, python)), "")
    return ""


def first_settings(
    root: Path, spec: TargetSpec, layout: str, targets: Sequence[tuple[TargetSpec, Lists]]
) -> tuple[str, str, list[str]]:
    """Return the settings' text, a description of where its lists came from, and the lists left out.

    `targets` holds the lists that the known layout named `layout` has for each target, if there is such a
    layout.
    """
    project = Pyproject(root / PYPROJECT, RequirementList(root)) if (root / PYPROJECT).is_file() else None
    all_lists = other_lists(root)
    if len({lists for _, lists in targets}) == 1:
        shared, targets = targets[0][1], ()
    elif targets:
        shared = Lists()
    else:
        try:
            shared = lists_of_the_folder(root, Lists(), project)
        except NoListError:
            if len(all_lists) > 1:
                raise
            shared = Lists(requirements=tuple(all_lists))
    python = spec.python or _project_python(root, project)
    data = {**_as_settings(shared), **_as_settings(replace(spec, python=python))}
    if start := suggested_start(root):
        data["start"] = [list(words) for words in start]
    data["protect"] = True
    if targets:
        data["targets"] = [
            {**_as_settings(replace(target, python="")), **_as_settings(lists)} for target, lists in targets
        ]
    used = {file for lists in (shared, *(lists for _, lists in targets)) for file in lists.files}
    included = " ".join(read_text(root / file) for file in used)
    others = [name for name in all_lists if name not in used and name not in included]
    description = ", ".join(shared.requirements) or ("the default preset" if shared.preset else "the project")
    text = "# The settings of lora-env. docs/commands.md in its repository lists the keys.\n"
    return text + tomlkit.dumps(data), f"the {layout} layout" if layout else description, others

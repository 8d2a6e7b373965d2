"""The text of a project's first `lora-env.toml`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

import tomlkit

from lora_env.distributions.metadata import allows_python
from lora_env.files import read_text
from lora_env.project.inputs import PYPROJECT, NoListError, lists_of_the_folder, other_lists
from lora_env.project.pyproject import Pyproject
from lora_env.project.requirements import RequirementList
from lora_env.project.settings import Lists
from lora_env.target import TargetSpec
from lora_env.values import asdict, replace

_PYTHONS = ("3.12", "3.11", "3.10", "3.13", "3.14")
"""In the order in which a trainer's pins are likely to have wheels."""


def _keys(value: Lists | TargetSpec) -> dict[str, object]:
    named = {"gpu" if key == "gpus" else key: item for key, item in asdict(value).items() if item}
    return {key: list(item) if isinstance(item, tuple) else item for key, item in named.items()}


def _python(root: Path, project: Pyproject | None) -> str:
    pinned = read_text(root / ".python-version") if (root / ".python-version").is_file() else ""
    if found := re.search(r"^(?:cpython-)?(3\.\d+)", pinned, re.MULTILINE):
        return found[1]
    if project and project.python:
        return next((python for python in _PYTHONS if allows_python(project.python, python)), "")
    return ""


def first_settings(
    root: Path, spec: TargetSpec, layout: str, targets: Sequence[tuple[TargetSpec, Lists]]
) -> tuple[str, str, list[str]]:
    """Also what it was written from, and the lists that it leaves out."""
    project = Pyproject(root / PYPROJECT, RequirementList(root)) if (root / PYPROJECT).is_file() else None
    every = other_lists(root)
    if len({lists for _, lists in targets}) == 1:
        shared, targets = targets[0][1], ()
    elif targets:
        shared = Lists()
    else:
        try:
            shared = lists_of_the_folder(root, Lists(), project)
        except NoListError:
            if len(every) > 1:
                raise
            shared = Lists(requirements=tuple(every))
    python = spec.python or _python(root, project)
    data = {**_keys(shared), **_keys(replace(spec, python=python))}
    if targets:
        data["targets"] = [{**_keys(replace(one, python="")), **_keys(lists)} for one, lists in targets]
    used = {file for lists in (shared, *(lists for _, lists in targets)) for file in lists.requirements}
    included = " ".join(read_text(root / file) for file in used)
    others = [name for name in every if name not in used and name not in included]
    found = ", ".join(shared.requirements) or ("the default preset" if shared.preset else "the project")
    text = "# The settings of lora-env. docs/commands.md in its repository lists the keys.\n"
    return text + tomlkit.dumps(data), f"the {layout} layout" if layout else found, others

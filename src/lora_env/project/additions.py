"""This module reads the packages that the user has added on top of a project's lists."""

from __future__ import annotations

import copy
from pathlib import Path

from lora_env.files import read_text
from lora_env.own_folder import ADDITIONS
from lora_env.project.inputs import Inputs
from lora_env.project.pip_syntax import logical_lines
from lora_env.project.requirements import RequirementList
from lora_env.values import asdict, replace


def has_additions(root: Path) -> bool:
    """Return whether the user's own list holds anything but comments."""
    return (root / ADDITIONS).is_file() and any(logical_lines(read_text(root / ADDITIONS)))


def with_additions(inputs: Inputs, follows: str) -> Inputs:
    """Return the inputs with the user's own list after the project's. Both lists bind."""
    wanted = RequirementList(**{key: copy.copy(value) for key, value in asdict(inputs.wanted).items()})
    path, listed = wanted.root / ADDITIONS, len(wanted.lines)
    wanted.paths_read.add(path)
    if path.is_file():
        wanted.add_file(path)
    wanted.lines[listed:] = [replace(line, is_addition=True) for line in wanted.lines[listed:]]
    return replace(
        inputs,
        wanted=wanted,
        description=f"{inputs.description} with {ADDITIONS}" if wanted.lines[listed:] else inputs.description,
        allow_source_build=inputs.allow_source_build | wanted.builds_with_torch,
        preset_only=False,
        reading=replace(inputs.reading, additions=True, follows=follows),
    )

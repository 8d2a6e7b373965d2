"""This module finds the commands that show that a trainer starts: the settings' own, or suggested ones."""

from __future__ import annotations

import re
from pathlib import Path

from lora_env.files import decode
from lora_env.project.layouts import known_layouts
from lora_env.project.pyproject import project_scripts
from lora_env.project.settings import Commands, Settings
from lora_env.values import Struct

_TRAINING_SCRIPT = re.compile(r"(?!test_).*(?:train|fine_?tune).*|run|main")
_ANSWERS_HELP = re.compile(r"\.parse_(?:known_)?args\w*\(|@click\.(?:command|group)|\btyper\.(?:run|Typer)\(")


class StartCommands(Struct, frozen=True):
    """The commands that `sync` runs in a project."""

    commands: Commands = ()
    layout: str = ""
    """The name of the known layout that suggests them. It is empty if the settings name them."""


def start_of(root: Path, settings: Settings) -> StartCommands:
    """Return the settings' commands, or else those of the folder's layout whose scripts are there."""
    if settings.start is not None:
        return StartCommands(settings.start)
    for layout in known_layouts():
        if layout.start and all((root / file).is_file() for file in layout.files):
            commands = (
                words
                for words in layout.start
                if all((root / w).is_file() for w in words if w.endswith(".py"))
            )
            return StartCommands(tuple(commands), layout.name)
    return StartCommands()


def suggested_start(root: Path) -> Commands:
    """Return the commands for a project's first settings.

    Outside a known layout, that is `--help` for the likeliest script that evidently answers it. A script
    that does not would begin its real work.
    """
    if known := start_of(root, Settings()).commands:
        return known
    scripts = project_scripts(root)
    is_installed = bool(scripts) and "[build-system]" in _text_of(root / "pyproject.toml")
    for command in sorted(scripts, key=_unlikeliness) if is_installed else ():
        stem = scripts[command].partition(":")[0].strip().replace(".", "/")
        files = (
            folder / f"{stem}{end}" for folder in (root, root / "src") for end in (".py", "/__init__.py")
        )
        if any(map(_answers_help, files)):
            return ((command, "--help"),)
    for stem in sorted((path.stem for path in root.glob("*.py")), key=_unlikeliness):
        if _TRAINING_SCRIPT.fullmatch(stem) and _answers_help(root / f"{stem}.py"):
            return (("python", f"{stem}.py", "--help"),)
    return ()


def _unlikeliness(name: str) -> tuple[bool, int, str]:
    return "train" not in name, len(name), name


def _answers_help(script: Path) -> bool:
    text = _text_of(script)
    return bool(_ANSWERS_HELP.search(text)) and "add_help=False" not in text


def _text_of(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            return decode(stream.read(2 << 20))
    except OSError:
        return ""

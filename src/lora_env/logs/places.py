"""This module fits the commands of a piece of advice to where the user is.

Advice is written with a plain `pip` and `lora-env check`. Typed as it stands, that would change whichever
Python comes first on PATH, which is seldom a trainer's venv and never a portable Python.
"""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

from lora_env.logs.facts import Facts
from lora_env.values import Struct, replace


class Place(Struct, frozen=True, kw_only=True):
    """Where a piece of advice will be followed. An empty text stands for what is not known."""

    environment: str = ""
    python: str = ""
    """The path of the environment's Python."""
    is_venv: bool = False
    """Whether the environment is a venv, which `sync` can build anew, and no conda or whole Python."""
    gpu: str = ""
    is_notebook: bool = False
    lacks_pip: bool = False
    """Whether the environment has no pip, as those that uv makes have not."""

    def fit(self, advice: str, *, needs_other_python: bool = False) -> str:
        """Return the advice with commands for this place, and with what else running them here takes."""
        fitted = advice.replace(" --gpu NAME", f' --gpu "{self.gpu}"' if self.gpu else "")
        if self.environment:
            fitted = fitted.replace("`lora-env check", f'`lora-env check --venv "{self.environment}"')
        if self.is_venv and self.environment:
            fitted = fitted.replace("`lora-env sync", f'`lora-env sync --venv "{self.environment}"')
            fitted = fitted.replace("`lora-env run", f'`lora-env run --venv "{self.environment}"')
        elif self.is_notebook and not (self.python or needs_other_python or "`lora-env run" in fitted):
            fitted = fitted.replace("`lora-env sync", "`lora-env sync --system")
        elif not self.is_venv and "`lora-env sync" in fitted and "`lora-env run" not in fitted:
            fitted += " After a sync, start the program with `lora-env run -- COMMAND`."
        if self.lacks_pip:
            fitted = re.sub(r"(?<=`pip install )--upgrade ([^`]+)", _upgrade_only_these, fitted)
        for verb in ("install", "uninstall", "show"):
            fitted = fitted.replace(f"`pip {verb} ", f"`{self._pip(verb)} ")
        if self.is_notebook:
            fitted = fitted.replace("`lora-env ", "`!lora-env ")
            fitted = fitted.replace(" --fix`", " --fix --yes`")  # A cell cannot answer the question.
        if "`%pip install " in fitted or "`%pip uninstall " in fitted:
            return f"{fitted} Then restart the notebook's session."
        if f'`"{self.python}"' in fitted and "\\" in self.python:
            return f"{fitted} In PowerShell, put & before the command."
        return fitted

    def _pip(self, verb: str) -> str:
        """Return the start of the command that has pip do `verb` in the environment."""
        python = self.python or "python"
        python = f'"{python}"' if any(mark in python for mark in " ()") else python
        if self.lacks_pip:
            command = f"uv pip {verb} --python {python}"
        else:
            # A notebook's cell cannot answer pip's question.
            command = f"{python} -m pip {verb}{' -y' if verb == 'uninstall' else ''}"
        if not self.is_notebook:
            return command
        return f"!{command}" if self.python else command.replace("python -m ", "%")


def _upgrade_only_these(names: re.Match[str]) -> str:
    """Return uv's words for pip's `--upgrade`. uv's own would upgrade every dependency too, such as torch."""
    return "".join(f"-P {name} " for name in names[1].split()) + names[1]


def place_of_a_sync(_: Facts) -> Place:
    """Return the place for what lora-env itself ran. Its paths are scratch folders, gone once it is read."""
    return Place(is_venv=True)


def place_of(facts: Facts) -> Place:
    """Return the place that a log shows."""
    python = f"{facts.venv}/bin/python" if facts.venv else ""
    if facts.venv and facts.os == "windows":
        folder = facts.venv if facts.is_whole_python else f"{facts.venv}/Scripts"
        python = f"{folder}/python.exe".replace("/", "\\")
    return Place(
        environment=facts.venv or facts.site or "",
        python=python,
        is_venv=(facts.venv or "").lower().endswith("venv") and not facts.is_whole_python,
        gpu=facts.gpu.name if facts.gpu else "",
        is_notebook=facts.is_notebook,
    )


def place_on_this_machine(facts: Facts) -> Place:
    """Return the place that a log shows, with what its venv adds if that venv is on this machine.

    If the log shows no environment, its `python` is that of the venv that is activated.
    """
    place = place_of(facts)
    patterns = ("Lib/site-packages/pip", "lib/python*/site-packages/pip")
    folder = facts.venv or ("" if facts.site or facts.is_notebook else os.environ.get("VIRTUAL_ENV"))
    with contextlib.suppress(OSError):
        if folder and (venv := Path(folder)).joinpath("pyvenv.cfg").is_file():
            has_pip = any(any(venv.glob(pattern)) for pattern in patterns)
            return replace(place, is_venv=bool(facts.venv), lacks_pip=not has_pip)
    return place

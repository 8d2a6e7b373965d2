"""Writing the sync stamp. `stamp.py` reads it, and says what it is for."""

from __future__ import annotations

import contextlib
import json
import re
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from lora_env.environment.hook_settings import HOOK_MODULE
from lora_env.environment.venvs import STATE, Venv
from lora_env.errors import UsageError
from lora_env.files import read_text, shipped, write_atomically
from lora_env.install import stamp

_MOST_FILES = 2000
"""With more input files than this, checking a stamp would not be quick, so none is written."""
_LARGEST_HASHED = 1 << 20
"""A larger file, such as a local wheel, is watched by its size and time and not by its content."""


class StampWriter:
    """Remembers the inputs of one sync as they were when it began, and leaves a stamp if they stay so.

    Make it before anything is read, so that it can tell when an input changes while the sync is running.
    """

    def __init__(self, arguments: list[str]) -> None:
        self._arguments = arguments
        self._started = time.time_ns()
        self._contents: dict[str, str] = {}
        self._statuses: dict[str, list[int]] = {}
        self._listings: dict[str, list[str]] = {}
        self._is_watching = False
        try:
            self._hardware: list[object] | None = stamp.machine()
        except OSError:
            self._hardware = None

    def watch(self, paths: Iterable[Path]) -> None:
        """Remember the files and folders that the sync has just read, or has looked for in vain."""
        own_data = shipped("matrices")  # It is a lot to hash, and changes only when lora-env does.
        now = time.time_ns()
        for path in {path.absolute() for path in paths}:
            name, status = str(path), stamp.status(str(path))
            if status == stamp.FOLDER:
                self._listings[name] = stamp.listing(name)
            elif status and self._started <= status[1] <= now:
                return  # The file has changed since the sync began, perhaps after it was read.
            elif not status or status[0] > _LARGEST_HASHED or path.is_relative_to(own_data):
                self._statuses[name] = status
            else:
                self._contents[name] = stamp.content_digest(name)
        self._is_watching = len(self._contents) + len(self._statuses) <= _MOST_FILES

    def watch_code(self, paths: Iterable[Path]) -> None:
        """Remember the trainer's code by size and time, since a trainer can have too much of it to hash."""
        now = time.time_ns()
        for name in (str(path.absolute()) for path in paths):
            self._statuses[name] = status = stamp.status(name)
            if status[1:] and self._started <= status[1] <= now:
                self._is_watching = False

    def write(self, venv: Venv, text: str, json_text: str) -> None:
        """Leave a stamp that holds the next sync's output. Without one, that sync is only slower."""
        if not self._is_watching or self._hardware is None:
            return
        with contextlib.suppress(OSError, UsageError):
            watched = {
                "venv": [str(venv.path)],
                "files": sorted(self._contents),
                "folders": [*sorted(self._listings), str(venv.site_packages)],
                "statuses": [*sorted(self._statuses), *_own_modules(), *_venv_files(venv)],
                "variables": self._variables_named(),
            }
            fingerprint = stamp.fingerprint(self._arguments, watched, self._hardware)
            if self._inputs_are_unchanged(venv):
                data = {"fingerprint": fingerprint, "watched": watched, "text": text, "json": json_text}
                write_atomically(venv.path / stamp.NAME, json.dumps(data).encode())

    def _variables_named(self) -> list[str]:
        """Return each `${VARIABLE}` that an input file or an argument names."""
        large = (name for name, status in self._statuses.items() if status and status[0] > _LARGEST_HASHED)
        names = [*self._contents, *(name for name in large if not name.endswith((".whl", ".gz", ".zip")))]
        texts = [*(read_text(Path(name)) for name in names), *self._arguments]
        return sorted({variable for text in texts for variable in re.findall(r"\$\{(\w+)\}", text)})

    def _inputs_are_unchanged(self, venv: Venv) -> bool:
        """Return whether all is as `watch` saw it, but for the folders that were made for the venv."""
        return (
            all(stamp.content_digest(name) == digest for name, digest in self._contents.items())
            and all(stamp.status(name) == status for name, status in self._statuses.items())
            and all(
                set(stamp.listing(name)) ^ set(listing) <= set(venv.path.parts)
                for name, listing in self._listings.items()
            )
        )


def _own_modules() -> list[str]:
    """Return the files of lora-env's loaded modules, so that an upgrade of lora-env voids the stamp."""
    modules = (module for name, module in sys.modules.items() if name.partition(".")[0] == "lora_env")
    return sorted(module.__file__ for module in modules if module.__file__)


def _venv_files(venv: Venv) -> list[str]:
    """Return the files that change when a venv's Python, packages or start-up hook do."""
    installed = venv.installed().values()
    paths = [
        *(venv.python, venv.path / "pyvenv.cfg", venv.path / STATE, venv.setting("home")),
        *(package.info / "RECORD" for package in installed),
        *(module for package in installed for module in package.top_modules),
        *venv.site_packages.glob(f"{HOOK_MODULE}.*"),
    ]
    return sorted(map(str, paths))

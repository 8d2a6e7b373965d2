"""Noting what a command reads, so that its stamp can tell when any of that changes.

Python's audit events report each file that is opened, so no reader of lists, settings, locks or
matrix files has to know of the stamp.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from lora_env.errors import UsageError
from lora_env.files import read_text, shipped, write_atomically
from lora_env.install import stamp

if TYPE_CHECKING:
    from lora_env.environment.venvs import Venv

_MOST_FILES = 2000
_OURS = str(Path(__file__).parents[1])
_OWN_DATA = tuple(f"{shipped('matrices').with_name(name)}{os.sep}" for name in ("matrices", "parsed"))


class Watch:
    """An audit hook cannot be removed, so make one only in a process that runs one command."""

    def __init__(self, arguments: list[str]) -> None:
        self._arguments = arguments
        self._files: dict[str, str] = {}
        """Each as it was just before it was read."""
        self._statuses: dict[str, list[int]] = {}
        """For the program's own data, which is much to hash and changes only as its modules do."""
        self._folders: dict[str, list[str]] = {}
        self._is_on = False
        try:
            self._hardware: list[object] | None = stamp.machine()
        except OSError:
            self._hardware = None
        self.note_folder(os.getcwd())
        sys.addaudithook(self._notice)

    def _notice(self, event: str, details: tuple[object, ...]) -> None:
        if not self._is_on or event not in ("open", "os.scandir", "os.listdir"):
            return
        importing = sys._getframe(1).f_code.co_filename.startswith("<frozen importlib")
        if importing or not isinstance(details[0], str | os.PathLike):
            return
        path = os.fspath(details[0])
        if event == "open" and isinstance(path, str) and path.startswith(_OWN_DATA):
            self._statuses.setdefault(path, stamp.status(path))
            return
        path = os.path.abspath(path)
        if path.startswith(("/proc/", "/sys/", "/dev/")) or f"{os.sep}site-packages" in path.replace(
            _OURS, ""
        ):
            return
        is_file = event == "open"
        self._is_on = False
        try:
            if is_file and details[1] == "r" and path not in self._files:
                self._files[path] = stamp.content(path) if os.path.isfile(path) else ""
            # A file that appears beside one that was read may be read in its place.
            if not is_file or details[1] == "r":
                self.note_folder(os.path.dirname(path) if is_file else path)
        finally:
            self._is_on = True

    def note_folder(self, path: str) -> None:
        if path not in self._folders:
            self._folders[path] = stamp.names(path)

    def stop(self) -> None:
        self._is_on = False

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        self._is_on = True
        try:
            yield
        finally:
            self._is_on = False

    def inputs(self, but: Path) -> dict[str, list[str]]:
        """What was read outside `but`, and the program that read it."""
        inside = os.path.normcase(os.path.join(but, ""))

        def is_input(path: str) -> bool:
            return not os.path.normcase(path + os.sep).startswith(inside)

        files = sorted(filter(is_input, self._files))
        texts = [*(read_text(Path(file)) for file in files if self._files[file]), *self._arguments]
        modules = (m for name, m in sys.modules.items() if name.partition(".")[0] == "lora_env")
        return {
            "venv": [str(but)],
            "files": files,
            "folders": sorted(filter(is_input, self._folders)),
            "statuses": sorted(
                [*self._statuses, *(module.__file__ for module in modules if module.__file__)]
            ),
            "variables": sorted({name for text in texts for name in re.findall(r"\$\{(\w+)\}", text)}),
        }

    def fingerprint(self, watched: dict[str, list[str]]) -> str | None:
        """None if an input has changed since it was read."""
        if self._hardware is None or len(self._files) > _MOST_FILES:
            return None
        fingerprint = stamp.fingerprint(self._arguments, watched, self._hardware)
        folders = self._folders.keys() & watched["folders"]
        differing = {name for f in folders for name in set(self._folders[f]) ^ set(stamp.names(f))}
        is_as_read = differing <= set(Path(watched["venv"][0]).parts) and all(
            stamp.content(file) == self._files[file] for file in watched["files"]
        )
        is_as_read &= all(stamp.status(path) == status for path, status in self._statuses.items())
        return fingerprint if is_as_read else None

    def leave_stamp(self, venv: Venv, lock: Path, text: str, as_json: str) -> None:
        """None if an input changed while the sync ran, or if it cannot be written."""
        from lora_env.environment.venvs import STATE

        with contextlib.suppress(OSError, UsageError):
            watched, site, installed = self.inputs(venv.path), venv.site_packages, venv.installed().values()
            statuses = [
                *(venv.python, venv.path / "pyvenv.cfg", venv.path / STATE, venv.setting("home")),
                *(found.info / "RECORD" for found in installed),
                *(module for found in installed for module in found.top_modules),
                *site.glob("_lora_env_hook.*"),
            ]
            watched["folders"].append(str(site))
            watched["statuses"] += sorted(map(str, statuses))
            if os.path.abspath(lock) in self._files and (fingerprint := self.fingerprint(watched)):
                data = {"fingerprint": fingerprint, "watched": watched, "text": text, "json": as_json}
                write_atomically(venv.path / stamp.NAME, json.dumps(data).encode())

"""This module keeps the last few changes of a project, each with what `undo` needs to take it back.

An entry is a numbered folder in the user's own folder. It is written before the change is made, so that it
is also the journal from which a killed command is cleaned up.
"""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Annotated

import msgspec

from lora_env.files import write_atomically
from lora_env.own_folder import HISTORY, is_inside, make_own_folder
from lora_env.trees import remove_tree
from lora_env.values import Struct, field
from lora_env.windows_files import delete_file

MOST_ENTRIES = 10
_ENTRY_FILE = "change.json"


class FileChange(Struct, frozen=True):
    """The bytes of a list or a lock before and after a change. None stands for no file."""

    before: bytes | None
    after: bytes | None


class VenvChange(Struct, kw_only=True):
    """What an environment held before a change."""

    path: str
    """The environment's folder, from the folder whose history this is."""
    python: str
    """Its version of Python. This is empty if there was no environment."""
    state: bytes | None
    """Its state file, if a sync had written one."""
    lock: str
    """The text of the lock to go back to. If this is empty, the saved packages are all that is needed."""
    signatures: dict[str, str] = field(default_factory=dict)
    """The signature that each changed package had, which is empty if the package was not installed."""
    saved: list[str] = field(default_factory=list)
    """The packages that the lock cannot bring back, whose files are therefore kept with the entry."""
    unsaved: list[str] = field(default_factory=list)
    """The packages that would have been saved, had they listed their files and not been links."""


class Entry(Struct, kw_only=True):
    """One change, made by one command."""

    command: str
    time: Annotated[float, msgspec.Meta(ge=0, le=1e10)]
    files: dict[str, FileChange] = field(default_factory=dict)
    """The changed files, by their paths from the project's folder."""
    venv: VenvChange | None = None
    is_pending: bool = True
    """The command has not ended yet, or was killed."""
    is_all_or_nothing: bool = False
    """If the command does not get to its end, the files are to be put back."""


class History:
    """The entries of one folder. Whoever changes them must hold that folder's lock."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._folder = root / HISTORY

    def _numbers(self) -> list[int]:
        if not (is_inside(self._folder, self.root) and self._folder.is_dir()):
            return []
        names = (path.name for path in self._folder.iterdir())
        return sorted(int(name) for name in names if name.isdecimal() and name == str(int(name)))

    def entries(self) -> dict[int, Entry]:
        """Return the entries by number, oldest first. One that is damaged is passed over.

        A history can come with a stranger's checkout, so the same goes for one that names a file outside.
        """
        entries = {}
        for number in self._numbers():
            with contextlib.suppress(OSError, ValueError, msgspec.MsgspecError):
                entry = msgspec.json.decode((self._folder_of(number) / _ENTRY_FILE).read_bytes(), type=Entry)
                if all(self.may_hold(self.root / name) for name in entry.files):
                    entries[number] = entry
        return entries

    def may_hold(self, path: Path) -> bool:
        """Return whether a change to this file can be recorded and taken back."""
        return is_inside(path, self.root) and ".git" not in path.parts[len(self.root.parts) :]

    def next_number(self) -> int:
        return max(self._numbers(), default=0) + 1

    def _folder_of(self, number: int) -> Path:
        return self._folder / str(number)

    def saved_packages(self, number: int) -> Path:
        """Return the folder for the files of an entry's saved packages."""
        return self._folder_of(number) / "packages"

    def write(self, number: int, entry: Entry) -> None:
        make_own_folder(self.root)
        write_atomically(self._folder_of(number) / _ENTRY_FILE, msgspec.json.encode(entry))

    def drop(self, number: int) -> None:
        """Delete an entry. Its file goes first, so that half an entry is never taken for a whole one."""
        if is_inside(folder := self._folder_of(number), self.root):
            delete_file(folder / _ENTRY_FILE)
            remove_tree(folder)

    def drop_oldest(self) -> None:
        """Delete the entries beyond the last few."""
        for number in self._numbers()[:-MOST_ENTRIES]:
            self.drop(number)

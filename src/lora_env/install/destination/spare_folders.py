"""Name the folders that a sync needs beside a venv, so that one which cannot be deleted is never in the way.

They are `.venv.lora-env-ROLE`, and then the same with 2, 3 and so on. On Windows, Python could not import
from a stage whose longer name takes a path past the limit. So there the stage has a name as short as the
venv's, and a small file under the long name shows that this folder is ours.
"""

from __future__ import annotations

import hashlib
import itertools
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Literal

from lora_env.environment.venvs import Venv
from lora_env.files import write_atomically
from lora_env.trees import is_folder, remove_tree
from lora_env.windows_files import delete_file

Role = Literal["new", "old", "held"]
"""A folder holds the next venv, the previous one, or the files that lora-env itself was running from."""


def _names(venv: Venv, role: Role) -> dict[int, Path]:
    """Return the names of this role that are taken, by their rising numbers."""
    pattern = re.compile(rf"{re.escape(venv.path.name)}\.lora-env-{role}([2-9]|[1-9][0-9]{{1,5}})?")
    found = (pattern.fullmatch(path.name) for path in venv.path.parent.glob(f"*.lora-env-{role}*"))
    return dict(sorted((int(name[1] or 1), venv.path.with_name(name[0])) for name in found if name))


def _short(venv: Venv, long: Path) -> Path:
    digest = hashlib.sha256(os.fsencode(long.name)).hexdigest()
    return long.with_name("." + digest[: max(len(venv.path.name) - 1, 3)])


def _claim(short: Path) -> bytes:
    return f"lora-env builds the next venv in the folder {short.name}, and then deletes this file.\n".encode()


def _is_claim(path: Path, short: Path) -> bool:
    return path.is_file() and path.stat().st_size == len(_claim(short)) and path.read_bytes() == _claim(short)


def existing(venv: Venv, role: Role) -> list[Path]:
    """Return the folders of this role, with the newest last."""
    names = _names(venv, role).values()
    folders = (_short(venv, name) if _is_claim(name, _short(venv, name)) else name for name in names)
    return list(filter(is_folder, folders))


def reserve(venv: Venv, role: Role) -> Path:
    """Return the path for one more folder of this role. Nothing is at that path yet."""
    for number in itertools.count(max(_names(venv, role), default=0) + 1):
        long = venv.path.with_name(f"{venv.path.name}.lora-env-{role}{number if number > 1 else ''}")
        if role != "new" or os.name != "nt":
            break
        if not os.path.lexists(short := _short(venv, long)):
            write_atomically(long, _claim(short))
            return short
    return long


def delete(venv: Venv, role: Role) -> None:
    """Delete as much of the folders of this role as can be deleted now."""
    for folder in existing(venv, role):
        remove_tree(folder)
    for name in _names(venv, role).values():
        with suppress(OSError):
            if _is_claim(name, short := _short(venv, name)) and not os.path.lexists(short):
                delete_file(name)

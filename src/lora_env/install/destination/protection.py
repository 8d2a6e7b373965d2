"""Keep a later `pip install` or `uv pip install` from replacing the stack, by giving both a constraints file.

pip runs in the environment's own Python, so a .pth file can always reach it. uv reads nothing from a venv,
and is reached by a variable where we start it, and by a `uv.toml` in the project's folder.
"""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path

from lora_env import finding_ids
from lora_env.environment.venvs import Venv, installed_in
from lora_env.files import write_atomically
from lora_env.findings import Finding
from lora_env.matrix.catalog import Catalog
from lora_env.trees import is_folder
from lora_env.windows_files import delete_file

_MODULE = "_lora_env_protect"
_MARK = "# Written by `lora-env sync --protect`"
_MARKED_LINE = re.compile(rb"(?m)^.*%s.*\n?" % re.escape(_MARK.encode()))
_GIT_EXCLUSION = f"{_MARK}\n/uv.toml\n".encode()
_HOW_TO_LIFT = "`lora-env sync --no-protect` lifts that, and `protect = false` in the settings keeps it off."


def constraints_file(site: Path) -> Path:
    """Return the file that pins the stack of the environment with this site-packages."""
    return site / f"{_MODULE}.txt"


def is_protected(site: Path) -> bool:
    return (site / f"{_MODULE}.pth").is_file()


def _write(path: Path, data: bytes) -> bool:
    """Give a file this content, and return whether that changed it."""
    if is_changed := not path.is_file() or path.read_bytes() != data:
        write_atomically(path, data)
    return is_changed


def protect(site: Path, venv: Venv | None, project: Path, catalog: Catalog) -> list[Finding]:
    """Pin the installed stack. If that changes anything, return a note that says how to lift it."""
    entries = {package.name: catalog.package(package.name) for package in installed_in(site)}
    names = [name for name, entry in entries.items() if entry.reader or entry.column or entry.is_gpu_library]
    is_usual_venv = venv and venv.path.parent == project.resolve() and venv.path.name in (".venv", "venv")
    source = (Path(__file__).parent / "in_venv" / "protect.py").read_bytes()
    is_changed = _pin(site, venv, names, may_add_settings=bool(is_usual_venv))
    is_changed |= _write(site / f"{_MODULE}.py", source)
    is_changed |= _write(site / f"{_MODULE}.pth", f"import {_MODULE}; {_MODULE}.start()\n".encode())
    if not (is_changed and names):
        return []
    shown = [name for name in names if not entries[name].is_gpu_library] or names
    message = f"`pip install` will not put another version in the place of {', '.join(shown)}"
    if venv and _has_our_line(venv):
        message += ", nor will `uv pip install` in this folder"
    elif venv:
        message += (
            ". uv is held to that only under `lora-env run`, or once bash or zsh has activated the venv"
        )
    return [Finding(finding_ids.PROTECTED, "note", tuple(shown), message, _HOW_TO_LIFT)]


def follow_repair(site: Path, venv: Venv | None) -> None:
    """Move the pins of a protected environment to the versions that are installed now."""
    if is_protected(site) and constraints_file(site).is_file():
        names = re.findall(r"(?m)^([\w.-]+)===", constraints_file(site).read_text("utf-8", "replace"))
        _pin(site, venv, names, may_add_settings=False)


def lift(site: Path, venv: Venv | None) -> None:
    """Take the protection away. The constraints file is only emptied, since an open shell may name it."""
    for suffix in (".pth", ".py"):
        delete_file(site / f"{_MODULE}{suffix}")
    _pin(site, venv, (), may_add_settings=False)


def _pin(site: Path, venv: Venv | None, names: Iterable[str], *, may_add_settings: bool) -> bool:
    """Write the pins of these packages wherever they stand, and return whether they have changed.

    `===` is used because `==2.5.1` would also accept `2.5.1+cpu`.
    """
    pins = [f"{package.name}==={package.version}" for package in installed_in(site) if package.name in names]
    if venv:
        _set_activation(venv, constraints_file(site) if pins else None)
        if _has_our_line(venv) or (may_add_settings and pins and not _has_uv_settings(venv.path.parent)):
            _set_uv_settings(venv, pins)
    return _write(
        constraints_file(site), "".join(f"{line}\n" for line in (f"{_MARK}. {_HOW_TO_LIFT}", *pins)).encode()
    )


def _set_activation(venv: Venv, constraints: Path | None) -> None:
    """Have the activation script of POSIX shells name the constraints for uv, until `deactivate`."""
    script = venv.python.with_name("activate")
    if script.is_symlink() or not script.is_file():
        return
    status, text = script.stat(), _MARKED_LINE.sub(b"", script.read_bytes())
    before, anchor, after = text.partition(b"    unset VIRTUAL_ENV\n")
    if constraints and anchor and str(constraints).isprintable():
        url = constraints.as_uri()
        unset = f'    [ "${{UV_CONSTRAINT-}}" != {url} ] || unset UV_CONSTRAINT {_MARK}\n'
        export = (
            f'[ ! -f {shlex.quote(str(constraints))} ] || export UV_CONSTRAINT="${{UV_CONSTRAINT:-{url}}}"'
        )
        ending = b"" if after.endswith(b"\n") else b"\n"
        text = before + anchor + unset.encode() + after + ending + f"{export} {_MARK}\n".encode()
    if _write(script, text):
        os.utime(script, ns=(status.st_atime_ns, status.st_mtime_ns))  # A later time means a user's edit.


def _has_uv_settings(project: Path) -> bool:
    """Return whether uv finds settings from this folder, which a `uv.toml` of ours would hide."""
    folders = (project, *project.parents)
    pyprojects = filter(os.path.isfile, (folder / "pyproject.toml" for folder in folders))
    return any(os.path.lexists(folder / "uv.toml") for folder in folders) or any(
        re.search(rb"(?m)^\s*(\[+\s*tool\.uv\b|(tool\.)?uv\s*[.=])", path.read_bytes()) for path in pyprojects
    )


def _line_end(venv: Venv) -> bytes:
    return f"  {_MARK} for {venv.path.name!a}".encode()


def _has_our_line(venv: Venv) -> bool:
    path = venv.path.with_name("uv.toml")
    return path.is_file() and not path.is_symlink() and _line_end(venv) in path.read_bytes()


def _set_uv_settings(venv: Venv, pins: list[str]) -> None:
    """Write or remove our one line in the project's `uv.toml`. Meanwhile git ignores the file."""
    path, exclude = venv.path.with_name("uv.toml"), venv.path.parent / ".git" / "info" / "exclude"
    others = _MARKED_LINE.sub(b"", path.read_bytes()) if path.is_file() else b""
    line = f"constraint-dependencies = {json.dumps(pins)}".encode() + _line_end(venv) + b"\n"
    if is_folder(exclude.parents[1]) and not exclude.is_symlink():
        text = exclude.read_bytes().replace(_GIT_EXCLUSION, b"") if exclude.is_file() else b""
        _write(exclude, _GIT_EXCLUSION + text if pins else text)
    if pins or others.strip():
        _write(path, line + others if pins else others)
    else:
        delete_file(path)

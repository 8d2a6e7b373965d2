"""Find the programs that are running from a venv, and deal with those that would stop it being replaced.

Windows does not rename a folder from which a program runs, or in which one has its working folder.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from lora_env import finding_ids
from lora_env.environment.venvs import Venv
from lora_env.errors import OutsideError
from lora_env.findings import Finding
from lora_env.install.destination import spare_folders
from lora_env.text import first_few
from lora_env.windows_files import patiently, usual_form

if TYPE_CHECKING:
    import psutil


def _processes() -> Iterator[psutil.Process]:
    import psutil  # It is slow to import, and only a command that changes a venv needs it.

    return psutil.process_iter(["ppid", "name", "exe", "cwd", "cmdline"])


def _ourselves() -> list[psutil.Process]:
    """Return this process and those that are waiting for it, such as the launcher `lora-env.exe`."""
    import psutil

    return [psutil.Process(), *psutil.Process().parents()]


def _lies_in(path: str | None, venv: Venv) -> bool:
    return bool(path) and Path(usual_form(os.path.realpath(path or ""))).is_relative_to(venv.path.resolve())


def _runs_python_of(process: psutil.Process, venv: Venv) -> bool:
    """Return whether a process was started as the venv's Python, which outside Windows is only a link."""
    import psutil

    program = Path((process.info["cmdline"] or [""])[0])
    if not program.name.startswith("python") or process.pid == os.getpid():
        return False
    with suppress(OSError, psutil.Error):
        if program.name == str(program):
            return process.environ().get("VIRTUAL_ENV") == str(venv.path)
        return Path(process.info["cwd"] or "", program).parent.resolve() == venv.python.parent
    return False


def _describe(process: psutil.Process) -> str:
    """Return a program's name, its script and its id. Other arguments are left out, as they may be secret."""
    words = (process.info["cmdline"] or [])[1:]
    script = next((Path(word).name for word in words if word.endswith((".py", ".pyw"))), "")
    if words[:1] == ["-m"]:
        script = " ".join(words[:2])
    return " ".join(filter(None, (process.info["name"], script, f"(process {process.pid})")))


def programs_using(venv: Venv) -> list[str]:
    """Describe the other programs that use the venv, without those that one of them has started."""
    if not venv.exists:
        return []
    if os.name == "nt":
        ours = _ourselves()
        users = [
            process
            for process in _processes()
            if _lies_in(process.info["cwd"], venv)
            or (process not in ours and _lies_in(process.info["exe"], venv))
        ]
    else:
        users = [process for process in _processes() if _runs_python_of(process, venv)]
    ids = {process.pid for process in users}
    return [_describe(process) for process in users if process.info["ppid"] not in ids]


def refuse_if_in_use(venv: Venv) -> None:
    """On Windows, raise an error that names the programs to close, if any use the venv."""
    if os.name == "nt" and (programs := programs_using(venv)):
        raise OutsideError(
            f"{venv.path} is in use by {first_few(programs)}, and is left as it was",
            f"Close {'that program' if len(programs) == 1 else 'those programs'}, or end the process in "
            "the Task Manager. Then run the command again.",
            id=finding_ids.VENV_IN_USE,
        )


def restart_warnings(venv: Venv) -> list[Finding]:
    """Outside Windows, return a warning if programs would go on running while the venv is replaced."""
    if os.name == "nt" or not (programs := programs_using(venv)):
        return []
    message = f"the venv is in use by {first_few(programs)}, which may mix old and new code after this change"
    return [Finding(finding_ids.RESTART_NEEDED, "warning", (), message, "Close it and start it again.")]


def stop_programs_of(stage: Venv) -> None:
    """On Windows, end what a build or a `start` command has left running from a stage."""
    if os.name == "nt":
        import psutil

        strays = [process for process in _processes() if _lies_in(process.info["exe"], stage)]
        for process in strays:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(strays, timeout=5)


def release_own_files(venv: Venv) -> None:
    """On Windows, put copies in the place of the venv's files from which lora-env itself is running.

    A running program and a loaded library cannot be deleted, but can be moved. The next sync deletes them.
    """
    if os.name != "nt":
        return
    import psutil

    paths: set[str] = set()
    for process in _ourselves():
        with suppress(psutil.Error, OSError):
            paths.add(process.exe())
            paths.update(region.path for region in process.memory_maps())
    files = {Path(path).resolve() for path in paths if _lies_in(path, venv)}
    if not (files := {file for file in files if file.is_file()}):
        return
    (folder := spare_folders.reserve(venv, "held")).mkdir()
    for number, file in enumerate(sorted(files)):
        copy, original = shutil.copy2(file, folder / f"{number}.copy"), folder / f"{number}-{file.name}"
        patiently(file.rename, original)
        try:
            patiently(Path(copy).rename, file)
        except BaseException:
            original.rename(file)
            raise

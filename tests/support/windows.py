"""What the tests share that run, or also run, as Windows programs."""

import contextlib
import os
import subprocess
import sys

import pytest

from support.installing import lock, ok

on_windows = pytest.mark.skipif(os.name != "nt", reason="needs Windows, or `python scripts/wine.py`")


def next_release_locked(project, index, files=None):
    """Sync `a` 1.0 and `b`, and then lock `a` 2.0."""
    for version in ("1.0", "2.0"):
        index.wheel("a", version, files=files)
    index.wheel("b", "1.0", files=files and {name.replace("a/", "b/", 1): "" for name in files})
    project.write("requirements.txt", "a==1.0\nb\n")
    ok(project.sync("--gpu", "cpu"))
    lock(project, "a==2.0\nb\n")
    return project


def link_folder(link, target):
    """Make a junction on Windows, where a symbolic link needs a privilege, and else a symbolic link."""
    if os.name != "nt":
        link.symlink_to(target)
    elif subprocess.run(
        ["cmd", "/c", "mklink", "/J", link, target], capture_output=True, check=False
    ).returncode:
        pytest.skip("junctions cannot be made here, as under Wine 10")


def leftovers(project):
    """Return the names of the hidden files and folders that a sync should not leave in the project."""
    return sorted({path.name for path in project.root.glob(".*")} - {".venv", ".lora-env"})


@contextlib.contextmanager
def running(python, code, *arguments, folder=None):
    """Run code in another process, which then waits for the block to end."""
    waiting = f"{code}\nprint(flush=True); import sys; sys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([python, "-c", waiting, *arguments], cwd=folder, **pipes) as process:
        assert process.stdout.readline()
        yield process


def holding(path):
    """Keep a file open in another process, as an editor or a virus scanner does."""
    return running(sys.executable, "import sys; file = open(sys.argv[1], 'rb')", path)


def with_start_up_code(project, code):
    """Have every Python that the project's commands start run this code first."""
    folder = project.write("../start-up/sitecustomize.py", code).parent
    project.environment["PYTHONPATH"] = str(folder)

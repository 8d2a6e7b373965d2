"""A disk that really fills up."""

import shutil
import sys

import pytest

from support.installing import call

# Runs a command with a 4 MB disk, which only it can see, at the folder given and with so many bytes left.
ON_SMALL_DISK = """
import os, pathlib, subprocess, sys
folder, left, *command = sys.argv[1:]
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "none", folder], check=True)
pathlib.Path(folder, "filler").write_bytes(bytes((4 << 20) - int(left)))
os.chdir(os.getcwd())
os.execv(command[0], command)
"""


def on_small_disk(project, folder, left, *command, **variables):
    folder.mkdir(exist_ok=True)
    start = ("unshare", "--map-root-user", "--mount", sys.executable, "-c", ON_SMALL_DISK, folder, str(left))
    if not shutil.which("unshare") or call(project, *start, sys.executable, "-V").code:
        pytest.skip("needs a mount namespace")
    return call(project, *start, sys.executable, "-m", "lora_env", *command, **variables)

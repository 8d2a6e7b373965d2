"""Windows does not move or delete what a program holds, and a sync must get by all the same."""

import sys
from pathlib import Path

import pytest

from support.installing import Runtime, lock, ok
from support.windows import holding, leftovers, next_release_locked, on_windows, running, with_start_up_code

pytestmark = on_windows

# The first try to rename or delete each of our files and folders finds it open. Wine renames a folder
# whatever is open in it, so this refuses as Windows does.
SCANNER = """
import sys
seen = set()
def scan(event, details):
    is_ours = event in ("os.rename", "os.remove") and "trainér" in str(details[0])
    if is_ours and (event, details[0]) not in seen:
        seen.add((event, details[0]))
        raise PermissionError(13, "Sharing violation", details[0], 32)
if "lora_env" in sys.orig_argv:
    sys.addaudithook(scan)
"""


def test_a_venv_in_use_is_named_before_any_download(project, index):
    next_release_locked(project, index)
    with running(project.venv.python, "", "kohya_gui.py", "--password=secret") as gui:
        index.requests.clear()
        refused = project.sync()
        assert (refused.code, refused.ids(), index.requests) == (3, {"venv-in-use"}, [])
        assert f"python.exe kohya_gui.py (process {gui.pid})" in refused.out and "secret" not in refused.out
        assert project.run("add", "--json", "a==2.0").ids() == {"venv-in-use"}
        assert (project.installed["a"], leftovers(project)) == ("1.0", [])
    assert ok(project.sync()).json["installed"] == {"a": "2.0"}


def test_a_working_folder_in_the_venv_counts_only_if_the_venv_must_change(project, index):
    next_release_locked(project, index)
    with running(sys.executable, "", folder=project.venv.python.parent):
        assert project.sync().ids() == {"venv-in-use"}
        lock(project, "a==1.0\nb\n")
        assert ok(project.sync()).json["changed"] is False


def test_a_scanner_that_opens_every_file_for_a_moment(project, index):
    with_start_up_code(project, SCANNER)
    next_release_locked(project, index)
    project.write(".venv/notes.txt", "mine")
    ok(project.sync("--protect"))
    ok(project.run("undo"))
    assert (project.installed["a"], leftovers(project)) == ("1.0", [])
    assert (project.venv.path / "notes.txt").read_text() == "mine"


def test_a_file_that_stays_held_blocks_neither_this_sync_nor_the_next(project, index):
    next_release_locked(project, index)
    with holding(project.venv.site_packages / "a" / "__init__.py"):
        first = project.sync()
        if first.code:  # Unlike Wine, Windows does not even rename the folder.
            assert (first.code, project.installed["a"]) == (3, "1.0")
            return
        assert (project.installed["a"], leftovers(project)) == ("2.0", [".venv.lora-env-old"])
        lock(project, "a==2.0\n")
        ok(project.sync())
        assert (project.installed, leftovers(project)) == ({"a": "2.0"}, [".venv.lora-env-old"])
    ok(project.sync())
    assert leftovers(project) == []


@pytest.mark.parametrize("role", ["old", "new"])
def test_a_leftover_that_cannot_be_deleted(project, index, role):
    next_release_locked(project, index)
    with holding(project.write(f".venv.lora-env-{role}/Lib/held.dll", "")):
        ok(project.sync())
        assert (project.installed["a"], leftovers(project)) == ("2.0", [f".venv.lora-env-{role}"])


def test_a_program_that_the_start_leaves_behind_does_not_hold_the_stage(project, index):
    code = "import subprocess, sys; subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(300)'])"
    project.write("train.py", code)
    project.write("lora-env.toml", 'start = [["python", "train.py"]]\n')
    next_release_locked(project, index)
    assert (ok(project.sync()).json["installed"], leftovers(project)) == ({"a": "2.0"}, [])


def test_a_loaded_library_does_not_block_changes_in_place(project, index, tmp_path):
    runtime = Runtime(project)
    data = Path(sys.base_prefix, "python3.dll").read_bytes()
    for version in ("1.0", "2.0", "3.0"):
        index.wheel("a", version, files={"a/native.dll": data + version.encode()})
    lock(runtime, "a==1.0\n")
    ok(runtime.sync("--system"))
    load = "import ctypes, sys; library = ctypes.WinDLL(sys.argv[1])"
    with running(sys.executable, load, runtime.venv.site_packages / "a" / "native.dll"):
        for version in ("2.0", "3.0"):
            lock(runtime, f"a=={version}\n")
            ok(runtime.sync("--system"))
            assert (runtime.venv.site_packages / "a" / "native.dll").read_bytes().endswith(version.encode())

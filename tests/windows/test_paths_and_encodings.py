"""Paths and output with letters that the code page lacks, long paths, and programs as Windows finds them."""

import os
import subprocess
import sys

import pytest

from lora_env.windows_files import LONGEST_PATH, usual_form, without_length_limit
from support.driver import Project
from support.fake_index import project_files
from support.installing import new_venv, ok
from support.windows import leftovers, next_release_locked, on_windows, with_start_up_code

pytestmark = on_windows
NAME = "José Ü 模型 & (1)"

# Wine has no limit on paths, so this one is made here, in lora-env and in the venv's Python alike.
LIMIT = f"""
import os, sys
def limit(event, details):
    if event == "open" or event.startswith("os."):
        for path in (os.fspath(each) for each in details[:2] if isinstance(each, (str, os.PathLike))):
            if len(path) > {LONGEST_PATH} and not path.startswith("\\\\\\\\?\\\\"):
                raise FileNotFoundError(2, "The system cannot find the path specified", path, 3)
sys.addaudithook(limit)
"""


@pytest.fixture
def abroad(project, tmp_path):
    """A project whose folder, venv and caches have accents and Chinese letters."""
    caches = {name: str(tmp_path / NAME / name) for name in ("LORA_ENV_CACHE_DIR", "UV_CACHE_DIR")}
    abroad = Project(tmp_path / NAME / f"trainer {NAME}", {**project.environment, **caches})
    del abroad.environment["PYTHONIOENCODING"]
    return abroad


def redirected(project, *words):
    """Run the command as `lora-env ... > log.txt 2>&1` does, and return its exit code and the file."""
    with (project.root.parent / "log.txt").open("w+b") as log:
        command = [sys.executable, "-m", "lora_env", *words]
        code = subprocess.call(command, cwd=project.root, env=project.environment, stdout=log, stderr=log)
        log.seek(0)
        return code, log.read()


def test_a_trainers_life_with_its_output_in_a_file(abroad, index):
    index.wheel("a", "1.0", files={"a/__init__.py": "print('模型 é 🙂')\n"})
    index.wheel("b", "1.0")
    for name, text in project_files("mine", "1.0").items():
        abroad.write(f"{NAME}/{name}", text)
    abroad.write("requirements.txt", f'a\n-e "./{NAME}"\n')
    abroad.write("训练.py", "import a, mine\n")
    abroad.write("lora-env.toml", f'venv = "venv {NAME}"\nstart = [["python", "训练.py"]]\n')
    for words in (
        ["sync", "--gpu", "cpu", "--protect"],
        ["add", "b"],
        ["undo"],
        ["check", "--files"],
        ["why", "a"],
        ["run", "训练.py"],
    ):
        code, log = redirected(abroad, *words)
        assert (code, b"Traceback" in log, b"warning" in log) == (0, False, False), (words, log)
    assert log.decode().strip() == "模型 é 🙂"
    assert redirected(abroad, "lock", "-r", "没有é.txt")[0] == 2


def test_a_reader_that_has_gone(abroad):
    process = abroad.start("matrix", "list")
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 3)
    process.stderr.close()


def test_an_egg_link_in_the_code_page(abroad, index):
    index.wheel("mine", "2.0")
    site = new_venv(abroad.venv.path).site_packages
    line = "C:\\gone\\é\n".encode("mbcs")
    (site / "mine.egg-link").write_bytes(line + b".")
    (site / "easy-install.pth").write_bytes(line)
    abroad.write("requirements.txt", "mine\n")
    assert redirected(abroad, "sync", "--gpu", "cpu")[0] == 0
    assert (abroad.installed, (site / "easy-install.pth").read_bytes()) == ({"mine": "2.0"}, b"")


def test_paths_at_and_past_the_limit(project, index):
    module = "m" * (LONGEST_PATH - len(str(project.venv.site_packages / "a" / ".py")))
    header = f"a/include/{'folder/' * 30}deep.h"
    with_start_up_code(project, LIMIT)
    project.write("train.py", f"import a.{module}\n")
    project.write("lora-env.toml", 'start = [["python", "train.py"]]\n')
    next_release_locked(project, index, {f"a/{module}.py": "", header: ""})
    assert (ok(project.sync()).json["installed"], leftovers(project)) == ({"a": "2.0"}, [])
    assert without_length_limit(project.venv.site_packages / f"b{header[1:]}").is_file()


@pytest.mark.parametrize("path", ["C:\\a b\\c", "\\\\server\\share\\c"])
def test_both_forms_of_a_path(path, tmp_path):
    unlimited = without_length_limit(tmp_path / path)
    assert (str(unlimited)[:4], usual_form(unlimited)) == ("\\\\?\\", path)


def test_run_passes_on_the_code_of_a_crash(project):
    new_venv(project.venv.path)
    crash = "import ctypes; ctypes.windll.kernel32.ExitProcess(ctypes.c_uint(0xC0000005))"
    result = project.run("run", "python", "-c", crash)
    assert (result.code, result.err) == (0xC0000005, "")


def test_run_finds_programs_as_cmd_does_but_prefers_the_venv(project):
    new_venv(project.venv.path)
    project.write("python.bat", "@exit /b 9\r\n")
    for name in (".venv\\Scripts\\python", ".venv/Scripts/python", "python", "PYTHON.EXE"):
        assert project.run("run", name, "-c", "raise SystemExit(7)").code == 7, name


def test_a_batch_file_gets_its_arguments_as_text(abroad):
    new_venv(abroad.venv.path)
    abroad.write("tools/show.bat", '@python -c "import sys; print(ascii(sys.argv[1:]))" %*\r\n')
    words = ["a&echo>RAN", "two words", "50%", "--x=é"]
    assert ok(abroad.run("run", "tools\\show", *words)).out.strip() == ascii(words)
    assert abroad.run("run", "tools\\show", '"&echo>RAN').code == 2
    assert "RAN" not in os.listdir(abroad.root)  # noqa: PTH208

"""`lora-env-setup.bat`, run through cmd from a folder whose name means something to cmd."""

import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

from support.driver import CHECKOUT, Result
from support.fake_index import metadata_text, wheel_bytes
from support.windows import on_windows

pytestmark = on_windows
FOLDER = "Tom & Jérry (1)!"
WINDOWS = str(Path(os.environ.get("SYSTEMROOT", ""), "System32"))


@pytest.fixture
def start(project):
    """Return a function that starts the script as Explorer does, with only these folders on PATH."""
    script = project.write(f"{FOLDER}/requirements.txt", "a\n").with_name("lora-env-setup.bat")
    shutil.copy(CHECKOUT / "scripts" / "bootstrap" / script.name, script)
    lines = "".join(f"import site; site.addsitedir({folder!a})\n" for folder in site.getsitepackages())
    data = wheel_bytes("lead", "1", metadata_text("lead", "1"), files={"lead.pth": lines})
    source = project.write(f"{FOLDER}/lead-1-py3-none-any.whl", data)

    def start(arguments, *folders, **variables):
        search_path = os.pathsep.join([*map(str, folders), WINDOWS])
        environment = {
            **project.environment,
            "LORA_ENV_SOURCE": str(source),
            "PATH": search_path,
            **variables,
        }
        environment = {name: value for name, value in environment.items() if value and name != "CI"}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        line = f'"{WINDOWS}\\cmd.exe" /d /s /c ""{script}" {arguments}"'
        return subprocess.Popen(line, env=environment, encoding="utf-8", errors="replace", **pipes)

    return start


def ended(process):
    out, err = process.communicate(timeout=600)
    return Result(process.returncode, out, err)


@pytest.fixture
def store(project):
    """A folder with a `python.exe` that is no Python, like the Store's: a launcher with no venv."""
    (folder := project.root.parent / "WindowsApps").mkdir()
    for name in ("python.exe", "python3.exe"):
        shutil.copy(sys.executable, folder / name)
    return folder


@pytest.mark.skipif(bool(shutil.which("py", path=os.environ.get("SYSTEMROOT"))), reason="py finds a Python")
def test_with_no_python_or_only_the_stores_stub(start, store):
    for folders in ([], [store]):
        result = ended(start("--gpu cpu", *folders))
        assert (result.code, "Install it from python.org" in result.err) == (3, True)


def test_it_finds_the_python_behind_the_stub_and_installs_once(project, index, start, store):
    index.wheel("a", "1.0")
    additions = project.write(f"{FOLDER}/.lora-env/requirements.txt", "# Mine.\n")
    first = ended(start('--gpu cpu --venv "my & env" --json', store, sys.base_prefix))
    assert (first.code, first.json["installed"]) == (0, {"a": "1.0"}), first.err
    assert ((project.root / FOLDER / "my & env").is_dir(), additions.read_text()) == (True, "# Mine.\n")
    project.write(f"{FOLDER}/requirements.txt", "a\nb\n")
    stale = ended(start("--locked"))
    assert (stale.code, "stale-lock" in stale.out, "Installing" in stale.err) == (1, True, False)


def test_after_a_double_click_an_error_waits_for_a_key(start):
    with start("", LORA_ENV_SOURCE="") as process:
        assert "lora-env is not on PATH" in process.stderr.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(2)
        assert ended(process).code == 2
    with start("--locked", LORA_ENV_SOURCE="") as process:
        assert process.wait(60) == 2

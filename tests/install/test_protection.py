"""`sync --protect`, against the real pip and uv."""

import os
import shutil
import subprocess

import pytest
from uv import find_uv_bin

from support.driver import PYPI_GPU
from support.installing import Runtime, call, install, need_git, ok, uv


@pytest.fixture
def locked(project, pypi):
    pypi.wheel("torch", "2.7.1+other")
    pypi.wheel("greedy", "1.0", ["torch>=2.10"])
    pypi.wheel("modest", "1.0", ["torch"])
    project.write("requirements.txt", "torch==2.7.1")
    ok(project.lock("--gpu", PYPI_GPU))
    project.environment["PIP_INDEX_URL"] = project.environment["UV_DEFAULT_INDEX"]
    del project.environment["UV_NO_CONFIG"]
    project.environment["XDG_CONFIG_HOME"] = project.environment["APPDATA"] = str(project.root.parent)
    return project


def pip_install(project, *words):
    return call(project, project.venv.python, "-m", "pip", "install", "--no-cache-dir", *words)


def test_the_stack_stays_until_the_protection_is_lifted(locked):
    (note,) = (f for f in ok(locked.sync("--protect")).json["findings"] if f["id"] == "protected")
    assert "torch" in note["packages"] and "--no-protect" in note["fix"]
    ok(locked.sync("--reinstall"))
    assert "constraint" in pip_install(locked, "torch==2.7.1+other").out
    assert uv(locked, "pip", "install", "greedy").code == 1
    ok(uv(locked, "pip", "install", "--upgrade", "modest"))
    assert locked.run("run", "--", find_uv_bin(), "pip", "install", "--no-config", "greedy").code == 1
    assert locked.installed["torch"] == "2.7.1"

    ok(locked.sync("--no-protect"))
    assert not (locked.root / "uv.toml").exists()
    ok(uv(locked, "pip", "install", "greedy"))
    assert (
        locked.python("import os, torch; print(torch.__version__, 'PIP_CONSTRAINT' in os.environ)")
        == "2.16.0 False"
    )


def test_git_does_not_see_the_settings_for_uv(locked):
    need_git()
    subprocess.run(["git", "init", "-q"], cwd=locked.root, check=True)
    ok(locked.sync("--protect"))
    assert (locked.root / "uv.toml").exists()
    assert "uv.toml" not in call(locked, "git", "status", "--short").out
    ok(locked.sync("--no-protect"))
    assert "uv.toml" not in (locked.root / ".git" / "info" / "exclude").read_text()


@pytest.mark.skipif(os.name == "nt" or not shutil.which("bash"), reason="needs bash")
def test_a_project_with_settings_for_uv_keeps_them_and_is_protected_once_activated(locked):
    locked.write("pyproject.toml", "[tool.uv]\nnative-tls = false\n")
    locked.write("lora-env.toml", 'requirements = ["requirements.txt"]\nprotect = true\n')
    assert "protected" in ok(locked.sync()).ids("note")
    script = '. .venv/bin/activate; "$0" pip install greedy; echo $?; deactivate; echo "[$UV_CONSTRAINT]"'
    assert call(locked, "bash", "-c", script, find_uv_bin()).out.split() == ["1", "[]"]
    assert not (locked.root / "uv.toml").exists()


def test_the_pins_follow_a_repair(locked):
    ok(locked.sync("--protect"))
    needed_on_linux = ("triton==3.1.0", "nvidia-cudnn-cu12==9.1.0.70") if PYPI_GPU != "cpu" else ()
    install(locked, "--no-config", "torch==2.5.1", *needed_on_linux, "torchvision==0.21.0")
    ok(locked.run("check", "--gpu", PYPI_GPU, "--fix", "--yes"))
    for path in (locked.root / "uv.toml", locked.venv.site_packages / "_lora_env_protect.txt"):
        assert f"torch==={locked.installed['torch']}" in path.read_text() and "2.7.1" not in path.read_text()


def test_the_running_python_is_protected_on_request(locked):
    runtime = Runtime(locked)
    ok(runtime.sync("--system", "--protect"))
    assert (pip_install(runtime, "greedy").code, runtime.installed["torch"]) == (1, "2.7.1")


def test_init_turns_it_on(locked):
    ok(locked.run("init", "--gpu", PYPI_GPU))
    assert "protect = true" in (locked.root / "lora-env.toml").read_text()

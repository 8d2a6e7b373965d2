"""Venvs that are mount points or hold some, as in a container."""

import json
import sys

import pytest

from support.installing import TOOL, Runtime, lock, ok, snapshot
from support.mounts import with_mounts

SYNC = (sys.executable, "-m", "lora_env", "sync", "--json")


@pytest.fixture
def locked(project, index):
    for version in ("1.0", "2.0"):
        index.wheel("a", version, files=TOOL)
    lock(project, "a==1.0")
    return project


@pytest.fixture
def models(project):
    return project.write("../models/sd.safetensors", "weights").parent


def test_a_mount_at_the_top_of_the_venv_stays_and_a_deeper_one_is_refused(locked, models):
    ok(locked.sync())
    lock(locked, "a==2.0")
    for place, code, version in (
        (locked.venv.site_packages / "a", 2, "1.0"),
        (locked.venv.path / "models", 0, "2.0"),
    ):
        place.mkdir(exist_ok=True)
        result = with_mounts(locked, [("--bind", models, place)], *SYNC)
        assert (result.code, locked.installed) == (code, {"a": version}), result.out + result.err
        assert (models / "sd.safetensors").read_text() == "weights"
    assert list(place.iterdir()) == []


def test_a_mount_in_a_package_of_the_running_python_is_refused(locked, tmp_path):
    runtime = Runtime(locked)
    ok(runtime.sync("--system"))
    fork = runtime.write("../fork/__init__.py", "mine").parent
    lock(runtime, "a==2.0")
    mounts = [("--bind", fork, runtime.venv.site_packages / "a")]
    result = with_mounts(runtime, mounts, runtime.venv.python, *SYNC[1:], "--system")
    assert (result.code, list(snapshot(fork).values()), runtime.installed) == (2, [b"mine"], {"a": "1.0"})


@pytest.mark.parametrize("mounted", ["envs/venv", "envs"])
def test_the_venv_or_its_parent_may_be_a_mount_point(locked, tmp_path, mounted):
    volume = tmp_path / "volume"
    (volume / "lost+found").mkdir(parents=True)
    (locked.root / mounted).mkdir(parents=True)
    mounts = [("--bind", volume, locked.root / mounted)]
    ok(with_mounts(locked, mounts, *SYNC, "--venv", "envs/venv"))
    venv = volume if mounted == "envs/venv" else volume / "venv"
    (venv / "mine.txt").write_text("mine")
    lock(locked, "a==2.0")
    result = ok(with_mounts(locked, mounts, *SYNC, "--venv", "envs/venv"))
    assert (json.loads(result.out)["installed"], (venv / "mine.txt").read_text()) == ({"a": "2.0"}, "mine")
    assert ok(with_mounts(locked, mounts, "envs/venv/bin/atool")).out == "tool ran\n"
    assert [*volume.rglob("*lora-env-[wno]*"), *(locked.root / mounted).iterdir()] == []


def test_a_venv_from_an_images_layer_is_changed(locked, tmp_path):
    """The overlay file system of a container cannot rename a folder that came with the image."""
    for name in ("image", "upper", "work", "merged"):
        (tmp_path / name).mkdir()
    ok(locked.sync("--venv", tmp_path / "image" / "venv"))
    lock(locked, "a==2.0")
    layers = f"lowerdir={tmp_path}/image,upperdir={tmp_path}/upper,workdir={tmp_path}/work,userxattr"
    mounts = [("-t", "overlay", "-o", layers, "none", tmp_path / "merged")]
    result = ok(with_mounts(locked, mounts, *SYNC, "--venv", tmp_path / "merged" / "venv"))
    assert (result.json["installed"], result.ids("warning")) == ({"a": "2.0"}, set())
    python = tmp_path / "merged" / "venv" / "bin" / "python"
    assert ok(with_mounts(locked, mounts, python, "-c", "import a; print(a.__version__)")).out == "2.0\n"

"""What a release wrote still opens, and what it answered is still answered. README.md describes the files."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from lora_env.lockfile.format import dumps, read_lock
from lora_env.machine.host import host_arch, host_python
from lora_env.matrix.load import load_matrix
from lora_env.project.settings import load_settings
from support import interface
from support.installing import install, new_venv, ok
from support.released import HOST, copy_into, files_in, keys_in, serve

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/commands.json"))
PROJECTS = [folder for release in RELEASES for folder in sorted(release.glob("projects/*"))]
IS_LINUX_PC = (sys.platform, host_arch()) == ("linux", "x86_64")


def recorded(folder):
    """Return the commands that wrote a project's files, and those whose answers were recorded."""
    return json.loads((folder.parents[1] / "commands.json").read_bytes())[folder.name]


def for_each(pattern):
    """Run the test with `folder` set to each recorded project that has a file matching `pattern`."""
    folders = [folder for folder in PROJECTS if any(folder.glob(pattern))]
    assert folders, pattern
    return pytest.mark.parametrize("folder", folders, ids=lambda path: f"{path.parents[1].name}-{path.name}")


@pytest.fixture
def old(project, index, folder):
    """A copy of the recorded project, beside the packages that it was locked from."""
    serve(folder.parents[1], project, index)
    copy_into(project, folder)
    return project


def lock_commands(folder):
    """Return the commands that wrote the project's locks. A venv's lock is for the recording machine."""
    commands = [command for command in recorded(folder)["written_by"] if command[0] == "lock"]
    target = ["--os", "linux", "--arch", "x86_64", "--python", "3.11"] if (folder / "venv").is_dir() else []
    return [command + target for command in commands]


@for_each("lockfiles/*")
def test_a_lock_opens_whole(folder):
    for path in folder.glob("lockfiles/*"):
        lock = read_lock(path)
        assert (lock.edited, dumps(lock).encode()) == (False, path.read_bytes())


@for_each("lockfiles/*")
def test_a_lock_is_still_fresh_and_sound(old, index, folder):
    for command in lock_commands(folder):
        ok(old.run(*command, "--check"))
    for path in old.lockfiles:
        ok(old.run("check", path))
    assert index.requests == []


@for_each("lockfiles/*")
def test_the_same_inputs_give_the_same_bytes(old, folder):
    shutil.rmtree(old.root / "lockfiles")
    for command in lock_commands(folder):
        ok(old.run(*command))
    assert files_in(old.root / "lockfiles") == files_in(folder / "lockfiles")


@for_each("pylock.toml")
def test_an_export_has_the_same_lines_but_for_its_comments(old, folder):
    def lines(path):
        return [line for line in path.read_text("utf-8").splitlines() if not line.lstrip().startswith("#")]

    for command in (command for command in recorded(folder)["written_by"] if command[0] == "export"):
        (old.root / command[-1]).unlink()
        ok(old.run(*command))
        assert lines(old.root / command[-1]) == lines(folder / command[-1])


@for_each("lists/base.txt")
def test_every_setting_is_read(folder):
    """The lists and the targets also show in this project's locks."""
    expected = {
        "requirements": ("lists/base.txt",),
        "constraints": ("lists/bounds.txt",),
        "packages": ("painter",),
        "preset": "default",
        "extras": ("gui",),
        "groups": ("dev",),
        "torchvision": False,
        "allow_source_build": ("flash-attn",),
        "no_build": True,
        "exclude_newer": "2025-06-01T23:59:59",
        "loosen": True,
        "index_url": f"{HOST}/simple",
        "pytorch_index_url": f"{HOST}/whl",
        "matrix": ("ours",),
        "venv": "envs/main",
    }
    settings = load_settings(folder)
    assert {key: getattr(settings, key) for key in expected} == expected
    targets = [
        (spec.gpus, spec.backend, spec.os, spec.arch, spec.python, spec.driver, spec.zluda)
        for spec in (settings.target, *settings.targets)
    ]
    assert targets == [
        (("RX 6800",), "zluda", "windows", "x86_64", "3.11", "576.02", "3.9.5"),
        (("a100",), "cuda", "linux", "x86_64", "3.12", "570.86", ""),
        (("RX 7900 XTX",), "zluda", "", "", "", "", "3.9.5"),
    ]


@for_each("ours/evidence/*")
def test_every_part_of_a_matrix_folder_counts(old, folder):
    matrix = load_matrix([folder / "ours"])
    (stack,) = (stack for stack in matrix.stacks("linux-x86_64") if str(stack.torch) == "7.1.0")
    # A recorded run counts only while its row's digest is the same.
    assert (stack.evidence, len(stack.runs)) == ("imported", 1)
    assert stack.torch in matrix.builds("torch")
    assert matrix.gpus.find("Imaginary 77").arch == "sm_90"
    assert old.lock("--gpu", "cpu", "painter", "brush==2.0").ids() == {"our-brush"}
    explained = old.run("explain", "train.log", "--json")
    assert "out-of-paint" in {finding["id"] for finding in explained.json["findings"]}


def restore_venv(project):
    """Put the recorded venv's files into a new venv of this Python, and lock the list for this machine."""
    saved, venv = project.root / "venv", new_venv(project.venv.path)
    shutil.copytree(saved / "site-packages", venv.site_packages, dirs_exist_ok=True)
    install(project, "pip")
    shutil.copy(saved / "lora-env.json", venv.path)
    # The state holds the time of each RECORD, which git does not keep.
    for name, (_, signature) in json.loads((saved / "lora-env.json").read_bytes())["packages"].items():
        (record,) = venv.site_packages.glob(f"{name}-*.dist-info/RECORD")
        os.utime(record, (int(signature.split()[-1]),) * 2)
    stamp = (saved / "lora-env-stamp.json").read_text("utf-8")
    stamp = stamp.replace("<project>", json.dumps(str(project.root.resolve()))[1:-1])
    (venv.path / "lora-env-stamp.json").write_text(stamp, "utf-8")
    if not IS_LINUX_PC or host_python() != "3.11":
        shutil.rmtree(project.root / "lockfiles")
        ok(project.lock(*([] if (project.root / "lora-env.toml").exists() else ["--gpu", "cpu"])))


@pytest.fixture
def restored(old, index, folder):
    if (folder / "ours").is_dir() and not IS_LINUX_PC:
        pytest.skip("the stack is for Linux on x86_64")
    index.wheel("pip", "1.0")
    restore_venv(old)
    index.requests.clear()
    return old


@for_each("venv/site-packages/painter")
def test_a_venv_is_up_to_date_and_its_old_stamp_hides_no_change(restored, index):
    stamp = restored.venv.path / "lora-env-stamp.json"
    old_stamp = stamp.read_bytes()
    for _ in range(2):
        answer = ok(restored.sync()).json
        assert (answer["changed"], answer["installed"], answer["removed"]) == (False, {}, {})
    assert index.requests == []

    stamp.write_bytes(old_stamp)
    shutil.rmtree(restored.venv.site_packages / "brush")
    assert ok(restored.sync()).json["installed"] == {"brush": "2.0"}


@for_each("venv/site-packages/_lora_env_hook.pth")
def test_a_venvs_start_up_hook_works_before_and_after_a_sync(restored, index, folder):
    """A sync may bring the hook's code up to date, but installs nothing and keeps the hook's settings."""
    code = "import os; print(os.environ['HSA_OVERRIDE_GFX_VERSION'])"
    assert restored.python(code) == "10.3.0"
    assert "gpu-unsupported" not in restored.run("check", "--json", "--gpu", "RX 6700 XT").ids()
    answer = ok(restored.sync("--gpu", "RX 6700 XT")).json
    assert (answer["installed"], answer["removed"], index.requests) == ({}, {}, [])
    assert restored.python(code) == "10.3.0"
    places = (restored.venv.site_packages, folder / "venv" / "site-packages")
    now, then = (json.loads((place / "_lora_env_hook.json").read_bytes()) for place in places)
    assert now == then


@pytest.mark.skipif(not IS_LINUX_PC, reason="the answers were recorded on Linux, on x86_64")
@for_each("*")
def test_each_command_still_has_its_exit_code_and_its_json_keys(old, folder):
    if (folder / "venv").is_dir() and host_python() != "3.11":
        shutil.rmtree(old.root / "lockfiles")
    for answer in recorded(folder)["answers"]:
        result = old.run(*answer["command"], "--json")
        lost = set(answer["keys"]) - keys_in(result.json)
        assert (result.code, lost) == (answer["exit_code"], set()), f"{answer['command']}: {result.out}"


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_every_command_flag_and_api_signature_still_exists(release):
    facts = set(interface.facts())
    assert [
        line for line in (release / "interface.txt").read_text("utf-8").splitlines() if line not in facts
    ] == []

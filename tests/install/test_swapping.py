"""A change that is killed at any of its steps leaves a whole environment, and all that is the user's."""

import itertools
import os
import pathlib

import pytest

from lora_env.environment.venvs import Venv
from lora_env.install.destination import in_place, swapping, user_files
from support.installing import snapshot


class Killed(BaseException):
    pass


def kill_at(patch, step):
    """Let this many renames and removals happen, and none after them, not even in an exception handler."""
    count = itertools.count()

    def guarded(function):
        def call(*words, **options):
            if next(count) >= step:
                raise Killed
            return function(*words, **options)

        return call

    for name in ("rename", "replace", "unlink", "rmdir"):
        patch.setattr(pathlib.Path, name, guarded(getattr(pathlib.Path, name)))


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def with_package(folder, version):
    write(folder / "pyvenv.cfg", "version = 3.11\n")
    site = Venv(folder).site_packages
    write(site / "a" / "core.py", version)
    write(site / f"a-{version}.dist-info" / "RECORD", "a/core.py,,\n")
    return site


def with_fork(folder):
    site = with_package(folder / "venv", "1.0")
    (site / "a").rename(folder / "fork")
    (site / "a").symlink_to(folder / "fork")
    return site


@pytest.mark.parametrize("is_mount_point", [False, True])
def test_a_swap(tmp_path, monkeypatch, is_mount_point):
    monkeypatch.setattr(swapping, "_cannot_be_renamed", lambda venv: is_mount_point)
    for step in itertools.count():
        site, venv = with_fork(tmp_path / str(step)), Venv(tmp_path / str(step) / "venv")
        write(venv.path / "private" / "token", "mine")
        (venv.path / "private").chmod(0o700)
        stage = Venv(swapping.stage_path(venv))
        with_package(stage.path, "2.0")
        user_files.carry_over(venv, stage)
        write(venv.path / "late.txt", "late")
        with monkeypatch.context() as patch:
            kill_at(patch, step)
            try:
                finished = swapping.swap(venv, stage)
            except Killed:
                finished = False
        swapping.settle(venv)
        swapping.clean_up(venv, after_a_kill=True)
        assert (site / "a" / "core.py").read_text() == str(venv.installed()["a"].version)
        assert [(venv.path / name).read_text() for name in ("private/token", "late.txt")] == ["mine", "late"]
        assert os.name == "nt" or (venv.path / "private").stat().st_mode & 0o777 == 0o700
        assert {(path / "core.py").read_text() for path in venv.path.rglob("a*") if path.is_symlink()} == {
            "1.0"
        }
        assert [*venv.path.parent.glob("venv.*"), *venv.path.glob("lora-env-work")] == []
        if finished:
            break
    assert step > 2 and str(venv.installed()["a"].version) == "2.0"


def test_a_change_in_place(tmp_path, monkeypatch):
    for step in itertools.count():
        folder = tmp_path / str(step)
        site = with_fork(folder)
        before = snapshot(folder)
        with monkeypatch.context() as patch:
            kill_at(patch, step)
            try:
                with in_place.in_place(folder / "venv", site) as change:
                    prefix = change.new_prefix()
                    with_package(prefix, "2.0")
                    os.remove(prefix / "pyvenv.cfg")  # noqa: PTH107
                    change.replace(["a"], prefix)
                break
            except Killed:
                pass
        in_place.restore(site)
        assert {
            path: data for path, data in snapshot(folder).items() if "lora-env-kept" not in path.parts
        } == before
    assert (step > 2, (site / "a" / "core.py").read_text(), (folder / "fork" / "core.py").read_text()) == (
        True,
        "2.0",
        "1.0",
    )

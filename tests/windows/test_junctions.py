"""A junction is Windows' everyday link, and what lies behind it is the user's."""

import subprocess

import pytest

from support.installing import ok, snapshot
from support.windows import next_release_locked, on_windows

pytestmark = on_windows


def test_a_fork_and_models_behind_junctions_are_left_alone(project, index, tmp_path):
    def join(link, target):
        return subprocess.run(["cmd", "/c", "mklink", "/J", link, target], capture_output=True, check=False)

    models = project.write("../outside/models/lora.bin", "weights").parent
    if join(tmp_path / "trial", models).returncode:
        pytest.skip("junctions cannot be made here, as under Wine 10")
    next_release_locked(project, index)
    fork = (project.venv.site_packages / "a").rename(models.with_name("fork"))
    join(project.venv.site_packages / "a", fork)
    join(project.venv.path / "models", models)
    before = snapshot(models.parent)
    assert ok(project.sync()).ids("warning") == {"files-moved"}
    assert (snapshot(models.parent), (project.venv.path / "models").resolve()) == (before, models.resolve())

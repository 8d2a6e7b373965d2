"""A junction is Windows' everyday link, and what lies behind it is the user's."""

from support.installing import ok, snapshot
from support.windows import link_folder, next_release_locked, on_windows

pytestmark = on_windows


def test_a_fork_and_models_behind_junctions_are_left_alone(project, index, tmp_path):
    models = project.write("../outside/models/lora.bin", "weights").parent
    link_folder(tmp_path / "trial", models)  # If the test has to be skipped, that is known at once.
    next_release_locked(project, index)
    fork = (project.venv.site_packages / "a").rename(models.with_name("fork"))
    link_folder(project.venv.site_packages / "a", fork)
    link_folder(project.venv.path / "models", models)
    before = snapshot(models.parent)
    assert ok(project.sync()).ids("warning") == {"files-moved"}
    assert (snapshot(models.parent), (project.venv.path / "models").resolve()) == (before, models.resolve())

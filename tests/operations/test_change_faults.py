"""`add`, `remove` and `undo` when they are killed, or run at the same time."""

import os

import pytest

from support.installing import new_venv, ok, snapshot, uv
from support.killing import kill_points
from support.second_day import files_of, locked_trainer, run

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name == "nt", reason="needs POSIX's signals")]
BASE = {"core": "1.0", "lib": "1.0"}
WITH_INK = {**BASE, "ink": "1.0"}


@pytest.fixture
def trainer(project, index):
    run(locked_trainer(project, index), "sync")
    return project


def state_of(project):
    """The lists, the locks and the packages, once a sync has had its say."""
    run(project, "sync", "--locked")
    assert not list(project.root.glob(".venv.*"))
    files = {
        path: data for path, data in files_of(project).items() if data and path.suffix in (".txt", ".toml")
    }
    return files, project.installed


@pytest.mark.parametrize(
    "words", [["add", "ink"], ["add", "--project", "ink"], ["remove", "ink"]], ids=" ".join
)
def test_a_killed_change_is_whole_or_not_at_all(trainer, words):
    if words[0] == "remove":
        run(trainer, "add", "ink")
    before = state_of(trainer)
    run(trainer, *words)
    after = state_of(trainer)
    run(trainer, "undo")
    seen = set()
    for point in kill_points(trainer, *words):
        state = state_of(trainer)
        assert state in (before, after), point
        seen.add(state == after)
        if state == after:
            run(trainer, "undo")
    assert seen == {False, True}


def test_a_killed_undo_is_finished_by_the_next(trainer):
    before = state_of(trainer)
    run(trainer, "add", "ink")
    for point in kill_points(trainer, "undo"):
        ok(trainer.run("run", "--", "python", "-c", "import core, lib"))
        trainer.run("undo")
        assert state_of(trainer) == before, point
        run(trainer, "add", "ink")


def test_a_killed_undo_of_a_repair_is_finished_by_the_next(project, index):
    index.wheel("transformers", "4.54.1", ["huggingface-hub<1"])
    for version in ("0.36.0", "1.2.0"):
        index.wheel("huggingface-hub", version)
    venv = new_venv(project.root / "env")
    ok(uv(project, "pip", "install", "--python", venv.python, "--no-deps", "transformers", "huggingface-hub"))
    before, repair = (
        snapshot(venv.site_packages),
        ("check", "--venv", "env", "--gpu", "cpu", "--fix", "--yes"),
    )
    run(project, *repair)
    for point in kill_points(project, "undo"):
        project.run("undo")
        assert snapshot(venv.site_packages) == before, point
        run(project, *repair)


@pytest.mark.parametrize(
    ("commands", "outcomes"),
    [
        (["add ink", "add logger", "sync"], [{**WITH_INK, "logger": "1.0"}]),
        (["add ink", "add --project logger", "add absent"], [{**WITH_INK, "logger": "1.0"}]),
        (["add ink", "undo", "lock --gpu cpu"], [BASE, WITH_INK]),
    ],
)
def test_changes_at_the_same_time_come_one_after_another(trainer, commands, outcomes):
    processes = [trainer.start(*command.split()) for command in commands]
    for command, process in zip(commands, processes, strict=True):
        output = "".join(process.communicate())
        allowed = {"add absent": (1,), "undo": (0, 1)}.get(command, (0,))
        assert process.returncode in allowed and "Traceback" not in output, output
    assert trainer.installed in outcomes
    assert not run(trainer, "sync", "--locked").json["changed"]

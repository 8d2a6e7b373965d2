"""`undo`: back to the lists, the lock and the venv before the last change."""

import json

import pytest

from lora_env.lockfile.history import MOST_ENTRIES, Entry, History
from support.installing import install, lock, new_venv, ok, snapshot, uv
from support.second_day import LIST, files_of, locked_trainer, run

BASE = {"core": "1.0", "lib": "1.0"}


@pytest.fixture
def trainer(project, index):
    return locked_trainer(project, index)


def commands(project, *words):
    return [change["command"] for change in run(project, "undo", "--list", *words).json["changes"]]


@pytest.mark.slow
def test_each_undo_goes_one_change_back_and_needs_no_network(trainer, index):
    run(trainer, "sync")
    states = []
    for steps in (["add plot"], ["lock --gpu cpu -P lib", "sync"], ["remove plot"]):
        states.append((files_of(trainer), trainer.installed))
        for step in steps:
            run(trainer, *step.split())
    assert commands(trainer) == ["remove plot", "lock --gpu cpu -P lib", "add plot"]
    index.requests.clear()
    for state in reversed(states):
        run(trainer, "undo")
        assert (files_of(trainer), trainer.installed) == state
    assert index.requests == []
    assert not run(trainer, "sync").json["changed"]
    assert trainer.run("undo", "--json").ids() == {"not-undone"}


@pytest.mark.parametrize("gpu", ["cpu", "4090"])
def test_a_lock_of_one_package_in_a_trainers_folder_warns_and_is_undone(trainer, gpu):
    before = files_of(trainer)
    replaced = ok(trainer.lock("--gpu", gpu, "plot"))
    assert "list-replaced" in replaced.ids("warning") and "lora-env add plot" in replaced.out
    run(trainer, "undo")
    assert files_of(trainer) == before


def test_a_patch_and_a_package_installed_by_hand_come_back(trainer):
    run(trainer, "sync")
    install(trainer, "plot==1.0", "ink")
    patched = trainer.venv.site_packages / "lib" / "__init__.py"
    patched.unlink()
    patched.write_text("MINE = 1\n")
    run(trainer, "add", "plot>=2", "lib>=2")
    run(trainer, "undo")
    assert trainer.installed == {**BASE, "plot": "1.0", "ink": "1.0"}
    assert patched.read_text() == "MINE = 1\n"
    assert run(trainer, "sync").ids("note") == {"added-by-hand"}


def test_later_edits_of_a_list_stay_and_so_does_a_pulled_lock(trainer):
    run(trainer, "add", "--project", "plot", "--no-sync")
    listed = trainer.write("requirements.txt", f"# mine\n{LIST}plot\nink\n")
    pulled = trainer.write(trainer.lockfiles[0], trainer.lockfiles[0].read_text() + "# pulled\n")
    assert run(trainer, "undo").ids("warning") == {"not-undone"}
    assert listed.read_text() == f"# mine\n{LIST}ink\n"
    assert pulled.read_text().endswith("# pulled\n")


def test_an_undo_that_fails_changes_nothing(trainer, tmp_path):
    run(trainer, "add", "plot")
    run(trainer, "remove", "plot")
    before = snapshot(trainer.root)
    trainer.environment["UV_CACHE_DIR"] = str(tmp_path / "empty")
    assert trainer.run("undo", "--offline").code == 3
    assert snapshot(trainer.root) == before
    run(trainer, "undo")
    assert "plot" in trainer.installed


@pytest.mark.parametrize("kind", ["venv", "elsewhere", "portable"])
def test_a_repair_is_undone_to_the_byte(project, index, kind):
    index.wheel("transformers", "4.54.1", ["huggingface-hub<1"])
    for version in ("0.36.0", "1.2.0"):
        index.wheel("huggingface-hub", version)
    venv = new_venv(project.root.parent / "env" if kind == "elsewhere" else project.root / "env")
    site = venv.site_packages
    ok(uv(project, "pip", "install", "--python", venv.python, "--no-deps", "transformers", "huggingface-hub"))
    if kind == "portable":
        (venv.path / "pyvenv.cfg").rename(venv.python.parent / "pyvenv.cfg")
    before = snapshot(site)
    run(project, "check", "--venv", venv.path, "--gpu", "cpu", "--fix", "--yes")
    assert commands(project, "--venv", venv.path) == ["check --fix"]
    index.requests.clear()
    assert run(project, "undo", "--venv", venv.path).json["changes"] == ["~ huggingface-hub 0.36.0 -> 1.2.0"]
    assert (snapshot(site), index.requests) == (before, [])
    assert not list(project.root.parent.glob("*/.lora-env"))


def test_a_venv_that_no_sync_made_gets_its_own_packages_back(trainer):
    install(trainer, "core==2.0")
    run(trainer, "sync")
    run(trainer, "undo")
    assert trainer.installed == {"core": "2.0"}


def test_only_the_last_few_changes_are_kept(tmp_path):
    history = History(tmp_path)
    for _ in range(MOST_ENTRIES + 2):
        history.write(history.next_number(), Entry(command="lock", time=0))
        history.drop_oldest()
    assert list(history.entries()) == list(range(3, MOST_ENTRIES + 3))


def test_a_damaged_history_or_one_that_reaches_outside_is_passed_over(trainer):
    files = {"../outside.txt": {"before": "eA==", "after": None}}
    entry = {"command": "add x", "time": 0, "is_pending": False}
    trainer.write(".lora-env/history/1/change.json", json.dumps({**entry, "files": files}))
    trainer.write(".lora-env/history/2/change.json", "{")
    trainer.write(".lora-env/history/3/change.json", json.dumps({**entry, "time": 1e99}))
    assert trainer.run("undo").code == 1
    assert not (trainer.root.parent / "outside.txt").exists()
    lock(trainer, "core")
    assert commands(trainer) == ["lock --gpu cpu"]

"""`add` and `remove`: the user's own layer, and the maintainer's list."""

import pytest

from lora_env import api
from lora_env.lockfile.format import read_lock
from support.driver import A100
from support.fake_index import project_files
from support.installing import lock, ok, snapshot
from support.second_day import LIST, clone_of, commit_all, files_of, git, locked_trainer, publish, run

BASE = {"core": "1.0", "lib": "1.0"}
OWN_LIST = ".lora-env/requirements.txt"


@pytest.fixture
def trainer(project, index):
    return locked_trainer(project, index)


def test_additions_outlive_a_pull_and_git_never_sees_them(trainer):
    user = clone_of(trainer)
    added = run(user, "add", "plot==1.0").json
    assert added["changes"] == ["+ ink 1.0", "+ plot 1.0"]
    assert user.installed == {**BASE, "ink": "1.0", "plot": "1.0"}
    assert git(user, "status", "--porcelain") == ""
    assert not run(user, "sync", "--locked").json["changed"]

    lock(trainer, LIST.replace("1.0", "2.0"), "-P", "lib")
    commit_all(trainer)
    git(user, "pull", "-q")
    assert user.sync("--locked").ids() == {"stale-lock"}
    run(user, "sync")
    assert user.installed == {"core": "2.0", "lib": "2.0", "ink": "1.0", "plot": "1.0"}
    assert git(user, "status", "--porcelain") == ""

    run(user, "remove", "Plot")
    assert user.installed == {"core": "2.0", "lib": "2.0"}
    assert not list(user.root.glob(".lora-env/locks/*"))


def test_a_pull_of_the_lock_alone_is_followed_though_the_stamp_was_valid(trainer):
    run(trainer, "add", "ink")
    ok(trainer.run("sync"))
    ok(trainer.lock("--gpu", "cpu", "-P", "lib"))
    ok(trainer.run("sync"))
    assert trainer.installed == {"core": "1.0", "lib": "2.0", "ink": "1.0"}


def test_a_pull_that_contradicts_an_addition_names_both_lines_and_a_way_on(trainer):
    run(trainer, "add", "plot==1.0", "--no-sync")
    lock(trainer, LIST + "plot==2.0\n")
    refused = trainer.run("sync")
    assert refused.code == 1
    assert all(text in refused.out for text in (f"{OWN_LIST}:1", " requirements.txt:4", "add -U plot"))
    assert run(trainer, "add", "-U", "plot", "--no-sync").packages["plot"] == "2.0"


def test_nothing_moves_that_can_stay_and_what_moved_comes_back(trainer):
    added = run(trainer, "add", "logger", "--no-sync")
    assert added.packages == {**BASE, "logger": "1.0"}
    assert "2.0 would move lib" in added.out
    assert run(trainer, "add", "ink", "logger>=2", "--no-sync").packages["lib"] == "2.0"
    assert (trainer.root / OWN_LIST).read_text() == "logger>=2\nink\n"
    assert run(trainer, "remove", "logger", "--no-sync").packages == {**BASE, "ink": "1.0"}
    assert not trainer.venv.exists


def test_a_failure_at_any_step_leaves_everything_as_it_was(trainer, index):
    before = snapshot(trainer.root)
    assert trainer.run("add", "broken").code == 1
    assert snapshot(trainer.root) == before
    run(trainer, "add", "ink")
    before = snapshot(trainer.root)
    for words, code, cause in [
        (["rival"], 1, "core==1.0"),
        (["core==2.0"], 1, "--project"),
        (["plot", "absent"], 1, "absent"),
        (["broken", "--project"], 1, "RuntimeError"),
        (["plot", "--offline"], 3, "plot"),
        (["plot", "--os", "windows", "--arch", "arm64"], 2, ""),
        (["plot", "no such=="], 2, "cannot read"),
    ]:
        result = trainer.run("add", *words)
        assert (result.code, cause in result.out + result.err) == (code, True), result
        assert snapshot(trainer.root) == before, words


def test_the_judge_sees_an_addition_and_the_stack_stays(project, pypi):
    project.write("requirements.txt", "torch==2.5.1\n")
    ok(project.lock(*A100))
    before = files_of(project)
    assert project.run("add", "xformers==0.0.30", "--no-sync", "--json", *A100).ids() == {"torch-mismatch"}
    assert files_of(project) == before
    assert run(project, "add", "xformers", "--no-sync", *A100).json["changes"] == ["+ xformers 0.0.29.post1"]


def test_a_folder_without_a_lock_gets_none_that_git_would_see(project, index):
    publish(index)
    project.write("requirements.txt", LIST)
    commit_all(project)
    run(project, "add", "plot", "--gpu", "cpu")
    assert git(project, "status", "--porcelain") == ""
    run(project, "undo")
    assert project.installed == BASE


def test_project_edits_the_list_and_all_its_locks(trainer):
    ok(trainer.lock("--backend", "cpu", "--os", "macos", "--arch", "arm64"))
    run(trainer, "add", "--project", "core==2.0", "plot", "--no-sync")
    assert (trainer.root / "requirements.txt").read_text() == LIST.replace("1.0", "2.0") + "plot\n"
    assert ["plot" in read_lock(path).builds for path in trainer.lockfiles] == [True, True]
    ok(trainer.lock("--check"))
    one_target = run(trainer, "remove", "--project", "plot", "--gpu", "cpu", "--no-sync")
    assert (one_target.ids("warning"), "plot" in one_target.packages) == ({"stale-lock"}, False)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", '[project]\nname = "t"\nversion = "1"\ndependencies = ["lib"{}]  # all\n'),
        ("lora-env.toml", 'packages = ["lib"{}]  # all\n'),
    ],
)
def test_project_edits_a_list_in_toml(project, index, name, text):
    publish(index)
    path = project.write(name, text.format(""))
    assert "ink" in run(project, "add", "--project", "ink", "--gpu", "cpu", "--no-sync").packages
    assert path.read_text() == text.format(', "ink"')
    ok(project.lock("--check"))


def test_remove_says_where_a_package_comes_from(trainer):
    run(trainer, "add", "plot", "lib", "--no-sync")
    for name, words in [("core", "--project"), ("ink", "because of plot"), ("plto", "Did you mean plot")]:
        result = trainer.run("remove", name, "--no-sync")
        assert (result.code, words in result.err) == (2, True), result
    assert "stays because of the project" in run(trainer, "remove", "lib", "--no-sync").out


def test_a_folder_is_removed_by_its_name_even_when_it_is_gone(trainer):
    for name, text in project_files("fork", "1.0").items():
        trainer.write(f"my fork/{name}", text)
    assert "fork" in run(trainer, "add", "-e", "./my fork", "--no-sync").packages
    (trainer.root / "my fork").rename(trainer.root / "elsewhere")
    assert run(trainer, "remove", "fork", "--no-sync").packages == BASE


def test_the_api(trainer, monkeypatch):
    for key, value in trainer.environment.items():
        monkeypatch.setenv(key, value)
    here = {"cwd": trainer.root}
    assert api.add("plot", no_sync=True, **here).data["changes"] == ["+ ink 1.0", "+ plot 2.0"]
    assert api.why("ink", **here).data["needed_by"] == ["plot"]
    assert api.remove("plot", no_sync=True, **here).data["changes"] == ["- ink 1.0", "- plot 2.0"]
    assert api.undo(**here).data["undone"]["command"] == "remove plot"


def test_it_warns_of_a_setup_script_that_would_delete_the_additions(project, index):
    locked_trainer(project, index)
    project.write(".lora-env/pyvenv.cfg", "")
    assert run(project, "add", "ink").ids("warning") == {"old-setup-script"}
    project.write(".lora-env/tool/pyvenv.cfg", "")
    assert run(project, "add", "plot").ids("warning") == set()

"""`why`: who needs a package, and what keeps it from being newer."""

import pytest

from support.driver import A100
from support.installing import lock, ok
from support.second_day import locked_trainer, run


@pytest.fixture
def trainer(project, index):
    return locked_trainer(project, index)


def limits(project, name, *words):
    return {(one["kind"], one["source"]) for one in run(project, "why", name, *words).json["limits"]}


def test_a_pin_is_named_with_its_line_and_a_free_package_with_no_limit(trainer):
    assert limits(trainer, "Core==1.0") == {("pin", "requirements.txt:2")}
    free = run(trainer, "why", "lib").json
    assert (free["limits"], free["not_ruled_out"], free["asked_by"]) == (
        [],
        "2.0",
        ["requirements.txt:3: lib"],
    )
    assert "lock -P lib" in trainer.run("why", "lib").out


def test_the_requirements_of_other_packages_count_with_their_extras(trainer, index):
    index.wheel("kit", "1.0", ["picky", "lib<2; extra == 'on'", "lib<0.1; extra == 'off'"])
    run(trainer, "add", "kit[on]", "logger", "--no-sync")
    answer = run(trainer, "why", "lib").json
    assert {one["text"] for one in answer["limits"]} == {"kit 1.0 needs lib<2", "picky 1.0 needs lib<1"}
    assert ["picky", "kit"] in answer["chains"]
    assert "logger 2.0 needs lib>=2, and the lock has 0.5" in trainer.run("why", "logger").out


def test_cells_and_rules(project, pypi):
    project.write("requirements.txt", "torch==2.1.2\nxformers\n")
    ok(project.lock(*A100))
    assert ("cell", project.only_lock.stack) in limits(project, "xformers")
    assert {kind for kind, _ in limits(project, "numpy")} == {"rule"}
    assert ("pin", "requirements.txt:1") in limits(project, "torch", project.lockfiles[0])


def test_an_import_hold(project, index):
    index.wheel("hub", "1.0", files={"hub/__init__.py": "def cached_download(): pass\n"})
    index.wheel("hub", "2.0")
    index.wheel("painter", "1.0", ["hub"], files={"painter/__init__.py": "from hub import cached_download\n"})
    lock(project, "painter==1.0")
    (limit,) = run(project, "why", "hub").json["limits"]
    assert (limit["kind"], limit["source"], "cached_download" in limit["text"]) == ("import", "painter", True)


def test_without_the_index_it_says_what_it_does_not_know(trainer, tmp_path):
    run(trainer, "add", "picky", "--no-sync")
    trainer.environment["LORA_ENV_CACHE_DIR"] = str(tmp_path / "empty")
    answer = run(trainer, "why", "lib", "--offline").json
    assert (answer["newest"], answer["not_ruled_out"], answer["limits"]) == (None, None, [])
    assert "what picky 1.0 requires" in answer["unknown"]
    assert limits(trainer, "core", "--offline") == {("pin", "requirements.txt:2")}


def test_a_package_that_is_not_locked(trainer):
    result = trainer.run("why", "coer")
    assert (result.code, "Did you mean core?" in result.out) == (1, True)

"""`lock` reads the imports, and holds a package back where one would fail."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lora_env.resolve.holds.nearest import nearest_passing
from support.driver import A100, LINUX
from support.fake_index import project_files

CPU = ("--gpu", "cpu", *LINUX)


def release(index, name, version, code="", requires=(), **more):
    return index.wheel(name, version, requires, files={f"{name}/__init__.py": code, **more})


@pytest.fixture
def hub(index):
    """hub has `fetch` from 1.2 to 1.5. embed imports it from 2.0 until 3.0."""
    for minor in range(12):
        release(index, "hub", f"1.{minor}", "def fetch(): ..." if 2 <= minor <= 5 else "def get(): ...")
    for version, name in (("1.0", "get"), ("2.0", "fetch"), ("2.1", "fetch")):
        release(index, "embed", version, f"from hub import {name}", ["hub"])
    return index


def lock(project, lines, *options, target=CPU):
    project.write("requirements.txt", lines.replace(" ", "\n"))
    return project.lock(*target, *options)


def test_the_free_provider_is_held_and_the_lock_says_why(project, hub):
    result = lock(project, "embed==2.1")
    assert result.packages == {"embed": "2.1", "hub": "1.5"}
    assert result.json["locks"][0]["summary"]["held"] == "hub held at 1.5: embed 2.1 imports fetch"
    assert [hold.reason for hold in project.only_lock.holds] == ["embed 2.1 imports fetch"]

    before, hub.requests[:] = project.lockfiles[0].read_bytes(), []
    assert lock(project, "embed==2.1").code == 0
    assert (project.lockfiles[0].read_bytes(), hub.requests) == (before, [])

    release(hub, "other", "1.0")
    assert lock(project, "embed==2.1 other").packages["hub"] == "1.5"
    assert len(project.only_lock.holds) == 1
    assert all("other-" in path for path in hub.asked(".whl"))

    release(hub, "hub", "2.0", "def fetch(): ...")
    assert lock(project, "embed==2.1 other", "--upgrade").packages["hub"] == "2.0"
    assert project.only_lock.holds == ()


def test_the_caller_moves_if_the_provider_is_pinned(project, hub):
    assert lock(project, "embed hub==1.9").packages == {"embed": "1.0", "hub": "1.9"}


def test_two_pins_are_refused_with_a_way_out_that_works(project, hub):
    refused = lock(project, "embed==2.1 hub==1.9")
    (finding,) = refused.json["findings"]
    assert (refused.code, finding["id"], finding["packages"]) == (1, "library-mismatch", ["embed", "hub"])
    assert finding["fix"] == "Change hub==1.9 (requirements.txt:2) to hub==1.5."
    assert "requirements.txt:1" in refused.out and not project.lockfiles
    assert lock(project, "embed==2.1 hub==1.9", "--loosen").code == 0
    assert lock(project, "embed==2.1 hub==1.5").code == 0


def test_two_pins_only_warn_if_the_trainer_starts_without_them(project, hub):
    project.write("train.py", "import hub")
    project.write("tools/convert.py", "import embed, absent")
    result = lock(project, "embed==2.1 hub==1.9")
    assert (result.code, result.ids("warning")) == (0, {"library-mismatch"})


def test_the_check_can_be_skipped_and_is_made_up_for(project, hub):
    assert lock(project, "embed==2.1", "--no-import-check").packages["hub"] == "1.11"
    assert lock(project, "embed==2.1").packages["hub"] == "1.5"


def test_the_trainers_code_is_read_for_another_os_and_not_run(project, hub):
    project.write(
        "train.py", "import sys\nopen('ran', 'w')\nif sys.platform == 'win32':\n    from hub import fetch"
    )
    assert lock(project, "hub").packages["hub"] == "1.11"
    assert lock(project, "hub", target=("--gpu", "cpu", "--os", "windows")).packages["hub"] == "1.5"
    assert not (project.root / "ran").exists()


def test_an_sdist_can_be_the_release_that_has_the_module(project, index):
    index.sdist("movie", "1.0", files={"movie/__init__.py": "", "movie/editor.py": ""})
    release(index, "movie", "2.0")
    project.write("train.py", "import movie.editor")
    assert lock(project, "movie").packages == {"movie": "1.0"}


def test_an_sdist_may_provide_a_module_of_any_name(project, index):
    index.sdist("runtime", "1.0", files={"lib/antlr/__init__.py": ""})
    release(index, "conf", "1.0", "import antlr", ["runtime"])
    assert lock(project, "conf").code == 0


def test_a_repository_is_read(project, hub, tmp_path):
    files = {**project_files("tool", "1.0", ["hub"]), "tool.py": "from hub import fetch"}
    (folder := tmp_path / "tool").mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)
    for words in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=a", "-c", "user.email=a@b.c", "commit", "-m", "a"],
    ):
        subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True)
    assert lock(project, f"git+{folder.as_uri()}").packages == {"hub": "1.5", "tool": "1.0"}


def test_only_a_module_that_the_matrix_knows_is_added(project, index):
    release(index, "setuptools", "81.0.0", **{"pkg_resources/__init__.py": ""})
    release(index, "setuptools", "82.0.0")
    release(index, "old", "1.0", "import pkg_resources")
    release(index, "careless", "1.0", "import yaml")
    release(index, "yaml", "1.0")
    assert lock(project, "old").packages == {"old": "1.0", "setuptools": "81.0.0"}
    assert project.only_lock.packages[1].needed_by == ("(imported)",)
    assert lock(project, "careless").ids() == {"missing-module"}
    assert not index.asked("yaml")


def test_a_providers_path_file_stands_only_for_the_modules_that_it_holds(project, index):
    shim = {"distutils-precedence.pth": "", "setuptools/_distutils/__init__.py": ""}
    release(index, "setuptools", "81.0.0", **shim, **{"pkg_resources/__init__.py": ""})
    release(index, "setuptools", "82.0.0", **shim)
    release(index, "old", "1.0", "import pkg_resources", ["setuptools"])
    release(index, "builder", "1.0", "import distutils", ["setuptools"])
    assert lock(project, "builder", "--python", "3.12").packages["setuptools"] == "82.0.0"
    assert lock(project, "old", "--python", "3.12").packages["setuptools"] == "81.0.0"


def test_the_stack_moves_last(project, pypi):
    pypi.wheel("torchvision", "0.22.0", ["torch==2.7.0", "numpy"], files={"torchvision/old.py": ""})
    release(pypi, "upscale", "1.0", "", ["torchvision"])
    release(pypi, "upscale", "2.0", "import torchvision.old", ["torchvision"])
    assert lock(project, "upscale", target=A100).packages.items() >= {("upscale", "1.0"), ("torch", "2.10.0")}
    assert lock(project, "upscale==2.0", target=A100).packages["torch"] == "2.7.0"


def test_what_cannot_be_read_is_said_and_stops_nothing(project, index):
    index.publishes_metadata = True
    release(index, "huge", "1.0", "x = 1\n" * 400_000)
    release(index, "damaged", "1.0").data = b"not a zip"
    result = lock(project, "huge damaged")
    assert (result.code, result.ids("note")) == (0, {"imports-unread"})
    assert "not read: damaged (could not be fetched)" in result.json["locks"][0]["summary"]["imports"]


@given(st.integers(0, 24), st.integers(0, 24), st.integers(0, 24))
def test_the_near_end_of_a_run_of_releases_is_found(count, start, length):
    passing = range(start, min(start + length, count))
    assert nearest_passing(range(count), passing.__contains__) == (passing[0] if passing else None)


def test_few_of_many_releases_are_tried():
    tried = []
    assert nearest_passing(range(2000), lambda n: tried.append(n) or 700 <= n < 705, likely=703) == 700
    assert len(tried) <= 13

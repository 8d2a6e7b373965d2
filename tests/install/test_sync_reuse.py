"""A new venv takes earlier builds from uv's cache, but never one that may be stale."""

import shutil

import pytest

from support.fake_index import BACKEND, metadata_text, project_files
from support.installing import lock, ok


@pytest.fixture
def built(project, index, tmp_path):
    """Syncs into a new venv, and gives the names of what was built for it."""
    index.wheel("plain", "1.0")
    index.sdist("sdist", "1.0")
    # A stand-in for setuptools, so that a plain setup.py builds with no real index.
    backend = BACKEND.format(name="mine", version="1.0", metadata=metadata_text("mine", "1.0"), extra="")
    backend += "import sys; __legacy__ = sys.modules[__name__]\n"
    index.wheel("setuptools", "80.0", files={"setuptools/build_meta.py": backend})
    project.write("mine/setup.py", "import setuptools\nsetuptools.setup(name='mine', version='1.0')\n")
    project.write("mine/mine.py", "")

    def anew(*arguments):
        shutil.rmtree(project.venv.path, ignore_errors=True)
        for mark in (tmp_path / "marks").iterdir():
            mark.unlink()
        index.requests.clear()
        ok(project.sync(*arguments))
        return {mark.name for mark in (tmp_path / "marks").iterdir()}

    return anew


def test_a_second_venv_needs_no_request_and_no_build(project, index, built, tmp_path):
    lock(project, "plain\nsdist\n-e ./mine")
    assert built() == {"sdist", "mine"}
    assert (built(), index.requests) == (set(), [])
    assert project.installed == {"plain": "1.0", "sdist": "1.0", "mine": "1.0"}
    project.python("import plain, sdist, mine")
    assert "pip" in ok(project.run("run", "--", "pip", "--version")).out
    assert ok(project.sync()).json["changed"] is False

    shutil.rmtree(project.venv.path)
    assert project.sync("--no-build").ids() == {"source-build"}
    assert built("--reinstall") == {"sdist", "mine"}
    shutil.rmtree(tmp_path / "uv")
    assert built() == {"sdist", "mine"}


def test_an_editable_project_with_a_new_package_is_built_again(project, built):
    lock(project, "plain\n-e ./mine")
    built()
    project.write("mine/more/__init__.py", "")
    assert (built(), built()) == ({"mine"}, set())


@pytest.mark.parametrize("line", ["./mine", "-e ./other"])
def test_a_folder_whose_build_may_hold_its_sources_is_always_built(project, built, line):
    for name, text in project_files("other", "1.0").items():
        project.write(f"other/{name}", text)
    lock(project, f"plain\n{line}")
    assert built() == built() == {line.rpartition("/")[2]}

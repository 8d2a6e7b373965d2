"""The release that has a missing name, and the builds that lora-env starts itself."""

import pytest

from lora_env.logs.builds import why_build_failed
from support.explain_logs import traceback
from support.fake_environment import FakeEnvironment

FRAME = "/v/lib/python3.11/site-packages/gradio/oauth.py in <module>"
NAMES = {"0.1": "", "0.2": "old", "0.3": "old new", "0.4": "old new", "1.0": "new", "1.1": "new"}


@pytest.fixture
def hub(index):
    for version, names in NAMES.items():
        files = {"huggingface_hub/__init__.py": "".join(f"{n} = 1\n" for n in ["always", *names.split()])}
        index.wheel("huggingface-hub", version, files=files)
    with_old = {"huggingface_hub/__init__.py": "old = 1"}
    index.wheel("huggingface-hub", "0.5", files=with_old, python=">=3.12")
    index.wheel("huggingface-hub", "0.6rc1", files=with_old)
    return index


def fix_for(project, name, *options, frame=FRAME):
    log = traceback(f"ImportError: cannot import name '{name}' from 'huggingface_hub'", frame)
    result = project.run("explain", project.write("log.txt", log), "--json", *options)
    (finding,) = result.json["findings"]
    assert (result.code, finding["packages"]) == (0, ["huggingface-hub", "gradio"])
    return finding["fix"]


@pytest.mark.parametrize(("name", "version"), [("old", "0.4"), ("new", "0.3")])
def test_the_nearest_release_with_the_name_is_named(project, hub, name, version):
    assert f'`/v/bin/python -m pip install "huggingface-hub=={version}"`' in fix_for(project, name)


@pytest.mark.parametrize(
    ("name", "bound", "version"), [("new", ">=1", "1.0"), ("old", "<0.4", "0.3"), ("old", ">=1", "0.4")]
)
def test_the_bounds_of_the_installed_packages_are_kept_if_they_can_be(project, hub, name, bound, version):
    venv = FakeEnvironment(project.root / "venv").add("peft", "1.0", [f"huggingface-hub{bound}"])
    frame = f"{venv.site}/gradio/oauth.py in <module>"
    assert f'"huggingface-hub=={version}"`' in fix_for(project, name, frame=frame)


@pytest.mark.parametrize("name", ["always", "never"])
def test_no_release_is_named_if_the_version_makes_no_difference(project, hub, name):
    assert "==" not in fix_for(project, name)


def test_no_release_is_named_beside_one_that_makes_its_names_as_it_runs(project, hub):
    hub.wheel("huggingface-hub", "0.9", files={"huggingface_hub/__init__.py": "globals().update(names())"})
    assert "==" not in fix_for(project, "old")


def test_a_release_without_wheels_counts(project, hub):
    hub.sdist("huggingface-hub", "0.9", files={"huggingface_hub/__init__.py": "old = 1"})
    assert "huggingface-hub==0.9" in fix_for(project, "old")


def test_offline_asks_nothing_and_gives_the_rest(project, hub):
    assert "pip install --upgrade gradio huggingface-hub`" in fix_for(project, "old", "--offline")
    assert not hub.asked("huggingface")


def test_an_index_that_fails_costs_only_the_version(project, server):
    assert "--upgrade" in fix_for(project, "old", "--index-url", server.url_for("/nothing/"))


def test_a_builds_own_output_is_explained_if_it_shows_a_cause():
    output = "running build_ext\n" * 99 + "error: Microsoft Visual C++ 14.0 or greater is required."
    cause = why_build_failed("widget", output)
    assert (cause.id, cause.packages) == ("source-build", ("widget",))
    assert why_build_failed("", output).packages == ()
    assert why_build_failed("widget", "it gave way") is None


def test_sync_explains_its_own_failed_build(project, index):
    # The lock reads the metadata without uv, and must get through.
    failing = "if 'UV_NO_WRAP' in os.environ: raise SystemExit('CMake must be installed')"
    index.sdist("widget", "1.0", backend_code=failing)
    project.write("requirements.txt", "widget")
    result = project.run("sync", "--gpu", "cpu", "--json")
    assert (result.code, result.ids()) == (3, {"outside-failure", "source-build"})
    assert "building it needs CMake" in result.out

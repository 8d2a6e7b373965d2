"""`--exclude-newer`, `--loosen`, `--reuse`, and conflicts outside the stack."""

import sys

import pytest

from support.driver import A100, LINUX
from support.installing import install

CPU = ("--gpu", "cpu", *LINUX)


@pytest.fixture
def dated(pypi):
    days = {"2.1.2": "2023-12-14", "2.5.1": "2024-10-29", "1.26.4": "2024-01-05", "69.5.1": "2024-01-02"}
    for project in pypi.folders["simple"].values():
        for served in project.values():
            served.uploaded = days.get(served.name.split("-")[1], "2025-06-01")
    for name in ("one", "two", "three", "free", "typing"):
        pypi.wheel(name, "1.0", uploaded="2024-01-27" if name == "two" else "2023-05-01")
        pypi.wheel(name, "2.0", uploaded="2024-01-28")
        pypi.wheel(name, "3.0", uploaded="2025-01-01")
    pypi.wheel("torch", "2.10.0", ["triton==3.6.0", "typing>=2"], uploaded="2026-01-21")
    pypi.wheel("trainer", "1.0", ["torch", "typing"], uploaded="2023-01-01")
    return pypi


OLD = "one==1.0\ntwo==1.0\nthree==1.0\nfree\ntrainer"


def test_an_old_list_gets_the_suggestion_and_then_its_era(project, dated):
    project.write("requirements.txt", OLD)
    today = project.lock(*A100)
    assert today.packages["free"] == "3.0" and "old-list" in today.ids("note")
    for date in ("auto", "2024-01-27"):
        then = project.lock(*A100, "--exclude-newer", date)
        assert [then.packages[name] for name in ("free", "typing", "torch")] == ["1.0", "1.0", "2.1.2"]
    assert project.lock("--check").code == 0
    assert "option-dropped" in project.lock(*A100).ids("warning")


def test_a_new_card_gets_a_new_torch_and_only_what_that_needs(project, dated):
    project.write("requirements.txt", OLD + "\ntorch>2.7.1")
    del dated.folders["simple"]["torch"]["torch-2.16.0-py3-none-any.whl"]
    result = project.lock("--gpu", "5090", *LINUX, "--exclude-newer", "auto")
    assert [result.packages[n] for n in ("free", "numpy", "typing", "torch")] == [
        "1.0",
        "1.26.4",
        "2.0",
        "2.10.0",
    ]


def test_what_the_date_refuses(project, dated):
    assert project.lock(*CPU, "free==3.0", "--exclude-newer", "2024-06-01").ids() == {"too-new"}
    assert project.lock(*CPU, "free", "--exclude-newer", "auto").code == 2
    assert project.lock(*CPU, "free", "--exclude-newer", "last year").code == 2
    dated.as_json = False
    assert "exclude-newer" in project.lock(*CPU, "free", "--exclude-newer", "2024-06-01").ids("warning")


def moved(result):
    return sorted(f["packages"][0] for f in result.json["findings"] if f["id"] == "loosened")


@pytest.mark.parametrize(
    ("gpu", "lines", "names", "torch"),
    [
        ("a100", "torch==2.5.1 torchvision==0.20.1", [], "2.5.1"),
        ("a100", "torch==2.5.1 torchvision==0.21.0 xformers==0.0.29.post3", ["torch"], "2.6.0"),
        ("a100", "torch==2.5.1 torchvision==0.20.1 xformers==0.0.30", ["xformers"], "2.5.1"),
        ("a100", "torch==2.5.1+cpu torchvision==0.20.1", ["torch"], "2.5.1"),
        ("a100", "torch==2.1.2 torchvision==0.16.2 numpy==2.2.6", ["numpy"], "2.1.2"),
    ],
)
def test_loosen_moves_the_fewest_pins(project, pypi, gpu, lines, names, torch):
    path = project.write("requirements.txt", lines)
    for _ in range(2):
        result = project.lock("--gpu", gpu, *LINUX, "--loosen")
        assert (moved(result), result.packages["torch"]) == (names, torch)
    assert path.read_text() == lines and project.lock("--check").code == 0


def test_loosen_frees_one_side_of_a_conflict_and_moves_it_little(project, index):
    for version in ("1.0", "2.0", "3.0"):
        index.wheel("hub", version)
    for name in ("a1", "b1"):
        index.wheel(name, "1.0", ["hub>=2"])
    lines = ("a1==1.0", "b1==1.0", "hub==1.0")
    refused = project.run("lock", *CPU, *lines)
    assert "hub==1.0" in refused.out and "a1 1.0 needs hub>=2" in refused.out and "--loosen" in refused.out
    result = project.lock(*CPU, *lines, "--loosen")
    assert (moved(result), result.packages["hub"]) == (["hub"], "2.0")
    assert project.lock(*CPU, "absent==1.0", "--loosen").ids() == {"not-found"}
    assert project.lock(*CPU, "hub==1.0 --hash=sha256:aa", "--loosen").ids() == {"hash-mismatch"}


def test_giving_up_names_the_first_conflict_with_the_users_lines(project, index):
    index.wheel("hub", "1.0")
    for number in range(700):
        index.wheel("daily", f"{number}.0", ["hub>1"])
    index.publishes_metadata = True
    result = project.run("lock", *CPU, "daily", "hub==1.0")
    assert result.code == 1 and "daily 699.0 needs hub>1" in result.out


def test_a_conflict_with_the_users_bound_walks_no_other_package(project, index):
    for number in range(1, 60):
        index.wheel("models", f"1.{number}")
        index.wheel("ui", f"{number}.0", ["models>=2"])
    index.sdist("models", "0.1")
    index.publishes_metadata = True
    result = project.run("lock", *CPU, "ui", "models<2")
    assert result.code == 1 and "ui 59.0 needs models>=2" in result.out
    assert not index.asked("models-0.1") and not index.asked("models-1.20-")


def test_a_search_that_cannot_end_is_given_up(project, index):
    for number in range(1, 41):
        for name in range(20):
            needs = [f"p{name + 1}=={number}.0"] if name < 19 else ["absent"]
            index.wheel(f"p{name}", f"{number}.0", needs)
    index.publishes_metadata = True
    result = project.lock(*CPU, "p0")
    assert result.ids() == {"no-solution"} and "p0" in result.json["details"][0]


@pytest.mark.skipif(sys.platform != "linux", reason="the stand-ins are PyPI's Linux builds")
def test_reuse_keeps_an_installed_stack_only_where_it_is_good(project, pypi):
    install(project, "torch==2.5.1", "torchvision==0.20.1", "numpy==1.26.4")
    project.write("requirements.txt", "accelerate")
    assert project.lock("--gpu", "t4").packages["torch"] == "2.10.0"
    kept = project.lock("--gpu", "t4", "--reuse", "--venv", ".venv").packages
    assert (kept["torch"], kept["numpy"]) == ("2.5.1", "1.26.4")
    other = project.lock("--gpu", "5090", "--reuse", "--venv", ".venv")
    assert other.packages["torch"] == "2.10.0" and other.ids("warning") == {"not-reused"}
    assert "no torch is installed" in project.lock("--gpu", "t4", "--reuse").out


def test_a_bound_that_this_python_cannot_meet_changes_the_python(project, index):
    index.sdist("native", "0.1")
    index.sdist("native", "1.5")
    index.wheel("native", "1.5", tag="cp39-cp39-manylinux2014_x86_64")
    result = project.lock("--gpu", "cpu", "--os", "linux", "--arch", "x86_64", "native<2")
    assert (result.packages, result.json["locks"][0]["python"]) == ({"native": "1.5"}, "3.9")


def test_a_jax_that_only_another_package_brings_may_go_without_its_plugin(project, pypi):
    pypi.wheel("jax", "0.3.25")
    pypi.wheel("tensorflow", "2.12.0", ["jax<0.4"])
    pypi.wheel("flax", "0.10.0", ["jax"])
    old = project.lock(*A100, "torch", "tensorflow")
    assert (old.packages["torch"], old.packages["jax"]) == ("2.10.0", "0.3.25")
    assert "jax-cuda12-plugin" in project.lock(*A100, "torch", "flax", "-U").packages


def test_a_cuda_library_on_another_backend_gets_a_warning(project, pypi):
    assert project.lock(*CPU, "nvidia-cudnn-cu12").ids("warning") == {"cuda-mismatch"}


def test_a_library_without_torch_is_imported_as_far_as_it_goes(project, index):
    index.wheel("transformers", "4.54.1", files={"transformers/modeling_utils.py": "import torch"})
    project.write("requirements.txt", "transformers")
    assert project.sync("--gpu", "cpu").json["imported"] == {"transformers": "4.54.1"}

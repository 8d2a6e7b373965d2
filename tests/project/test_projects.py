"""Which lists a project means: pyproject.toml, a list for each target, known layouts and `init`."""

import pytest

from lora_env.project.settings import load_settings
from support.driver import A100, LINUX
from support.fake_index import project_files
from support.samples import PYPROJECT

CPU = ("--gpu", "cpu")


@pytest.fixture
def trainer(project, pypi):
    for name in ("base", "web", "linter", "library"):
        pypi.wheel(name, "1.0")
        pypi.wheel(name, "2.0")
    project.write("pyproject.toml", PYPROJECT)
    for name, text in project_files("library", "0.1").items():
        project.write(f"sub/{name}", text)
    return project


def test_extras_groups_and_sources(trainer, pypi):
    plain = {"base": "1.0", "library": "0.1"}
    assert trainer.lock(*CPU, *LINUX).packages == plain
    more = trainer.lock(*CPU, *LINUX, "--extra", "all", "--group", "dev")
    assert more.packages == {**plain, "web": "2.0", "linter": "2.0"}
    assert trainer.lock("--check").code == 0
    assert not pypi.asked("/library")


def test_an_extra_selects_a_flavour(trainer):
    assert trainer.lock(*A100, "--extra", "cu124").json["locks"][0]["flavour"] == "cu124"
    both = trainer.lock(*A100, "--extra", "cu124", "--extra", "cu126")
    assert both.code == 2 and "both" in both.out
    unknown = trainer.lock(*A100, "--extra", "cuda")
    assert unknown.code == 2 and "gui, all" in unknown.out


def test_the_sources_of_a_listed_folder_count(trainer):
    trainer.write("pyproject.toml", PYPROJECT.replace("[project]", '[project]\nversion = "1"'))
    assert trainer.lock(*CPU, *LINUX, "-e .").packages["library"] == "0.1"


def test_requires_python(trainer):
    assert trainer.lock(*CPU, "--python", "3.12").ids() == {"python-unsupported"}
    trainer.write("pyproject.toml", PYPROJECT.replace(">=3.10,<3.12", "==3.9.*"))
    assert trainer.lock(*CPU).json["locks"][0]["python"] == "3.9"


def test_an_override(project, index):
    index.wheel("a1", "1.0", ["b1<2"])
    index.wheel("b1", "3.0")
    project.write(
        "pyproject.toml", '[project]\ndependencies = ["a1"]\n[tool.uv]\noverride-dependencies = ["b1>2"]'
    )
    assert project.lock(*CPU).packages == {"a1": "1.0", "b1": "3.0"}


def test_a_project_that_only_its_build_can_read(project, index):
    for name in ("a1", "b1"):
        index.wheel(name, "1.0")
    code = "METADATA += ''.join(f'Requires-Dist: {n}\\n' for n in open('needs.txt').read().split())"
    for name, text in project_files("mine", "1.0", backend_code=code).items():
        project.write(name, text)
    project.write("setup.py", "# It reads needs.txt")
    project.write("needs.txt", "a1")
    assert project.lock(*CPU).packages == {"mine": "1.0", "a1": "1.0"}
    project.write("needs.txt", "b1")
    assert project.lock("--check").code == 1
    assert project.lock(*CPU).packages == {"mine": "1.0", "b1": "1.0"}


def names(result):
    return [sorted(lock["packages"]) for lock in result.json["locks"]]


def test_each_target_adds_its_own_lists(project, index):
    for name in ("shared", "green", "red"):
        index.wheel(name, "1.0")
        project.write(f"{name}.txt", name)
    project.write(
        "lora-env.toml",
        'requirements = ["shared.txt"]\npython = "3.11"\nos = "linux"\n'
        '[[targets]]\ngpu = "a100"\nrequirements = ["green.txt"]\n'
        '[[targets]]\ngpu = "RX 6800"\nrequirements = ["red.txt"]\n',
    )
    assert names(project.lock("--all")) == [["green", "shared"], ["red", "shared"]]
    assert names(project.lock("--gpu", "RX 7900 XTX")) == [["red", "shared"]]
    assert project.lock(*CPU).code == 2
    project.lockfiles[0].unlink()
    assert "has no lock for A100" in project.run("lock", "--check").out
    project.write("red.txt", "red\ngreen")
    assert project.run("lock", "--check").out.count("is stale") == 2


@pytest.fixture
def one_trainer(project, index):
    index_of = "--extra-index-url https://download.pytorch.org/whl/"
    for name, more in {
        "global": "",
        "cuda": f"{index_of}cu130",
        "cuda-legacy": f"{index_of}cu126",
        "rocm": "",
        "default": "",
        "dev": "",
    }.items():
        index.wheel(f"for-{name}", "1.0")
        project.write(f"requirements-{name}.txt", f"for-{name}\n{more}")
    project.write("requirements.txt", "-r requirements-cuda.txt\n-r requirements-global.txt")
    return project


CHOICES = [
    (("--gpu", "5090"), "cuda"),
    (("--gpu", "4090", "--driver", "580.95"), "cuda"),
    (("--gpu", "4090", "--driver", "550.54"), "cuda-legacy"),
    (("--gpu", "GTX 1080"), "cuda-legacy"),
    (("--gpu", "RX 7900 XTX"), "rocm"),
    (CPU, "default"),
]


@pytest.mark.parametrize("with_init", [False, True])
def test_a_known_layout(one_trainer, with_init):
    if with_init:
        assert "requirements-dev.txt" in one_trainer.run("init").out
    for target, name in CHOICES:
        assert names(one_trainer.lock(*target, *LINUX)) == [sorted(["for-global", f"for-{name}"])], target
    checked = one_trainer.run("lock", "--check").out
    assert checked.count("is up to date") == len(CHOICES)
    assert ("has no lock for" in checked) == with_init  # The settings' other targets.


def test_init_of_a_plain_folder(project):
    project.write("requirements.txt", "torch")
    project.write(".python-version", "3.10.6\n")
    assert project.run("init", "--gpu", "no such card").code == 2
    assert project.run("init", "--gpu", "RTX 3060").code == 0
    settings = load_settings(project.root)
    assert settings.requirements == ("requirements.txt",)
    assert (settings.target.python, settings.target.gpus) == ("3.10", ("RTX 3060",))
    assert project.run("init").code == 2
    assert project.run("init", "--force").code == 0 and not load_settings(project.root).target.gpus


def test_an_upgrade_with_no_list_named_takes_the_locks_own(project, index):
    index.wheel("a1", "1.0")
    project.lock(*CPU, "a1")
    index.wheel("a1", "2.0")
    assert project.lock(*CPU).packages == {"a1": "1.0"}
    assert project.lock(*CPU, "-P", "a1").packages == {"a1": "2.0"}


def test_the_settings_python_makes_a_lock_for_another_stale(project, index):
    index.wheel("a1", "1.0")
    project.lock(*CPU, *LINUX, "a1")
    project.write("lora-env.toml", 'python = "3.12"')
    assert project.lock("--check").ids() == {"stale-lock"}


def test_lists_in_a_folder_are_not_passed_over(project):
    for name in ("base", "dev"):
        project.write(f"requirements/{name}.txt", "a1")
    for result in (project.run("init"), project.run("lock", *CPU)):
        assert result.code == 2 and "-r requirements/base.txt" in result.err


def test_more_of_uvs_table(project, index):
    for version, day in (("1.0", "2019-01-01"), ("2.0", "2021-01-01")):
        index.wheel("a1", version, at="ours", uploaded=day)
    project.environment["PLACE"] = "ours"
    table = f'exclude-newer = "2020-01-01T00:00:00Z"\nextra-index-url = ["{index.url}/${{PLACE}}"]'
    project.write("pyproject.toml", f'[tool.uv]\ndev-dependencies = ["a1"]\n{table}')
    assert project.lock(*CPU, "--group", "dev").packages == {"a1": "1.0"}


def test_an_extra_index_in_the_environment_is_not_passed_over_in_silence(project, index):
    project.environment["PIP_EXTRA_INDEX_URL"] = f"{index.url}/ours"
    assert project.lock(*CPU, "a1").ids("warning") == {"index-unused"}

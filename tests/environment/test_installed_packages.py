"""`Venv` and `Environment` read the same installed packages from a site-packages folder."""

import pytest

from lora_env.environment.environments import Environment
from lora_env.environment.overlaps import overwritten
from lora_env.environment.venvs import Venv
from lora_env.matrix.load import load_matrix
from lora_env.target import Target

LINUX_CPU = Target(os="linux", arch="x86_64", python="3.11", backend="cpu", gpus=())


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")


@pytest.fixture
def venv(tmp_path):
    write(tmp_path / "venv/pyvenv.cfg", "version = 3.11.9\n")
    venv = Venv(tmp_path / "venv")
    venv.site_packages.mkdir(parents=True)
    return venv


def link(venv, name, version, more=""):
    """Leave what `setup.py develop` leaves, and return the project's folder."""
    project = venv.path.parent / "project"
    write(project / f"{name}.egg-info/PKG-INFO", f"Name: {name}\nVersion: {version}\n{more}")
    write(venv.site_packages / f"{name}.egg-link", f"{project}\n.")
    return project


def versions(installed):
    return {name: str(package.version) for name, package in installed.items()}


def test_an_egg_link_is_seen_with_its_version_and_requirements(venv):
    project = link(venv, "My_Trainer", "2.5", "Requires-Dist: numpy<2\n")
    for old_name in ("a", "z"):
        write(project / f"{old_name}.egg-info/PKG-INFO", f"Name: {old_name}\nVersion: 1.0\n")
    for installed in (venv.installed(), Environment.at(venv.path).installed):
        assert versions(installed) == {"my-trainer": "2.5"}
        assert [str(line) for line in installed["my-trainer"].requires(LINUX_CPU)] == ["numpy<2"]


def test_a_real_copy_beats_a_later_egg_link(venv):
    write(venv.site_packages / "a-1.0.dist-info/METADATA", "Name: a\nVersion: 1.0\n")
    link(venv, "a", "2.0")
    assert versions(venv.installed()) == versions(Environment.at(venv.path).installed) == {"a": "1.0"}


def test_a_link_to_a_deleted_project_can_be_removed_but_is_not_judged(venv):
    write(venv.site_packages / "torch.egg-link", f"{venv.path / 'gone'}\n.")
    assert venv.installed()["torch"].is_linked
    assert Environment.at(venv.path).installed == {}


def test_requirements_are_read_as_headers_and_a_malformed_one_is_skipped(venv):
    metadata = (
        "Name: a\nVersion: 1.0\n"
        "Requires-Dist: broken (>=1.x.*) ; extra == 'docs'\n"
        "requires-dist: Lower_Case\n"
        "Requires-Dist: folded\n  >=2\n"
        "Requires-Dist: elsewhere ; sys_platform == 'win32'\n"
        "\nRequires-Dist: in-the-description\n"
    )
    write(venv.site_packages / "a-1.0.dist-info/METADATA", metadata)
    assert [str(line) for line in venv.installed()["a"].requires(LINUX_CPU)] == ["lower-case", "folded>=2"]


def test_a_file_shared_with_an_egg_info_install_does_not_stop_the_check(venv):
    write(venv.site_packages / "a-1.0.dist-info/RECORD", "shared/__init__.py,sha256=abc,3\n")
    write(venv.site_packages / "b-1.0.egg-info/installed-files.txt", "../shared/__init__.py\n")
    assert list(overwritten(Environment.at(venv.path), load_matrix().catalog, LINUX_CPU)) == []

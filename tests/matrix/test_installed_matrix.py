"""An installed package finds the matrix in its own data folder, and answers as a checkout does."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from support.driver import CHECKOUT, LINUX

COMMANDS = [
    ("matrix", "list", "--json"),
    ("matrix", "gpus", "--json"),
    ("lock", "--json", "--gpu", "a100", *LINUX, "torch==2.5.1", "torchvision==0.19.1"),
    ("lock", "--json", "--gpu", "rx 6800", "--os", "windows", "--python", "3.11", "torch==2.1.2", "numpy>=2"),
]


def install_into(folder):
    """Copy the package and the matrix into a folder, laid out as the wheel is."""
    package = shutil.copytree(CHECKOUT / "src" / "lora_env", folder / "lora_env")
    shutil.copytree(CHECKOUT / "matrices", package / "data" / "matrices")
    return package


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    return install_into(tmp_path_factory.mktemp("site"))


def run_installed(project, package, *arguments):
    done = subprocess.run(
        [sys.executable, "-m", "lora_env", *arguments],
        cwd=project.root,
        env={**project.environment, "PYTHONPATH": os.fspath(package.parent)},
        capture_output=True,
        check=False,
    )
    return json.loads(done.stdout)


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: " ".join(command[:2]))
def test_an_installed_package_answers_as_the_checkout_does(project, package, command):
    assert run_installed(project, package, *command) == project.run(*command).json


def test_the_installed_matrix_does_not_differ_from_the_checkouts(project, package):
    folders = str(CHECKOUT / "matrices"), str(package / "data" / "matrices")
    assert run_installed(project, package, "matrix", "diff", *folders, "--json")["entries"] == []


def test_an_edit_to_the_installed_matrix_takes_effect(project, tmp_path):
    package = install_into(tmp_path / "site")
    gpus = package / "data" / "matrices" / "gpus" / "nvidia.toml"
    gpus.write_bytes(gpus.read_bytes().replace(b'"RTX 4090"', b'"RTX 4099"'))
    assert "RTX 4099" in json.dumps(run_installed(project, package, "matrix", "gpus", "--json"))

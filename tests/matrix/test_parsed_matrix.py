"""The wheel holds the matrix parsed, and reads it with fewer checks. That must change no answer."""

import json
import os
import runpy
import shutil
import subprocess
import sys

import pytest

from support.driver import CHECKOUT, LINUX

COMMANDS = [
    ("matrix", "list", "--json"),
    ("matrix", "gpus", "--json"),
    ("matrix", "diff", str(CHECKOUT / "matrices"), "SHIPPED", "--json"),
    ("lock", "--json", "--gpu", "a100", *LINUX, "torch==2.5.1", "torchvision==0.19.1"),
    ("lock", "--json", "--gpu", "rx 6800", "--os", "windows", "--python", "3.11", "torch==2.1.2", "numpy>=2"),
]


@pytest.fixture
def package(tmp_path):
    """Laid out as the wheel is."""
    package = shutil.copytree(CHECKOUT / "src" / "lora_env", tmp_path / "site" / "lora_env")
    shutil.copytree(CHECKOUT / "matrices", package / "data" / "matrices")
    write_parsed = runpy.run_path(str(CHECKOUT / "scripts" / "wheel_hook.py"))["write_parsed"]
    write_parsed(CHECKOUT / "matrices", package / "data" / "parsed")
    return package


def installed(project, package, *arguments):
    """Its answer, and whether it parsed any TOML."""
    code = "import sys, lora_env.__main__ as m; m.main(); print('tomli' in sys.modules, file=sys.stderr)"
    arguments = [str(package / "data" / "matrices") if word == "SHIPPED" else word for word in arguments]
    environment = {**project.environment, "PYTHONPATH": os.fspath(package.parent)}
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments],
        cwd=project.root,
        env=environment,
        capture_output=True,
        check=True,
    )
    return json.loads(done.stdout), done.stderr.split()[-1] == b"True"


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: " ".join(command[:2]))
def test_it_answers_as_the_checkout_does(project, package, command):
    answer, parsed_toml = installed(project, package, *command)
    if "SHIPPED" in command:
        assert answer["entries"] == []
    else:
        assert (answer, parsed_toml) == (project.run(*command).json, False)


@pytest.mark.parametrize("harm", ["edited", "damaged"])
def test_a_file_that_was_edited_since_is_read_itself(project, package, harm):
    gpus = package / "data" / "matrices" / "gpus" / "nvidia.toml"
    if harm == "edited":
        gpus.write_bytes(gpus.read_bytes().replace(b'"RTX 4090"', b'"RTX 4099"'))
    else:
        (package / "data" / "parsed" / "gpus" / "nvidia.json").write_text("[1, {")
    answer, parsed_toml = installed(project, package, "matrix", "gpus", "--json")
    assert (parsed_toml, "RTX 4099" in json.dumps(answer)) == (True, harm == "edited")

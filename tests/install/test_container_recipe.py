"""The commands of docs/containers.md, as they stand there."""

import os
import re
import sys

import pytest

from support.driver import CHECKOUT
from support.installing import call, ok
from support.mounts import with_mounts

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the recipe is for Linux")


def test_the_image_is_built_with_no_gpu_and_starts_with_or_without_a_volume(project, pypi, tmp_path):
    page = (CHECKOUT / "docs" / "containers.md").read_text("utf-8")
    page = page.replace("--python 3.11", f"--python {sys.version_info[0]}.{sys.version_info[1]}")
    lock, build, start = re.findall(r"(?m)^(?:    |RUN |CMD )((?:\w+=\S+ )?lora-env .*)", page)
    program = project.write("../bin/lora-env", f'#!/bin/sh\nexec "{sys.executable}" -m lora_env "$@"\n')
    program.chmod(0o755)
    project.environment["PATH"] = f"{program.parent}{os.pathsep}{os.environ['PATH']}"
    project.write("requirements.txt", "torch==2.7.1")
    project.write("train.py", "import torch; print('trained with', torch.__version__)")

    image = {"VENV": str(tmp_path / "opt" / "venv")}
    ok(call(project, "sh", "-c", f"{lock} && {build}", **image))
    started = ok(call(project, "sh", "-c", start, **image)).out
    assert "nothing changed" in started and started.endswith("trained with 2.7.1\n")

    for name in ("volume", "workspace"):
        (tmp_path / name).mkdir()
    mounts = [("--bind", tmp_path / "volume", tmp_path / "workspace")]
    pod = {
        "VENV": str(tmp_path / "workspace" / "venv"),
        "UV_CACHE_DIR": str(tmp_path / "workspace" / "uv-cache"),
    }
    assert ok(with_mounts(project, mounts, "sh", "-c", start, **pod)).out.endswith("trained with 2.7.1\n")

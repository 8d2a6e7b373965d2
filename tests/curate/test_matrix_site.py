"""`matrix site`: its answers against `lock`'s. test_site_page.py drives the page itself."""

import json
import re
import subprocess
import sys

import pytest

from lora_env.matrix.judge import Judge
from lora_env.resolve.root_requirements import RootRequirement
from lora_env.resolve.stacks.ranking import Ranking
from lora_env.target import Target

CARDS = ("A100", "RTX 5090", "RTX 5060", "RX 6700 XT")


def data_of(path):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', path.read_text("utf-8"))[1])


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a site")
    filters = ["--python=3.11", "--arch=x86_64", *(f"--gpu={card}" for card in CARDS)]
    command = [sys.executable, "-m", "lora_env", "matrix", "site", ".", *filters]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder / "index.html"


@pytest.mark.slow
def test_its_answers_are_the_order_in_which_lock_tries_the_stacks(site, matrix):
    data, compared = data_of(site), 0
    for platform, by_arch in data["targets"].items():
        os, cpu = platform.split("-")
        for arch, way in ((arch, way) for arch, ways in by_arch.items() for way in ways):
            gpus = (matrix.gpus.find(next(card["name"] for card in data["cards"] if card["kind"] == arch)),)
            orders = way["pythons"]["3.11"]["orders"] if way["pythons"] else {"": [None]}
            # The older card has the most stacks, and the other two cover the extras.
            for extras, numbers in list(orders.items())[: 1 if arch == "sm_80" else None]:
                asked = {
                    name: RootRequirement(required=True) for name in ("torch", "torchvision", *extras.split())
                }
                for driver, number in zip((None, *way["drivers"]), numbers, strict=True):
                    target = Target(
                        os=os, arch=cpu, python="3.11", backend=way["backend"], gpus=gpus, driver=driver
                    )
                    fitting = Ranking(Judge(matrix, target), asked).fitting()
                    stated = [] if number is None else [data["stacks"][n]["id"] for n in data["pool"][number]]
                    assert stated == [choice.stack.id for choice in fitting if choice.stack], target
                    compared += len(stated)
    assert compared > 500


def test_it_replaces_only_its_own_page_and_writes_the_same_bytes(project):
    small = ("--gpu", "cpu", "--os", "macos", "--python", "3.11")
    assert project.run("matrix", "site", "out", *small, "--json").json["path"] == "out/index.html"
    first = (project.root / "out/index.html").read_bytes()
    assert project.run("matrix", "site", "out", *small).code == 0
    assert (project.root / "out/index.html").read_bytes() == first
    theirs = project.write("docs/index.html", "<h1>Ours</h1>")
    assert [project.run("matrix", "site", path, *small).code for path in ("docs", theirs)] == [2, 2]
    assert theirs.read_text() == "<h1>Ours</h1>"
    assert project.run("matrix", "site", "none", *small, "--python", "3.4", "--json").ids() == {"no-stack"}

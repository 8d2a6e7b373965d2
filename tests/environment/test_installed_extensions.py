"""What is read from an installed extension's binaries, and which system parts are missed."""

import os

import pytest
from packaging.version import Version

from lora_env.environment.system_parts import missing_system_parts
from lora_env.machine.host import host_os
from lora_env.matrix.load import load_matrix
from lora_env.target import Target
from support.driver import SHARED
from support.fake_binaries import elf
from support.fake_environment import FakeEnvironment, torch_files

ADD = "_ZN2at3addEv"


@pytest.mark.parametrize(
    ("version", "runtime", "expected"),
    [
        ("1.0+cu130torch2.10", "libcudart.so.12", []),
        ("1.0+cu128torch2.10", "libcudart.so.13", [("error", "cuda-mismatch")]),
        ("1.0+cu128torch2.9", "libcudart.so.12", [("warning", "torch-mismatch")]),
    ],
)
def test_the_binaries_outrank_the_label(project, version, runtime, expected):
    torch = {**torch_files("2.10.0+cu128", "12.8"), "torch/lib/libtorch_cpu.so": elf(exports=[ADD])}
    environment = FakeEnvironment(project.root / "env").add("torch", "2.10.0", files=torch)
    environment.add("runtimes", "1.0", files={f"runtimes/libcudart.so.{major}": elf() for major in (12, 13)})
    environment.add("natten", version, files={"natten/_C.so": elf(["libtorch_cpu.so", runtime], [ADD])})
    findings = project.run("check", "--venv", "env", "--gpu", "a100", "--json").json["findings"]
    assert [(f["severity"], f["id"]) for f in findings if "natten" in f["packages"]] == expected


def test_colabs_peft_and_torchao_cannot_make_a_lora(project):
    freeze = SHARED / "data/colab-freeze.txt"
    if not freeze.exists():
        pytest.skip("Colab's list is not here")
    result = project.run(
        "check", "--freeze", freeze, "--gpu", "t4", "--os", "linux", "--python", "3.13", "--json"
    )
    assert [f["packages"] for f in result.json["findings"] if f["severity"] == "error"] == [
        ["peft", "torchao"]
    ]


def system_part(how):
    return (
        f"format = 1\npackage = 'natten'\n[[system]]\nname = 'a part'\n"
        f"os = '{host_os()}'\n{how}\nversions = '>=2'\n"
        "needed-for = 'work'\ninstall.no-such-manager = 'get part{python}'\nsource = 'ours'\n"
    )


@pytest.mark.parametrize(
    ("how", "file"),
    [
        ("libraries = ['libpart.so.1']", "lib/libpart.so.1"),
        ("programs = ['part-cc']", "bin/part-cc.exe" if os.name == "nt" else "bin/part-cc"),
        ("python-header = 'Part.h'", "include/python3.12/Part.h"),
    ],
)
def test_a_missing_part_is_named_with_its_command(tmp_path, monkeypatch, how, file):
    (tmp_path / "extensions").mkdir()
    (tmp_path / "extensions/natten.toml").write_text(system_part(how))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    matrix, target = (
        load_matrix([tmp_path]),
        Target(os=host_os(), arch="x86_64", python="3.12", backend="cpu"),
    )

    def fixes(version):
        versions = {"natten": Version(version)}
        found = missing_system_parts(
            matrix, versions, target, lambda: tmp_path / "bin/python", [tmp_path / "lib"]
        )
        return [finding.fix for finding in found]

    assert (fixes("1"), fixes("2")) == ([], ["Run `get part3.12`."])
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).touch(0o755)
    assert fixes("2") == []


def test_sync_names_a_missing_part_even_if_the_download_then_fails(project, index):
    served = index.wheel("natten", "2.0")
    project.write("ours/extensions/natten.toml", system_part("libraries = ['libpart.so.1']"))
    assert project.lock("natten", "--gpu", "cpu", "--matrix", "ours").code == 0
    served.data = b"damaged"
    result = project.run("sync", "--matrix", "ours")
    assert result.code != 0
    assert result.err.count("natten needs a part to work") == 1

"""`check` reads the imports and the links of a venv or a list, and agrees with `lock` about them."""

import socket
import sys

import pytest

from support.driver import LINUX
from support.fake_binaries import elf
from support.fake_environment import FakeEnvironment, torch_files
from support.installing import install

CPU = ("--gpu", "cpu", *LINUX)
A100 = ("--gpu", "a100", *LINUX)
EMBED = {"embed/__init__.py": "from hub import fetch"}
ADD, GONE = "_ZN2at3addEv", "_ZN3c104gone4callEv"
TAG = "cp311-cp311-manylinux2014_x86_64"
IMPORTS = "import torch\nfrom . import _C"
LOADS = "import torch\ntorch.ops.load_library(find('_C'))"
SWALLOWS = "import torch\ntry:\n    torch.ops.load_library(find('_C'))\nexcept OSError:\n    pass"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the stand-ins are PyPI's Linux builds")


def check(project, *arguments):
    return project.run("check", "--json", *arguments)


def freeze(project, lines, *arguments):
    return check(project, "--freeze", project.write("freeze.txt", lines.replace(" ", "\n")), *arguments)


def faults(result):
    return [(f["severity"], *f["packages"]) for f in result.json["findings"] if f["severity"] != "note"]


@pytest.fixture
def venv(project):
    return FakeEnvironment(project.root / ".venv")


@pytest.fixture
def hub(index):
    for minor in range(6):
        index.wheel("hub", f"1.{minor}", files={"hub/__init__.py": "fetch = 1" if minor <= 2 else "get = 1"})
    index.wheel("embed", "2.0", ["hub"], files=EMBED)
    return index


def test_a_venv_is_read_offline_from_the_packages_that_nothing_requires(project, venv, index):
    venv.add("hub", "1.5").add("embed", "2.0", ["hub"], EMBED)
    result = check(project, *CPU)
    assert (result.code, faults(result), index.requests) == (1, [("error", "embed", "hub")], [])
    assert "2 modules of 2 packages" in result.json["imports"]
    venv.add("app", "1.0", ["embed"])
    assert faults(check(project, *CPU)) == []


def test_the_flag_and_the_setting_skip_it(project, venv):
    venv.add("hub", "1.5").add("embed", "2.0", ["hub"], EMBED)
    assert check(project, *CPU, "--no-import-check").code == 0
    project.write("lora-env.toml", "import-check = false")
    result = check(project, *CPU)
    assert result.code == 0 and "turned off" in result.json["imports"]


@pytest.mark.parametrize("is_locked", [True, False], ids=["lock", "list"])
def test_the_venvs_own_project_says_what_is_needed(project, venv, hub, is_locked):
    venv.add("hub", "1.5").add("embed", "2.0", ["hub"], EMBED)
    project.write("requirements.txt", "embed==2.0\nhub==1.5")
    project.write("train.py", "import hub")
    if is_locked:
        assert faults(project.lock(*CPU)) == [("warning", "embed", "hub")]
        assert faults(freeze(project, "embed==2.0 hub==1.5", *CPU)) == [("warning", "embed", "hub")]
    script, project.root = project.root / "train.py", project.root.parent
    assert faults(check(project, "--venv", venv.root, *CPU)) == [("warning", "embed", "hub")]
    script.write_text("import embed")
    assert faults(check(project, "--venv", venv.root, *CPU)) == [("error", "embed", "hub")]


def test_a_fault_is_said_once(project, venv):
    venv.add("hub", "1.5").add("embed", "2.0", ["hub<1.3"], EMBED)
    assert faults(check(project, *CPU)) == [("error", "embed", "hub")]


def test_a_list_is_read_from_its_wheels_and_absence_proves_nothing(project, hub):
    assert faults(freeze(project, "embed==2.0 hub==1.5", *CPU)) == [("error", "embed", "hub")]
    assert faults(freeze(project, "embed==2.0 hub==1.2", *CPU)) == []
    result = freeze(project, "embed==2.0 private==1.0", *CPU)
    assert faults(result) == [] and "not read: private" in result.json["imports"]


def test_of_a_huge_list_only_what_trainers_use_is_read(project, hub):
    hub.wheel("peft", "0.17.0", ["hub"], files={"peft/__init__.py": "from hub import fetch"})
    others = " ".join(f"other{number}==1.0" for number in range(700))
    result = freeze(project, f"embed==2.0 hub==1.5 peft==0.17.0 {others}", *CPU)
    assert faults(result) == [("error", "peft", "hub")] and not hub.asked("other")


@pytest.mark.parametrize("way", ["offline", pytest.param("silent", marks=pytest.mark.slow)])
def test_without_an_index_the_rest_is_still_said(project, index, way):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/simple"
        options = ("--offline",) if way == "offline" else ("--index-url", url)
        result = freeze(project, "torch==2.5.1 torchvision==0.21.0", *A100, *options)
    assert (result.ids(), result.ids("note"), index.requests) == ({"torch-mismatch"}, {"imports-unread"}, [])


def test_fix_holds_the_provider_at_the_nearest_release_that_has_the_name(project, hub):
    install(project, "embed", "hub==1.5")
    result = check(project, "--gpu", "cpu", "--fix", "--yes")
    assert (result.code, project.installed) == (0, {"embed": "2.0", "hub": "1.2"})


def test_a_module_of_no_known_package_does_not_lead_to_fix(project, venv):
    venv.add("embed", "2.0", files=EMBED)
    result = project.run("check", *CPU)
    assert result.code == 1 and "missing-module" in result.out and "--fix" not in result.out


@on_linux
def test_an_import_that_nothing_mends_leaves_the_other_repairs(project, pypi):
    pypi.wheel("hub", "1.5")
    pypi.wheel("embed", "2.0", ["hub"], files=EMBED)
    install(project, "embed", "hub", "torch==2.5.1", "torchvision==0.21.0", "numpy==1.26.4", "setuptools")
    result = check(project, "--gpu", "a100", "--fix", "--yes")
    assert project.installed["torchvision"] == "0.20.1"
    assert [fault for fault in faults(result) if fault[0] == "error"] == [("error", "embed", "hub")]


@on_linux
def test_fix_adds_the_package_that_the_matrix_names(project, index):
    index.wheel("packaging", "24.0")
    index.wheel("embed", "2.0", files={"embed/__init__.py": "import packaging"})
    install(project, "embed")
    assert check(project, "--gpu", "cpu", "--fix", "--yes").code == 0
    assert project.installed == {"embed": "2.0", "packaging": "24.0"}


def codec_files(code, symbol):
    return {"codec/__init__.py": code, "codec/_C.abi3.so": elf(["libtorch_cpu.so"], [symbol])}


def torch_with(version, *symbols):
    return {**torch_files(f"{version}+cu128", "12.8"), "torch/lib/libtorch_cpu.so": elf(exports=symbols)}


@pytest.fixture
def torch(index):
    index.wheel("torch", "2.10.0", tag=TAG, files=torch_with("2.10.0", ADD))
    return index


def lock(project, *lines):
    return project.lock(*A100, "--no-torchvision", *lines)


@pytest.mark.parametrize(
    ("code", "severity"),
    [(IMPORTS, "error"), (LOADS, "error"), (SWALLOWS, "warning")],
    ids=["imports", "loads", "swallows"],
)
def test_a_broken_link_is_an_error_only_if_the_import_fails(project, venv, torch, code, severity):
    torch.wheel("codec", "1.0", tag=TAG, files=codec_files(code, GONE))
    venv.add("torch", "2.10.0", files=torch_with("2.10.0", ADD))
    venv.add("codec", "1.0", files=codec_files(code, GONE))
    lines = ("torch==2.10.0", "codec==1.0")
    for result in (check(project, *A100), freeze(project, " ".join(lines), *A100), lock(project, *lines)):
        assert (result.code, faults(result)) == (severity == "error", [(severity, "codec", "torch")])


def test_an_unpinned_extension_moves_only_if_its_import_fails(project, torch):
    torch.wheel("codec", "1.0", tag=TAG, files=codec_files(LOADS, ADD))
    torch.wheel("codec", "2.0", tag=TAG, files=codec_files(LOADS, GONE))
    assert lock(project, "torch==2.10.0", "codec").packages["codec"] == "1.0"
    torch.wheel("codec", "3.0", tag=TAG, files=codec_files(SWALLOWS, GONE))
    torch.requests.clear()
    assert lock(project, "torch==2.10.0", "codec", "--upgrade").packages["codec"] == "3.0"
    assert not torch.asked("torch-2.10.0")


def test_torch_moves_for_a_pinned_extension(project, torch):
    torch.wheel("torch", "2.8.0", tag=TAG, files=torch_with("2.8.0", ADD, GONE))
    torch.wheel("codec", "1.0", tag=TAG, files=codec_files(LOADS, GONE))
    assert lock(project, "torch", "codec==1.0").packages["torch"] == "2.8.0"


@on_linux
def test_fix_moves_an_extension_to_a_release_that_links(project, index):
    tag = "py3-none-manylinux2014_x86_64.manylinux2014_aarch64"
    index.wheel("torch", "2.10.0", tag=tag, files=torch_with("2.10.0", ADD))
    for version, symbol in (("1.0", GONE), ("2.0", ADD)):
        code = "import torch\nclass Ops: load_library = str\nOps.load_library('_C')"
        index.wheel("codec", version, tag=tag, files=codec_files(code, symbol))
    install(project, "torch", "codec==1.0")
    result = check(project, "--gpu", "a100", "--fix", "--yes")
    assert (result.code, project.installed) == (0, {"torch": "2.10.0", "codec": "2.0"}), result.out

"""`lock --allow-unlisted`: a release that the matrix lacks is read, judged as any other, and marked."""

import sys

import pytest

from lora_env.machine.host import host_arch, host_python
from support.driver import A100, LINUX
from support.fake_releases import WINDOWS, publish, publish_bitsandbytes

FLAG = "--allow-unlisted"
ON_WINDOWS = ("--gpu", "rtx 4090", "--os", "windows", "--arch", "x86_64", "--python", "3.11")


def warnings(result):
    return [f["message"] for f in result.json["findings"] if f["id"] == "unverified"]


@pytest.mark.slow
def test_a_new_release_is_locked_with_the_companions_built_for_it(project, pypi):
    publish(pypi, 0)
    publish(pypi, 1, cuda="12.9", codes=("sm_90",))
    assert project.lock("torch", *A100, "-o", "listed").packages["torch"] == "2.10.0"

    result = project.lock("torch", "torchvision", "xformers", *A100, FLAG)
    assert result.packages == {"torch": "7.0.0", "torchvision": "5.0.0", "xformers": "3.0", "triton": "9.0.0"}
    assert result.json["locks"][0]["unlisted"] == {
        "torch": "7.0.0+cu128",
        "torchvision": "5.0.0",
        "xformers": "3.0",
    }
    assert result.json["locks"][0]["summary"]["evidence"].startswith("unlisted")
    assert len(warnings(result)) == 1
    assert project.only_lock.stack == "torch7.0.0-cu128-linux-x86_64"
    assert not project.only_lock.edited


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        (("torch==7.0.0", "--gpu", "t4"), "gpu-unsupported"),
        (("torch==7.1.0", "--gpu", "a100", "--driver", "550"), "driver-too-old"),
        (("torch==7.0.0", "xformers==3.1", "--gpu", "a100"), "torch-mismatch"),
        (("torch==7.0.0", "bitsandbytes==9.0", "--gpu", "a100"), None),
        (("torch==7.1.0", "bitsandbytes==9.0", "--gpu", "a100"), "bitsandbytes-binary"),
    ],
)
def test_it_is_judged_as_a_listed_release_is(project, pypi, arguments, fault):
    publish(pypi, 0)
    publish(pypi, 1, cuda="13.0")
    publish_bitsandbytes(pypi, "9.0", "128")
    result = project.lock(*arguments, *LINUX, FLAG)
    assert (result.code, len(project.lockfiles)) == ((1, 0) if fault else (0, 1)), result.out
    assert fault in result.ids() if fault else not result.ids()


@pytest.mark.slow
@pytest.mark.parametrize(("codes", "code"), [(("sm_80", "sm_90"), 1), (("sm_80", "compute_90"), 0)])
def test_ptx_serves_a_card_newer_than_any_binary_code(project, index, codes, code):
    publish(index, 0, codes=codes)
    result = project.lock("torch==7.0.0", "--gpu", "rtx 5090", *LINUX, FLAG)
    assert (result.code, result.ids()) == (code, {"gpu-unsupported"} if code else set())


def test_other_commands_judge_the_lock_by_its_own_facts_without_the_network(project, index):
    publish(index, 0)
    assert project.lock("torch", *A100, FLAG).code == 0
    (path,) = project.lockfiles
    before = path.read_bytes()
    index.requests.clear()

    assert project.run("check", path, "--gpu", "t4", "--json").ids() == {"gpu-unsupported"}
    for command in (("check", path), ("lock", "--check"), ("lock", "torch", *A100)):
        result = project.run(*command, "--json")
        assert result.code == 0, result.out
        assert ["does not list torch 7.0.0+cu128" in message for message in warnings(result)] == [True]
    assert (path.read_bytes(), index.requests) == (before, [])
    stale = project.lock("torch", "numpy", *A100, "--check")
    assert stale.json["findings"][0]["fix"].endswith(FLAG)

    path.write_bytes(before.replace(b'flavour = "cu128"\nbackends', b'flavour = "cuda"\nbackends'))
    damaged = project.run("check", path)
    assert damaged.code == 2
    assert "unlisted, stack: `flavour`" in damaged.out + damaged.err


@pytest.mark.skipif((sys.platform, host_arch()) != ("linux", "x86_64"), reason="the wheels are for Linux")
def test_sync_installs_it_only_for_a_card_that_it_serves(project, index):
    publish(index, 0, pythons=[host_python()])
    assert project.lock("torchvision", "--gpu", "a100", FLAG).code == 0
    (path,) = project.lockfiles
    assert project.sync(path, "--gpu", "t4").ids() == {"gpu-unsupported"}
    result = project.sync("--gpu", "h100", "--no-import-test")
    assert (result.code, len(warnings(result))) == (0, 1), result.out
    assert project.installed == {"torch": "7.0.0", "torchvision": "5.0.0", "triton": "9.0.0"}
    assert project.run("check", path, "--venv", ".venv").code == 0


def test_the_mark_goes_once_the_matrix_lists_the_release(project, index):
    publish(index, 0)
    pins = project.lock("torch", *A100, FLAG).packages
    assert project.run("matrix", "add", "torch==7.0.0", "--matrix", "mine").code == 0
    result = project.lock("torch", *A100, "--matrix", "mine")
    assert (result.packages, warnings(result), project.only_lock.unlisted) == (pins, [], None)


def test_a_new_companion_of_a_listed_torch(project, pypi):
    publish_bitsandbytes(pypi, "9.0", "128")
    publish_bitsandbytes(pypi, "9.1", "130")
    result = project.lock("torch==2.10.0", "bitsandbytes", *A100, FLAG)
    assert result.json["locks"][0]["unlisted"] == {"bitsandbytes": "9.0"}
    assert project.only_lock.unlisted.stack is None
    assert len(warnings(project.run("check", "--json", *project.lockfiles))) == 1


def test_a_lock_that_takes_nothing_unlisted_is_the_same_as_without_the_flag(project, pypi):
    publish(pypi, 0)
    publish_bitsandbytes(pypi, "9.0", "128")
    pypi.wheel("torchaudio", "9.0", files={"torchaudio/version.py": "not Python ("})
    assert project.lock("torch==2.10.0", *A100, FLAG).ids("warning") == {"unreadable-wheel"}
    project.lock("torch==2.10.0", *A100, "-o", "plain")
    (path,) = project.lockfiles
    assert path.read_bytes() == (project.root / "plain" / path.name).read_bytes()
    assert not pypi.asked("torch-7.0.0")


@pytest.mark.slow
def test_on_windows_the_cuda_build_is_read_from_its_flavours_index(project, index):
    publish(index, 0, cuda="13.4")
    publish(index, 0, cuda=None, platform=WINDOWS)
    refused = project.lock("torch==7.0.0", *ON_WINDOWS, FLAG)
    assert (refused.code, refused.ids()) == (1, {"cpu-build"})

    publish(index, 1, cuda="13.4")
    publish(index, 1, cuda=None, platform=WINDOWS)
    publish(index, 1, cuda="13.4", platform=WINDOWS, flavour="cu134")
    project.environment["LORA_ENV_CACHE_DIR"] += "-later"
    result = project.lock("torch==7.1.0", "torchvision", *ON_WINDOWS, FLAG)
    assert result.packages == {"torch": "7.1.0+cu134", "torchvision": "5.1.0+cu134"}
    assert project.run("check", *project.lockfiles, "--gpu", "t4", "--json").ids() == {"gpu-unsupported"}


@pytest.mark.slow
def test_an_index_that_does_not_answer_is_a_failure_and_not_a_reason_for_an_older_torch(project, index):
    publish(index, 0, cuda=None, platform=WINDOWS)
    assert project.lock("torch>=7", *ON_WINDOWS, FLAG).code == 1
    project.environment["LORA_ENV_PYTORCH_INDEX_URL"] = f"{index.url}/not-yet-cached"
    result = project.lock("torch", *ON_WINDOWS, FLAG, "--offline")
    assert (result.code, result.ids(), project.lockfiles) == (3, {"network"}, [])
    assert "not-yet-cached/cu126/torch" in result.json["findings"][0]["message"]

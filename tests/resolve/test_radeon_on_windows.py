"""Which of ROCm and ZLUDA a Radeon gets on Windows, and what is taken from AMD's index."""

import pytest
from werkzeug import Response

XTX = ("--gpu", "7900xtx", "--os", "windows")
PY312 = ("--python", "3.12")


@pytest.fixture(autouse=True)
def amd(index):
    """AMD's 7.14.0 beside a later patch release on the same pages, and what ZLUDA's torch needs."""
    for name in ("filelock", "fsspec", "jinja2", "networkx", "numpy", "pillow", "sympy", "typing-extensions"):
        index.wheel(name, "80.0")
    index.wheel("setuptools", "80.0")
    for label in ("rocm7.14.0", "rocm7.14.1"):
        extras = [f"amd-torch-device-{arch}; extra == 'device-{arch}'" for arch in ("gfx1100", "gfx1201")]
        index.wheel("torch", f"2.12.0+{label}", extras, at="amd")
        index.wheel("torchvision", f"0.27.0+{label}", ["torch"], at="amd")
        for arch in ("gfx1100", "gfx1201"):
            index.wheel(f"amd-torch-device-{arch}", f"2.12.0+{label}", at="amd")
    return index


def backend_of(result):
    assert result.code == 0, result.out
    return result.json["locks"][0]["backend"]


def test_rdna4_gets_amds_build_with_triton_and_one_release_of_rocm(project, amd):
    amd.wheel("triton-windows", "3.7.0.post26")
    result = project.lock(
        "--gpu", "9070xt", "--os", "windows", *PY312, "torch", "torchvision", "triton-windows"
    )
    assert result.packages == {
        "amd-torch-device-gfx1201": "2.12.0+rocm7.14.0",
        "torch": "2.12.0+rocm7.14.0",
        "torchvision": "0.27.0+rocm7.14.0",
        "triton-windows": "3.7.0.post26",
    }
    assert "no HIP SDK" in result.json["locks"][0]["summary"]["driver"]


@pytest.mark.parametrize(
    "arguments",
    [
        ("--gpu", "RX 6800", "--os", "windows", *PY312, "torch"),
        (*XTX, "--python", "3.10", "torch"),
        (*XTX, *PY312, "torch==2.7.1", "--loosen"),
        (*XTX, *PY312, "needs-old-torch"),
    ],
)
def test_zluda_stays_for_older_cards_pythons_and_pins(project, amd, arguments):
    amd.wheel("needs-old-torch", "1.0", ["torch<2.8"])
    amd.wheel("torch", "2.7.1")
    result = project.lock(*arguments)
    assert (backend_of(result), result.packages["torch"]) == ("zluda", "2.7.1+cu118")
    assert result.json["locks"][0]["summary"]["backend"].startswith("zluda")


def test_an_existing_zluda_lock_stays_until_rocm_is_asked_for(project):
    assert backend_of(project.lock(*XTX, *PY312, "--backend", "zluda", "torch")) == "zluda"
    before = project.lockfiles[0].read_bytes()
    assert backend_of(project.lock(*XTX, *PY312, "torch")) == "zluda"
    assert project.lock(*XTX, *PY312, "torch", "--check").code == 0
    assert [path.read_bytes() for path in project.lockfiles] == [before]
    assert backend_of(project.lock(*XTX, *PY312, "--backend", "rocm", "torch")) == "rocm"


def test_an_index_that_does_not_answer_is_no_reason_for_zluda(project, amd):
    amd.failures = [Response(status=502, headers={"Retry-After": "0"}) for _ in range(40)]
    result = project.run("lock", *XTX, *PY312, "torch")
    assert (result.code, project.lockfiles) == (3, [])
    assert "--backend zluda" in result.out + result.err


def test_directml_gets_the_cpu_build_that_it_pins(project, amd):
    amd.wheel("torch", "2.4.1")
    amd.wheel("torchvision", "0.19.1", ["torch==2.4.1"])
    amd.wheel("torch-directml", "0.2.5.dev240914", ["torch==2.4.1", "torchvision==0.19.1"])
    result = project.lock(*XTX, *PY312, "torch-directml")
    assert (backend_of(result), result.packages["torch"]) == ("cpu", "2.4.1")
    assert "cpu-build" in result.ids("note")

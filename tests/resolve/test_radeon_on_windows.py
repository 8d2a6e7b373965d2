"""Which of ROCm and ZLUDA a Radeon gets on Windows, and what is taken from AMD's index."""

import pytest
from werkzeug import Response

from lora_env.index.sources import Sources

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


def test_rocm_10_comes_first_and_only_a_file_with_no_recorded_hash_is_hashed(project, amd):
    where = {"at": "amd", "tag": "cp312-cp312-win_amd64", "hashed": False}
    amd.wheel("torch", "2.13.0+rocm10.0.0", ["amd-torch-device-gfx1100; extra == 'device-gfx1100'"], **where)
    kernels = amd.wheel("amd-torch-device-gfx1100", "2.13.0+rocm10.0.0", **where)
    assert backend_of(project.lock(*XTX, *PY312, "torch", "--no-import-check")) == "rocm"
    assert [package.files[0].sha256 for package in project.only_lock.packages] == [
        kernels.sha256,
        "4ff21da558065d6c28773f9053eadec4897c579e1f34f623db3825755198b164",
    ]


def test_each_release_of_rocm_is_looked_for_at_its_own_address(matrix, monkeypatch):
    monkeypatch.delenv("LORA_ENV_AMD_INDEX_URL", raising=False)
    with Sources(matrix.catalog.indexes, mirrors={}, offline=True) as sources:
        assert "whl-next" in sources.index("amd/rocm10.0.0").url
        assert "whl-multi-arch" in sources.index("amd/rocm7.14.0").url


def test_the_780m_gets_amds_build_on_linux_too(project, amd):
    triton = "3.7.0+git1a2b3c.rocm7.14.0"
    amd.folders["amd"]["torch"].clear()
    needs = [f"triton=={triton}", "amd-torch-device-gfx1103; extra == 'device-gfx1103'"]
    amd.wheel("torch", "2.12.0+rocm7.14.0", needs, at="amd")
    amd.wheel("amd-torch-device-gfx1103", "2.12.0+rocm7.14.0", at="amd")
    amd.wheel("triton", triton, at="amd")
    packages = project.lock("--gpu", "780m", "--os", "linux", "--arch", "x86_64", *PY312, "torch").packages
    assert (packages["triton"], "amd-torch-device-gfx1103" in packages) == (triton, True)


def test_a_lock_for_a_name_that_has_become_ambiguous_is_still_checked(project):
    assert project.lock("--gpu", "780m", "--os", "windows", *PY312, "filelock").code == 0
    (path,) = project.lockfiles
    path.write_text(path.read_text().replace("780M", "840M").replace("gfx1103", "gfx1152"))
    assert project.run("check", path).code == 0

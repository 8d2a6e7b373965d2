"""Reading what a wheel was built for, from wheels laid out as the real ones are."""

import json

import pytest

from lora_env.matrix.load import Matrix
from support.fake_releases import fatbin

LINUX = "cp311-cp311-manylinux_2_28_x86_64"


@pytest.fixture
def read(project):
    def builds(package):
        result = project.run("matrix", "add", "--new", "--matrix", "mine")
        assert result.code == 0, result.out + result.err
        (by_platform,) = Matrix([project.root / "mine"]).builds(package).values()
        return by_platform

    return builds


@pytest.mark.slow
def test_torch(index, read):
    files = {
        "torch/version.py": "import sys; sys.exit(1)\ncuda: 'str | None' = '13.0'\n",
        "torch/include/ATen/cuda/CUDAConfig.h": "arch=compute_120,code=sm_120;arch=compute_75,code=sm_75",
    }
    index.wheel(
        "torch", "3.0", ["sympy>=1", "triton==4.0", "cuda-toolkit[cublas]==13.0"], tag=LINUX, files=files
    )
    index.wheel("torch", "3.0", tag="cp310-cp310-win_amd64", files={"torch/version.py": "cuda = None"})
    index.wheel(
        "cuda-toolkit", "13.0", ["nvidia-cublas==13.1; extra == 'cublas'", "nvidia-npp==1; extra == 'npp'"]
    )
    linux, windows = read("torch").values()
    assert (linux.flavour.name, linux.architectures, linux.pythons) == (
        "cu130",
        ("sm_75", "sm_120"),
        ("3.11",),
    )
    assert linux.requires == ("nvidia-cublas==13.1", "triton==4.0")
    assert (windows.flavour.name, windows.pythons) == ("cpu", ("3.10",))
    index.requests.clear()
    assert read("torch")["linux-x86_64"] == linux
    assert not index.asked(".whl")


@pytest.mark.slow
def test_xformers_is_believed_over_its_metadata(index, read):
    record = {
        "version": {"cuda": 1201, "torch": "2.5.1+cu121"},
        "env": {"TORCH_CUDA_ARCH_LIST": "7.5 8.0+PTX 9.0a"},
    }
    index.wheel(
        "xformers", "1.0", ["torch>=2"], tag=LINUX, files={"xformers/cpp_lib.json": json.dumps(record)}
    )
    index.wheel("xformers", "2.0")
    (build,) = read("xformers").values()
    assert (str(build.version), str(build.torch), build.flavour.name) == ("1.0", "==2.5.1", "cu121")
    assert build.architectures == ("sm_75", "sm_80", "sm_90a", "compute_80")


@pytest.mark.slow
def test_a_bitsandbytes_for_any_platform_serves_only_linux(index, read):
    files = {
        "bitsandbytes/libbitsandbytes_cuda118.so": fatbin((2, 75), (1, 75)),
        "bitsandbytes/libbitsandbytes_cuda118_nocublaslt.so": fatbin((2, 60)),
    }
    index.wheel("bitsandbytes", "0.41.9", files=files)
    builds = read("bitsandbytes")
    assert builds["linux-x86_64"].libraries == {"cu118": ("sm_60", "sm_75", "compute_75")}
    assert builds["windows-x86_64"].libraries == builds["linux-aarch64"].libraries == {}

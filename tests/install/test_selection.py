"""Which shipped lock each kind of machine gets."""

import pytest
from packaging.version import Version

from lora_env.install.selection import Selector
from lora_env.lockfile.folder import LockFolder
from lora_env.lockfile.model import LockedPackage
from lora_env.machine.detect import DetectedGpu, Machine
from lora_env.values import replace
from support.driver import CHECKOUT

SHIPPED = LockFolder(CHECKOUT / "lockfiles").locks


def selector(matrix, platform, *names):
    gpus = [matrix.gpus.find(name) for name in names]
    found = tuple(
        DetectedGpu(gpu, n, None, None, matrix.gpus.is_integrated(gpu)) for n, gpu in enumerate(gpus)
    )
    return Selector(matrix, Machine(*platform.split("-"), "3.12", found, ()), None)


@pytest.mark.parametrize(
    ("platform", "cards", "expected"),
    [
        ("linux-x86_64", ["4090"], "cuda-cu128"),
        ("linux-x86_64", ["P40"], "cuda-cu126"),
        ("linux-x86_64", ["GTX 1080", "3090"], "cuda-cu126"),
        ("linux-x86_64", ["780M", "4060"], "cuda-cu128"),
        ("linux-x86_64", ["RX 6700 XT"], "rocm-rocm7.2"),
        ("linux-x86_64", ["RX 580"], None),
        ("linux-aarch64", ["GB10"], "cuda-cu132"),
        ("windows-x86_64", ["5070"], "cuda-cu128"),
        ("windows-x86_64", ["GTX 1060"], "cuda-cu126"),
        ("windows-x86_64", ["RX 7800 XT"], "zluda-cu118"),
        ("windows-x86_64", ["RX 580"], None),
        ("windows-x86_64", ["Arc A750"], "xpu-xpu"),
        ("macos-arm64", ["M4"], "mps-mps"),
    ],
)
def test_the_lock_that_fits(matrix, platform, cards, expected):
    best = selector(matrix, platform, *cards).candidates(SHIPPED, "")[0]
    assert (None if best.errors else best.path.stem) == (expected and f"{platform}-{expected}-py3.12")


def test_a_lock_of_amds_windows_build_serves_only_the_gpus_whose_kernels_it_holds(matrix):
    path, lock = next((path, lock) for path, lock in SHIPPED.items() if lock.zluda)
    torch = LockedPackage(name="torch", version=Version("2.12.0+rocm7.14.0"), source="amd/rocm7.14.0")
    lock = replace(
        lock, target=replace(lock.target, backend="rocm", zluda=None), packages=(torch,), zluda=None
    )
    assert selector(matrix, "windows-x86_64", "RX 7900 XT").fit(path, lock).errors == []
    assert [error.id for error in selector(matrix, "windows-x86_64", "RX 7600").fit(path, lock).errors] == [
        "gpu-unsupported"
    ]

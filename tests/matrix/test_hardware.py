"""What the judge says about cards on which a build loads and still cannot train."""

from pathlib import Path

import pytest
from packaging.version import Version

from lora_env.install.selection import Selector
from lora_env.lockfile.model import Lock, LockedInputs, LockedPackage
from lora_env.machine.detect import Machine
from lora_env.machine.targets import resolve_target
from lora_env.matrix.judge import Judge
from lora_env.resolve.root_requirements import RootRequirement
from lora_env.resolve.stacks.ranking import Ranking
from lora_env.target import TargetSpec


def judge_for(matrix, gpu, os="linux", arch="x86_64", **more):
    spec = TargetSpec(gpus=(gpu,), os=os, arch=arch, python="3.12", **more)
    return Judge(matrix, resolve_target(spec, matrix, lambda: Machine("", "", "", (), ())).target)


def verdict(judge, pins):
    versions = {name: Version(version) for name, version in (pin.split("==") for pin in pins.split())}
    return {(finding.id, finding.severity) for finding in judge.findings(versions)}


def best_torch(judge, *names):
    asked = {name: RootRequirement(required=True) for name in ("torch", *names)}
    return next(Ranking(judge, asked).fitting()).torch


@pytest.mark.parametrize(("gpu", "arch"), [("gb10", "aarch64"), ("b300", "x86_64")])
def test_a_card_that_cuda_12_8_cannot_compile_for(matrix, gpu, arch):
    judge = judge_for(matrix, gpu, arch=arch)
    assert verdict(judge, "torch==2.11.0+cu128") == {("gpu-unsupported", "error")}
    assert verdict(judge, "torch==2.11.0+cu130") == set()
    assert best_torch(judge).local.startswith("cu13")
    assert ("driver-too-old", "error") in verdict(
        judge_for(matrix, gpu, arch=arch, driver="575"), "torch==2.8.0+cu129"
    )


@pytest.mark.parametrize(
    ("gpus", "arch", "platform"),
    [
        (("gb10",), "", "linux-aarch64"),
        (("GH200", "Orin"), "", "linux-aarch64"),
        (("gb10",), "x64", "linux-x86_64"),
    ],
)
def test_a_gpu_that_is_built_into_an_arm_machine_implies_its_platform(matrix, gpus, arch, platform):
    resolved = resolve_target(TargetSpec(gpus=gpus, arch=arch), matrix, lambda: Machine("", "", "", (), ()))
    assert resolved.target.platform == platform


@pytest.mark.parametrize("gpu", ["mi50", "RX Vega 56"])
def test_rocblas_has_nothing_for_vega_from_rocm_6_4(matrix, gpu):
    judge = judge_for(matrix, gpu)
    assert best_torch(judge).local == "rocm6.3"
    for build in ("2.9.1+rocm6.4", "2.10.0+rocm7.0", "2.12.1+rocm7.2"):
        assert verdict(judge, f"torch=={build}") == {("gpu-unsupported", "error")}


@pytest.mark.parametrize(
    ("gpu", "bitsandbytes", "works"),
    [
        ("RX 6800", "0.49.2", False),
        ("RX 6800", "0.50.1", False),
        ("RX 6800", "0.50.2", True),
        ("RX 6700 XT", "0.49.2", False),
        ("RX 6700 XT", "0.50.2", True),
        ("RX 7600", "0.49.2", False),
        ("RX 7600", "0.50.0", True),
        ("RX 7900 XTX", "0.49.2", True),
    ],
)
def test_bitsandbytes_needs_rocm_kernels_for_the_card(matrix, gpu, bitsandbytes, works):
    found = verdict(judge_for(matrix, gpu), f"torch==2.12.1+rocm7.2 bitsandbytes=={bitsandbytes}")
    assert found == (set() if works else {("bitsandbytes-binary", "error")})


def test_no_rocm_library_of_bitsandbytes_is_recorded_without_its_kernels(matrix):
    builds = [build for platforms in matrix.builds("bitsandbytes").values() for build in platforms.values()]
    kernels = [kernels for build in builds for name, kernels in build.libraries.items() if "rocm" in name]
    assert len(kernels) > 30
    assert all(kernels)


@pytest.mark.parametrize(
    ("gpu", "os", "pins", "expected"),
    [
        ("5090", "windows", "torch==2.10.0+cu128 xformers==0.0.35", {("gpu-unsupported", "error")}),
        ("5090", "windows", "torch==2.10.0+cu128 xformers==0.0.35 flash-attn==2.8.3+cu128torch2.10", set()),
        ("4090", "windows", "torch==2.10.0+cu128 xformers==0.0.35", set()),
        ("5090", "linux", "torch==2.10.0 xformers==0.0.35", {("gpu-limited", "warning")}),
        ("t4", "linux", "torch==2.7.1 triton==3.3.1", {("gpu-limited", "warning")}),
        ("t4", "linux", "torch==2.8.0 triton==3.4.0", set()),
        ("b300", "linux", "torch==2.9.1+cu130 triton==3.5.1", {("gpu-limited", "warning")}),
        ("b300", "linux", "torch==2.10.0+cu130 triton==3.6.0", set()),
    ],
)
def test_operators_that_a_card_lacks(matrix, gpu, os, pins, expected):
    assert verdict(judge_for(matrix, gpu, os), pins) == expected


def test_xformers_for_an_rtx_50_on_windows_is_refused_but_an_existing_lock_installs(project, matrix):
    result = project.lock("torch", "xformers", "--gpu", "5090", "--os", "windows", "--python", "3.12")
    assert (result.code, result.ids()) == (1, {"gpu-unsupported"})
    assert "SDPA" in result.out
    target = judge_for(matrix, "5090", "windows").target
    packages = tuple(
        LockedPackage(name=name, version=Version(version), source="pypi")
        for name, version in (("torch", "2.10.0+cu128"), ("xformers", "0.0.35"))
    )
    lock = Lock(target=target, stack=None, flavour="cu128", inputs=LockedInputs(digest=""), packages=packages)
    match = Selector(matrix, Machine("windows", "x86_64", "3.12", (), ()), target.gpus).fit(Path("a"), lock)
    assert [f.severity for f in match.findings if f.id == "gpu-unsupported"] == ["warning"]


def test_a_caution_never_keeps_a_package_out_of_a_lock(project, pypi):
    result = project.lock("torch==2.7.1", "--gpu", "t4", "--os", "linux", "--python", "3.11")
    assert (result.packages["triton"], result.ids("warning")) == ("3.3.1", {"gpu-limited"})


def test_bitsandbytes_takes_rocm_10_for_hip_7_15(matrix):
    judge = judge_for(matrix, "9070xt", "windows")
    assert verdict(judge, "torch==2.13.0+rocm10.0.0 bitsandbytes==0.50.2") == set()
    assert str(best_torch(judge, "bitsandbytes")) == "2.13.0+rocm10.0.0"

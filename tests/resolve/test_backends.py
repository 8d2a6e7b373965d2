"""Every backend, locked from any machine, and the indexes that their builds come from."""

import shutil

import pytest
from packaging.requirements import Requirement
from werkzeug import Response

from lora_env.lockfile.format import read_lock
from support.driver import A100, LINUX

WINDOWS = ("--os", "windows", "--python", "3.11")
ORDINARY = (
    "filelock",
    "fsspec",
    "jinja2",
    "networkx",
    "numpy",
    "pillow",
    "setuptools",
    "sympy",
    "typing-extensions",
)


@pytest.fixture
def ordinary(index, matrix):
    """A release of everything that the recorded wheels need from PyPI."""
    for name in ORDINARY:
        for version in ("1.13.1", "1.26.4", "10.0", "80.0"):
            index.wheel(name, version)
    index.wheel("prodigyopt", "1.1.2")
    for record in matrix.records("pytorch/xpu", "torch", "windows-x86_64"):
        for needed in map(Requirement, record.requires):
            if "triton" not in needed.name and str(needed.specifier).startswith("=="):
                index.wheel(needed.name, str(needed.specifier)[2:])
    return index


@pytest.mark.parametrize(
    ("arguments", "backend", "flavour"),
    [
        (("--gpu", "RTX 3060", *WINDOWS), "cuda", "cu126"),
        (("--gpu", "5090", *WINDOWS), "cuda", "cu128"),
        (("--gpu", "GTX 1080", *WINDOWS, "--driver", "581.15"), "cuda", "cu126"),
        (("--gpu", "RTX 2060", "--gpu", "5090", *WINDOWS), "cuda", "cu128"),
        (("--gpu", "RX 7900 XTX", *LINUX), "rocm", "rocm7.2"),
        (("--gpu", "RX 6800", *WINDOWS), "zluda", "cu118"),
        (("--gpu", "Arc B580", *WINDOWS), "xpu", "xpu"),
        (("--gpu", "cpu", *LINUX), "cpu", "cpu"),
    ],
)
def test_recorded_builds_lock_with_no_request_to_their_index(
    project, ordinary, matrix, arguments, backend, flavour
):
    packages = project.lock(*arguments, "torch", "torchvision").packages
    lock = project.only_lock
    assert (lock.target.backend, lock.flavour) == (backend, flavour)
    assert packages["torch"].endswith(f"+{flavour}")
    assert packages["torchvision"].endswith(f"+{flavour}")
    assert not any(name.startswith("nvidia") for name in packages)
    assert not ordinary.asked("/whl/")
    for package in lock.packages:
        if package.source != "pypi":
            records = matrix.records(package.source, package.name, lock.target.platform)
            assert any((package.files[0].name, package.files[0].sha256) in record.files for record in records)


def test_apple_implies_its_platform(project, pypi):
    result = project.lock("--gpu", "m2", "--python", "3.11", "torch", "torchvision")
    assert result.json["locks"][0]["path"] == "lockfiles/macos-arm64-mps-mps-py3.11.toml"
    assert result.packages["torch"] == "2.16.0"


def test_gpus_that_no_one_build_serves(project):
    result = project.lock("--gpu", "GTX 1080", "--gpu", "5090", *WINDOWS, "torch>=2.9")
    assert (result.code, result.ids()) == (1, {"gpu-unsupported"})
    assert "lock each on its own" in result.out


def test_a_radeon_that_borrows_kernels_is_told(project, ordinary):
    assert (
        "HSA_OVERRIDE_GFX_VERSION=10.3.0" in project.run("lock", "--gpu", "RX 6700 XT", *LINUX, "torch").out
    )


@pytest.fixture
def unrecorded(index):
    """torch 2.3.1 and its xformers, of which the matrix has no record, in two flavours."""
    index.wheel("torch", "2.3.1")
    index.wheel("numpy", "1.26.4")
    for flavour in ("cu118", "cu121"):
        at, tag = f"whl/{flavour}", "cp311-cp311-win_amd64"
        index.wheel("torch", f"2.3.1+{flavour}", ["numpy"], tag=tag, at=at, hashed=False)
        index.wheel("torchvision", f"0.18.1+{flavour}", ["torch==2.3.1"], tag=tag, at=at)
        index.wheel("numpy", "1.99", at=at)
    return index


@pytest.mark.parametrize("absolute_links", [True, False])
def test_only_the_torch_family_comes_from_pytorchs_index(project, unrecorded, absolute_links):
    unrecorded.absolute_links = absolute_links
    project.write(
        "requirements.txt", "torch==2.3.1\n--extra-index-url https://download.pytorch.org/whl/cu118\n"
    )
    result = project.lock("--gpu", "3060", *WINDOWS)
    assert result.packages == {"numpy": "1.26.4", "torch": "2.3.1+cu118", "torchvision": "0.18.1+cu118"}
    numpy, torch, _ = project.only_lock.packages
    assert (numpy.source, torch.source) == ("pypi", "pytorch/cu118")
    assert torch.files[0].sha256 == unrecorded.folders["whl/cu118"]["torch"][torch.files[0].name].sha256
    assert not unrecorded.asked("/whl/cu118/numpy")


def test_an_index_that_does_not_answer_is_exit_3_and_never_a_cpu_build(project, unrecorded):
    unrecorded.failures = [Response(status=502, headers={"Retry-After": "0"}) for _ in range(4)]
    result = project.lock("--gpu", "3060", *WINDOWS, "torch==2.3.1")
    assert (result.code, result.ids(), project.lockfiles) == (3, {"network"}, [])
    assert "no record" in result.out


def test_an_unlabelled_build_in_the_folder_above_is_not_taken_for_the_flavours(project, unrecorded):
    unrecorded.folders["whl/cu121"]["torch"].clear()
    stray = unrecorded.wheel("torch", "2.3.1", at="whl")
    page = f'<a href="/whl/{stray.name}#sha256={stray.sha256}">{stray.name}</a>'
    unrecorded.failures = [Response(page, content_type="text/html")]
    assert (project.lock("--gpu", "3060", *WINDOWS, "torch==2.3.1+cu121").code, project.lockfiles) == (3, [])


@pytest.mark.parametrize("version", ["1.13.1", "2.16.0", "2.99.0"])
def test_a_cpu_lock_for_linux_never_takes_pypis_cuda_build(project, index, version):
    index.wheel("torch", version, ["nvidia-cudnn-cu12"])
    index.wheel("torch", f"{version}+cpu", at="whl/cpu")
    assert project.lock("--gpu", "cpu", *LINUX, f"torch=={version}").packages == {"torch": f"{version}+cpu"}


def test_403_means_that_a_project_is_missing(project, unrecorded):
    result = project.lock("--gpu", "3060", *WINDOWS, "torch==2.3.1+cu118", "torchaudio")
    assert (result.code, result.ids()) == (1, {"not-found"})


def test_amds_windows_build_brings_its_runtime_and_the_kernels_of_the_gpu(project, index):
    needs = ["rocm==7.14.0", "filelock"]
    needs += [f"amd-torch-device-{arch}; extra == 'device-{arch}'" for arch in ("gfx1030", "gfx1100")]
    index.wheel("torch", "2.12.0+rocm7.14.0", needs, at="amd")
    index.wheel("amd-torch-device-gfx1100", "2.12.0+rocm7.14.0", at="amd")
    index.sdist("rocm", "7.14.0", at="amd")
    index.wheel("filelock", "3.0")
    result = project.lock(
        "--gpu", "RX 7900 XTX", "--os", "windows", "--python", "3.12", "--backend", "rocm", "torch"
    )
    assert result.code == 0, result.out
    assert {package.name: package.source.partition("/")[0] for package in project.only_lock.packages} == {
        "amd-torch-device-gfx1100": "amd",
        "filelock": "pypi",
        "rocm": "amd",
        "torch": "amd",
    }


def test_zluda_is_pinned_and_a_lists_cuda_only_packages_are_left_out(project, ordinary):
    project.write("requirements.txt", "torch\nprodigyopt\nbitsandbytes==0.44.0\nxformers\n")
    result = project.lock("--gpu", "RX 6800", *WINDOWS)
    assert result.ids("warning") == {"zluda-unsupported"}
    lock = project.only_lock
    assert lock.left_out == ("bitsandbytes", "xformers")
    assert not set(lock.left_out) & set(result.packages)
    assert (lock.zluda.version, lock.zluda.asset) == ("3.9.5", "ZLUDA-windows-rocm6-amd64.zip")

    project.lock("--gpu", "RX 6800", *WINDOWS, "--zluda", "v3.8.4")
    assert project.only_lock.zluda.commit == "c0804ca624963aab420cb418412b1c7fbae3454b"
    project.lock("--gpu", "RX 6800", *WINDOWS)
    assert project.only_lock.zluda.version == "3.8.4"
    assert project.lock("--gpu", "RX 6800", *WINDOWS, "--zluda", "9.9").code == 2


def test_an_old_radeon_gets_the_asset_for_hip_sdk_5(project, ordinary):
    assert project.lock("--gpu", "RX 580", *WINDOWS, "torch").ids("warning") == {"rocblas-missing"}
    assert project.only_lock.zluda.hip_sdks == ("5.7",)


def test_all_shares_versions_and_outlives_one_failure(project, pypi):
    pypi.wheel("lib", "1.0")
    pypi.wheel("lib", "2.0", python=">=3.12")
    project.write("requirements.txt", "torch==2.6.0\nlib\n")
    project.write(
        "lora-env.toml",
        'os = "linux"\narch = "x86_64"\n'
        'targets = [{gpu = "a100", python = "3.12"}, {gpu = "5090", python = "3.12"},'
        '{gpu = "m2", os = "macos", arch = "arm64", python = "3.10"}]',
    )
    result = project.lock("--all")
    assert (result.code, result.ids()) == (1, {"gpu-unsupported"})
    assert "RTX 5090, linux" in result.json["findings"][0]["message"]
    assert [lock["packages"]["lib"] for lock in result.json["locks"]] == ["1.0", "1.0"]
    assert len(project.lockfiles) == 2


def test_all_without_settings_covers_every_backend(project, index):
    index.wheel("a", "1.0")
    assert project.lock("--all", "a").code == 0
    backends = {read_lock(path).target.backend for path in project.lockfiles}
    assert backends == {"cuda", "rocm", "zluda", "xpu", "mps", "cpu"}
    assert project.lock("--all", "a", "--check").code == 0
    assert project.lock("--all", *A100, "a").code == 2


def test_targets_side_by_side_build_each_source_once(project, index, tmp_path):
    count = "open(os.environ['BUILD_MARKS'] + '/runs', 'a').write('x')"
    index.sdist("built", "1.0", backend_code=count)
    index.wheel("a", "1.0", ["built"])
    assert project.lock("--gpu", "cpu", "-o", "one", "a").code == 0
    alone = (tmp_path / "marks" / "runs").read_text()
    shutil.rmtree(tmp_path / "cache")
    index.requests.clear()
    result = project.lock("--all", "a")
    assert [lock["packages"] for lock in result.json["locks"]] == [{"a": "1.0", "built": "1.0"}] * 12
    assert (tmp_path / "marks" / "runs").read_text() == 2 * alone
    assert len(index.requests) == len(set(index.requests))

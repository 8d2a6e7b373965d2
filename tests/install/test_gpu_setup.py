"""ZLUDA and HSA_OVERRIDE_GFX_VERSION reach a plain `python`.

These call the installer itself, since a ZLUDA lock is for Windows and the tests run anywhere.
The libraries are copies of one of Python's own, so that loading them is real.
"""

import _ctypes
import hashlib
import io
import json
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
from packaging.version import Version

from lora_env.environment.venvs import Venv
from lora_env.errors import OutsideError, Refusal
from lora_env.imports.roots import TrainerCode
from lora_env.index.sources import Sources
from lora_env.install.gpu.hip import discrete_index
from lora_env.install.proof.trainer import Trainer
from lora_env.install.selection import LockMatch
from lora_env.install.venv_sync import VenvSync
from lora_env.lockfile.model import Lock, LockedFile, LockedInputs, LockedPackage
from lora_env.machine.host import host_python
from lora_env.matrix.judge import Judge
from lora_env.resolve.zluda import locked_zluda
from lora_env.target import Target
from lora_env.values import replace

pytestmark = pytest.mark.skipif(not hasattr(_ctypes, "__file__"), reason="needs a shared library to copy")

ZLUDA_FILES = ("nvcuda.dll", "nvml.dll", "cublas.dll", "cusparse.dll", "nvrtc.dll")
TORCH = """
import sys, types
__version__ = "2.7.1"
loaded_before = list(getattr(sys, "libraries", ()))
switches = {}
cuda = types.SimpleNamespace(
    enable_flash_sdp=lambda on: switches.update(flash=on),
    enable_math_sdp=lambda on: switches.update(math=on),
)
backends = types.SimpleNamespace(cudnn=types.SimpleNamespace(enabled=True), cuda=cuda)
"""
TRAIN = """
import importlib.util, json, os, sys
sys.libraries = []
def watch(event, args):
    if event == "ctypes.dlopen" and str(args[0]).endswith(".dll"):
        sys.libraries.append(os.path.basename(args[0]))
sys.addaudithook(watch)
assert importlib.util.find_spec("torch") and not sys.libraries
import torch
print(json.dumps([torch.loaded_before, torch.switches, torch.backends.cudnn.enabled, dict(os.environ)]))
"""


def archive(names=ZLUDA_FILES, note=""):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as zipped:
        zipped.writestr("zluda/README.txt", note)
        for name in names:
            zipped.writestr(f"zluda/{name}", Path(_ctypes.__file__).read_bytes())
    return buffer.getvalue()


class Bench:
    def __init__(self, project, index, matrix, monkeypatch):
        self.index, self.matrix, self.root = index, matrix, project.root
        for name in [name for name in os.environ if name.startswith(("HIP_PATH", "UV_"))]:
            monkeypatch.delenv(name)
        for name, value in project.environment.items():
            if name.startswith(("UV_", "LORA_ENV_", "NO_PROXY")):
                monkeypatch.setenv(name, value)
        self.sdk = project.root / "AMD ROCm" / "6.2"
        (self.sdk / "bin").mkdir(parents=True)
        for name in ("rocblas.dll", "rocsolver.dll", "rocsparse.dll"):
            shutil.copy(_ctypes.__file__, self.sdk / "bin" / name)
        self.archive = project.write("zluda.zip", archive())
        monkeypatch.setenv("HIP_PATH", str(self.sdk))
        monkeypatch.setenv("LORA_ENV_ZLUDA_URL", str(self.archive))
        self.venv = Venv(project.root / ".venv")

    def lock(self, gpu="RX 6800", os="windows", backend="zluda", flavour="cu118"):
        files = {"torch/__init__.py": TORCH, "torch/lib/cublas64_11.dll": "NVIDIA's"}
        served = self.index.wheel("torch", f"2.7.1+{flavour}", files=files, at=f"whl/{flavour}")
        target = Target(
            os=os, arch="x86_64", python=host_python(), backend=backend, gpus=(self.matrix.gpus.find(gpu),)
        )
        torch = LockedPackage(
            name="torch",
            version=Version(f"2.7.1+{flavour}"),
            source=f"pytorch/{flavour}",
            files=(LockedFile(served.name, served.sha256),),
        )
        zluda = locked_zluda(self.matrix, target, None) if backend == "zluda" else None
        return Lock(
            target=target,
            stack=None,
            flavour=flavour,
            inputs=LockedInputs(digest=""),
            packages=(torch,),
            zluda=zluda,
        )

    def sync(self, lock, *, gpu_is_here=True, venv=None):
        return VenvSync(
            lock_match=LockMatch(Path("lock.toml"), lock, Judge(self.matrix, lock.target), [], gpu_is_here),
            venv=venv or self.venv,
            root=self.root,
            trainer=Trainer(code=TrainerCode(root=self.root)),
            open_sources=lambda: Sources(self.matrix.catalog.indexes, mirrors={}, offline=False),
            announce=print,
        ).run()

    def train(self):
        done = subprocess.run([self.venv.python, "-c", TRAIN], capture_output=True, text=True, check=False)
        return json.loads(done.stdout) if done.returncode == 0 else done.stderr


@pytest.fixture
def bench(project, index, matrix, monkeypatch):
    return Bench(project, index, matrix, monkeypatch)


def test_zluda_is_loaded_before_torch_and_torchs_files_are_left_alone(bench):
    assert bench.sync(bench.lock()).imported == {"torch": "2.7.1"}
    loaded, switches, cudnn, environment = bench.train()
    assert loaded == [
        *("nvcuda.dll", "nvml.dll", "rocblas.dll", "rocsolver.dll", "rocsparse.dll"),
        *("cublas64_11.dll", "cusparse64_11.dll", "nvrtc64_112_0.dll"),
    ]
    assert (switches, cudnn) == ({"flash": False, "math": True}, False)
    assert environment["DISABLE_ADDMM_CUDA_LT"] == environment["ZLUDA_COMGR_LOG_LEVEL"] == "1"
    assert Path(environment["ZLUDA_NVRTC_LIB"]).parts[-3:] == ("torch", "lib", "nvrtc64_112_0.dll")
    assert (bench.venv.site_packages / "torch/lib/cublas64_11.dll").read_text() == "NVIDIA's"
    assert bench.sync(bench.lock()).changed is False


def test_leaving_zluda_removes_it(bench):
    bench.sync(bench.lock())
    bench.sync(bench.lock(gpu="3060", backend="cuda"))
    assert (bench.train()[0], bench.venv.zluda.exists()) == ([], False)


def test_the_first_downloads_hash_is_held(bench, tmp_path):
    assert "unverified" in {finding.id for finding in bench.sync(bench.lock()).findings}
    (cached,) = (tmp_path / "cache" / "zluda").glob("*/*.zip")
    cached.unlink()
    bench.archive.write_bytes(archive(note="changed"))
    with pytest.raises(Refusal, match="has sha256"):
        bench.sync(bench.lock(), venv=Venv(tmp_path / "other"))
    assert not (tmp_path / "other").exists()


def test_a_hash_in_the_lock_is_enforced_and_needs_no_warning(bench):
    lock = bench.lock()
    with pytest.raises(Refusal, match="has sha256"):
        bench.sync(replace(lock, zluda=replace(lock.zluda, sha256="0" * 64)))
    right = hashlib.sha256(bench.archive.read_bytes()).hexdigest()
    assert bench.sync(replace(lock, zluda=replace(lock.zluda, sha256=right))).findings == []


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (lambda: archive([*ZLUDA_FILES, "../../escaped.dll"]), "unsafe path"),
        (lambda: archive(ZLUDA_FILES[1:]), "does not supply nvcuda.dll"),
        (lambda: b"<html>Sign in to the network</html>", "not a zip"),
    ],
)
def test_a_bad_archive_is_refused(bench, tmp_path, data, said):
    bench.archive.write_bytes(data())
    with pytest.raises(OutsideError, match=said):
        bench.sync(bench.lock())
    assert (list(tmp_path.rglob("escaped.dll")), bench.venv.path.exists()) == ([], False)


def test_a_missing_hip_sdk(bench, monkeypatch):
    monkeypatch.setenv("HIP_PATH", str(bench.sdk.rename(bench.sdk.with_name("7.1"))))
    with pytest.raises(Refusal, match=r"HIP SDK 6\.2 or 6\.4, and only 7\.1 is installed"):
        bench.sync(bench.lock())
    assert bench.index.requests == []
    image_build = bench.sync(bench.lock(), gpu_is_here=False)
    assert ("hip-sdk-missing", "warning") in {
        (finding.id, finding.severity) for finding in image_build.findings
    }
    monkeypatch.delenv("HIP_PATH")
    assert "Install AMD's HIP SDK 6.2 or 6.4" in bench.train()


def test_an_apu_before_the_card_is_passed_over(matrix):
    def hip_info(*architectures):
        return "".join(f"device#    {n}\ngcnArchName:    {arch}\n" for n, arch in enumerate(architectures))

    assert discrete_index(hip_info("gfx1036", "gfx1100"), matrix.gpus) == 1
    assert discrete_index(hip_info("gfx1100", "gfx1036"), matrix.gpus) is None


@pytest.mark.parametrize(("gpu", "override"), [("RX 6700 XT", "10.3.0"), ("RX 6800", None)])
def test_a_radeon_without_kernels_of_its_own_gets_the_override(bench, monkeypatch, gpu, override):
    monkeypatch.delenv("HSA_OVERRIDE_GFX_VERSION", raising=False)
    bench.sync(bench.lock(gpu=gpu, os="linux", backend="rocm", flavour="rocm6.3"))
    assert bench.train()[3].get("HSA_OVERRIDE_GFX_VERSION") == override

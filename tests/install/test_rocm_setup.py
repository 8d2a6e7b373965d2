"""The variables that a venv with a ROCm build gets, beside an integrated GPU and under WSL."""

import ctypes
import json

import pytest
from packaging.version import Version

from lora_env.install.gpu.hip_devices import print_devices
from lora_env.install.gpu.setup import gpu_setup
from lora_env.lockfile.model import Lock, LockedInputs, LockedPackage
from lora_env.machine.system import System
from lora_env.machine.tools import Output
from lora_env.matrix.judge import Judge
from lora_env.target import Target


def set_up(matrix, system, torch, gpu="RX 7900 XTX"):
    """Return the variables that the venv's hook would set, and the findings."""
    gpus = (matrix.gpus.find(gpu),)
    target = Target(os=system.os, arch="x86_64", python="3.12", backend="rocm", gpus=gpus)
    packages = (LockedPackage(name="torch", version=Version(torch), source="pypi"),)
    lock = Lock(target=target, stack=None, flavour="", inputs=LockedInputs(digest=""), packages=packages)
    setup = gpu_setup(lock, Judge(matrix, target), gpu_is_here=True, system=system)
    return json.loads(setup.hook.get("_lora_env_hook.json", "{}")).get("environment", {}), setup.findings


def linux_with(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return System("linux", "x86_64", {"PATH": str(root)}, root)


@pytest.mark.parametrize(
    ("devices", "gpu", "visible"),
    [
        ("gfx1036 gfx1100", "RX 7900 XTX", "1"),
        ("gfx1103 gfx1100 gfx1100", "RX 7900 XTX", "1,2"),
        ("gfx1100 gfx1036", "RX 7900 XTX", None),
        ("gfx1103 gfx1100", "780M", None),
        ("", "RX 7900 XTX", None),
    ],
)
def test_an_integrated_gpu_that_comes_first_is_hidden_on_windows(matrix, capsys, devices, gpu, visible):
    class Hip:
        def hipGetDeviceCount(self, count):
            ctypes.cast(count, ctypes.POINTER(ctypes.c_int))[0] = len(devices.split())

        def hipGetDeviceProperties(self, properties, index):
            properties.raw = b"AMD Radeon".ljust(396, b"\0") + devices.split()[index].encode()

    class Windows(System):
        def run(self, *command, unset=()):
            print_devices(Hip())
            return Output(capsys.readouterr().out)

    variables, _ = set_up(matrix, Windows("windows", "x86_64"), "2.12.0+rocm7.14.0", gpu)
    assert variables.get("HIP_VISIBLE_DEVICES") == visible


def test_an_integrated_gpu_that_comes_first_is_hidden_on_linux(matrix, tmp_path):
    files = {"dev/kfd": ""}
    for node, version in enumerate((100306, 110000)):
        properties = f"simd_count 4\ngfx_target_version {version}\ndrm_render_minor {128 + node}\n"
        files |= {f"sys/class/kfd/kfd/topology/nodes/{node}/properties": properties}
        files |= {f"dev/dri/renderD{128 + node}": ""}
    assert set_up(matrix, linux_with(tmp_path, files), "2.12.1+rocm7.2") == ({"HIP_VISIBLE_DEVICES": "1"}, [])


def test_under_wsl_the_variable_is_set_and_what_is_missing_is_named(matrix, tmp_path):
    wsl, variable = linux_with(tmp_path, {"dev/dxg": ""}), {"HSA_ENABLE_DXG_DETECTION": "1"}
    variables, (warning,) = set_up(matrix, wsl, "2.12.1+rocm7.2")
    assert (variables, warning.severity, "librocdxg" in warning.message) == (variable, "warning", True)
    linux_with(tmp_path, {"opt/rocm/lib/librocdxg.so": ""})
    assert set_up(matrix, wsl, "2.12.1+rocm7.2") == (variable, [])
    variables, (warning,) = set_up(matrix, wsl, "2.9.1+rocm6.4")
    assert (variables, "LD_PRELOAD" in warning.fix) == ({}, True)

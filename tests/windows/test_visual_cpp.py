"""A missing or old Visual C++ runtime, on a stand-in for Windows' folders and with a stand-in for torch."""

import struct
import sys
from pathlib import Path

import pytest
from packaging.version import Version

from lora_env.environment.visual_cpp import fault_in_folders
from support.fake_environment import torch_files, vision_files
from support.installing import lock, ok
from support.windows import on_windows

pytestmark = on_windows


def runtime(folder, minor):
    """Write a DLL that says that it is version 14.MINOR of the runtime."""
    data = bytearray(Path(sys.base_prefix, "python3.dll").read_bytes())
    struct.pack_into("<HH", data, data.index(b"\xbd\x04\xef\xfe") + 8, minor, 14)
    folder.mkdir(exist_ok=True)
    (folder / "msvcp140.dll").write_bytes(data)


@pytest.mark.parametrize(
    ("torch", "beside_python", "in_windows", "advice"),
    [
        ("2.5.1", None, None, "Install it"),
        ("2.5.1", None, 29, None),
        ("2.9.0+cu128", None, 36, "Install the newest"),
        ("2.9.0", None, 38, None),
        ("2.9.0", 44, 29, None),
        ("2.9.0", 29, 44, "its own copy."),
        ("2.9.0", 29, None, "vc_redist"),
    ],
)
def test_the_copy_that_windows_would_load_counts(matrix, tmp_path, torch, beside_python, in_windows, advice):
    for name, minor in (("python", beside_python), ("system", in_windows)):
        if minor:
            runtime(tmp_path / name, minor)
    versions = {"torch": Version(torch)}
    fault = fault_in_folders(
        matrix.catalog.visual_cpp, versions, [tmp_path / "python"], [], tmp_path / "system"
    )
    assert advice in fault.fix if advice else fault is None


def test_a_damaged_copy(matrix, tmp_path):
    (tmp_path / "msvcp140.dll").write_text("<html>A download that went wrong</html>")
    fault = fault_in_folders(matrix.catalog.visual_cpp, {"torch": Version("2.9.0")}, [], [], tmp_path)
    assert "does not load" in fault.message


def test_sync_and_check_name_it_and_installing_it_is_enough(project, index, tmp_path):
    project.write("matrix/catalog.toml", 'format = 1\n[visual-cpp]\nlibrary = "absent140.dll"\n')
    project.write("lora-env.toml", 'matrix = "matrix"\n')
    load = "import os\nif 'installed' not in os.environ['PATH']: raise OSError(22, 'No x.dll', None, 126)"
    files = {**torch_files("2.5.1+cpu"), "torch/__init__.py": load}
    index.wheel("torch", "2.5.1", files=files)
    index.wheel("torchvision", "0.20.1", files=vision_files("0.20.1+cpu"))
    lock(project, "torch==2.5.1\n")

    failed = project.sync()
    assert (failed.code, failed.ids(), "vc_redist.x64.exe" in failed.out) == (1, {"runtime-missing"}, True)
    assert failed.err.index("Visual C++") < failed.err.index("Importing")
    checked = project.run("check", "--gpu", "cpu")
    assert (checked.code, "runtime-missing" in checked.out, "--fix" in checked.out) == (1, True, False)

    project.write("../installed/absent140.dll", "")
    project.environment["PATH"] += f";{tmp_path / 'installed'}"
    assert (ok(project.sync()).json["findings"], project.run("check", "--gpu", "cpu").code) == ([], 0)

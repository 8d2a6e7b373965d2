"""`check` on installed environments, pasted lists and lockfiles."""

import os
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lora_env.environment.package_lists import facts_in, read_paste
from lora_env.target import TargetSpec
from support.driver import A100, LINUX
from support.fake_binaries import elf, pe
from support.fake_environment import FakeEnvironment, torch_files, vision_files, xformers_files

WINDOWS = ("--gpu", "RTX 3060", "--os", "windows", "--python", "3.10")
ADD, GONE = "_ZN2at3addERKNS_6TensorE", "_ZN3c104gone4callEv"


@pytest.fixture
def linux(project):
    return FakeEnvironment(project.root / "my env")


@pytest.fixture
def windows(project):
    return FakeEnvironment(project.root / "my env", "windows", "3.10")


def check(project, *arguments):
    return project.run("check", "--json", "--venv", "my env", *arguments)


def paste(project, text, *arguments):
    return project.run("check", "--json", "--freeze", project.write("list.txt", text), *arguments)


def message(result, fault):
    return next(finding["message"] for finding in result.json["findings"] if finding["id"] == fault)


def test_a_good_environment_has_no_finding_and_nothing_is_imported(project, index, linux):
    crash = {"torch/__init__.py": "raise SystemExit(9)", "torch/lib/libtorch_cpu.so": elf(exports=[ADD])}
    linux.add("torch", "2.5.1", files={**torch_files("2.5.1+cu124", "12.4"), **crash})
    extension = {"torchvision/_C.so": elf(["libtorch_cpu.so", "libc.so.6"], [ADD, "malloc"])}
    linux.add("torchvision", "0.20.1", ["torch==2.5.1"], {**vision_files("0.20.1+cu124", 12040), **extension})
    result = check(project, "--gpu", "a100")
    assert (result.code, result.json["findings"], index.requests) == (0, [], [])
    assert result.json["stack"] == "torch2.5.1-cu124-linux-x86_64"


def test_windows_cpu_torch_beside_a_cuda_xformers(project, windows):
    windows.add("torch", "2.5.1", files=torch_files("2.5.1+cpu"))
    windows.add("xformers", "0.0.27", files=xformers_files("2.3.1+cu118", 1108))
    result = check(project, "--gpu", "RTX 3060")
    assert (result.code, result.ids()) == (1, {"cpu-build", "torch-mismatch"})
    assert result.json["packages"]["torch"] == "2.5.1+cpu"


def test_without_a_card_no_cpu_build_of_xformers_is_promised(project, windows):
    windows.add("torch", "2.3.1", files=torch_files("2.3.1+cpu"))
    windows.add("xformers", "0.0.27", files=xformers_files("2.3.1+cu118", 1108))
    (fault,) = (f for f in check(project).json["findings"] if f["severity"] == "error")
    assert "cu118 build of torch" in fault["fix"] and "remove xformers" in fault["fix"]


def test_the_files_count_and_not_the_label(project, windows):
    """conda's builds have a bare version, which on Windows would be PyPI's CPU build."""
    windows.add("torch", "2.5.1", files=torch_files("2.5.1", "12.4"))
    assert check(project, "--gpu", "RTX 3060").code == 0
    assert check(project, "--gpu", "5090").ids() == {"gpu-unsupported"}


def test_colab_torchvision_of_another_torch(project, linux):
    linux.add("torch", "2.1.2", files=torch_files("2.1.2+cu121", "12.1")).add("jax", "0.4.23")
    linux.add("torchvision", "0.17.1", ["torch==2.2.1"], vision_files("0.17.1+cu121", 12010))
    assert check(project, "--gpu", "t4").ids() == {"torch-mismatch"}


def test_xformers_from_before_triton_2_fails_only_on_an_a100(project):
    old = FakeEnvironment(project.root / "my env", python="3.10")
    old.add("torch", "1.13.1", files=torch_files("1.13.1+cu117", "11.7")).add("triton", "2.0.0")
    old.add("xformers", "0.0.16", files=xformers_files("1.13.1+cu117", 1107))
    assert check(project, "--gpu", "a100").ids() == {"triton-mismatch"}
    assert check(project, "--gpu", "t4").code == 0


def test_prodigy_on_an_old_zluda(project, windows):
    windows.add("torch", "2.3.1+cu118", files=torch_files("2.3.1+cu118", "11.8")).add("prodigyopt", "1.0")
    assert check(project, "--gpu", "RX 6800", "--zluda", "3.7-pre4").ids() == {"zluda-unsupported"}
    assert check(project, "--gpu", "RX 6800", "--zluda", "3.9.5").code == 0


@pytest.mark.parametrize(
    ("extension", "fault", "words"),
    [
        (elf(["libtorch_cpu.so"], [ADD, GONE]), "torch-mismatch", "c10::gone::call"),
        (elf(["libtorch_cpu.so", "libc10_cuda.so"], [ADD]), "cuda-mismatch", "libc10_cuda.so"),
        (elf(["libtorch_cpu.so", "libcudart.so.7"], [ADD]), "cuda-mismatch", "libcudart.so.7"),
    ],
    ids=["symbol", "torch's GPU library", "runtime"],
)
def test_an_unknown_elf_extension_is_linked(project, linux, extension, fault, words):
    linux.add(
        "torch", "2.5.1", files={**torch_files("2.5.1+cpu"), "torch/lib/libtorch_cpu.so": elf(exports=[ADD])}
    )
    files = {"fused/__init__.py": "from . import _C", "fused/_C.so": extension, "broken.so": b"\x7fELF"}
    linux.add("fused", "2.2.0", files=files)
    result = check(project, "--gpu", "cpu")
    assert result.ids() == {fault} and words in message(result, fault)


@pytest.mark.parametrize(
    ("symbol", "faults"),
    [("?add@at@@YAXXZ", set()), ("?long" * 120, set()), ("?gone@c10@@YAXXZ", {"torch-mismatch"})],
    ids=["there", "600 characters", "gone"],
)
def test_an_unknown_pe_extension_is_linked(project, windows, symbol, faults):
    library = {"torch/lib/torch_cpu.dll": pe(exports=["?add@at@@YAXXZ", "?long" * 120])}
    windows.add("torch", "2.5.1", files={**torch_files("2.5.1+cpu"), **library})
    extension = pe({"torch_cpu.dll": [symbol], "KERNEL32.dll": ["Sleep"]})
    windows.add(
        "fused", "2.7.4", files={"fused/__init__.py": "import fused_cuda", "fused_cuda.pyd": extension}
    )
    assert check(project, "--gpu", "cpu").ids() == faults


def test_two_versions_of_one_package(project, linux):
    linux.add("torch", "2.4.1", files=torch_files("2.4.1+cu121", "12.1"))
    linux.add("torch", "2.5.1", files=torch_files("2.5.1+cu124", "12.4"))
    assert check(project, "--gpu", "a100").ids() == {"duplicate-install"}


def test_cu13_libraries_over_cu12_ones(project, linux):
    linux.add("torch", "2.5.1", ["nvidia-cudnn-cu12==9.1.0.70"], torch_files("2.5.1+cu124", "12.4"))
    linux.add("nvidia-cudnn-cu12", "9.1.0.70", files={"nvidia/cudnn/lib/libcudnn.so.9": "twelve"})
    linux.add("nvidia-cudnn-cu13", "9.13.0.50", files={"nvidia/cudnn/lib/libcudnn.so.9": "thirteen"})
    result = check(project, "--gpu", "a100")
    assert result.ids() == {"cuda-mismatch"}
    assert message(result, "cuda-mismatch").startswith("nvidia-cudnn-cu13 9.13.0.50 has overwritten")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux's loader can be misled so")
@pytest.mark.parametrize(("system", "severity"), [("12.1.105", "error"), ("12.8.93", "warning")])
def test_a_system_library_that_shadows_the_venvs(project, linux, system, severity):
    linux.add("nvidia-nvjitlink-cu12", "12.4.127", files={"nvidia/nvjitlink/lib/libnvJitLink.so.12": "ours"})
    real = project.write(f"cuda/libnvJitLink.so.{system}", "theirs")
    real.with_name("libnvJitLink.so.12").symlink_to(real)
    project.environment["LD_LIBRARY_PATH"] = os.pathsep.join(
        filter(None, [str(real.parent), os.environ.get("LD_LIBRARY_PATH")])
    )
    assert check(project, "--gpu", "a100").ids(severity) == {"cuda-mismatch"}


def test_a_broken_bound_is_an_error_only_where_it_is_enforced(project, linux):
    linux.add("huggingface-hub", "1.2.0").add("gradio", "4.0.0", ["huggingface-hub<1"])
    result = check(project, "--gpu", "cpu")
    assert (result.code, result.ids("warning")) == (0, {"library-mismatch"})
    linux.add("transformers", "4.54.1", ["huggingface-hub<1"])
    assert check(project, "--gpu", "cpu").ids() == {"library-mismatch"}


@pytest.mark.parametrize(
    "text",
    [
        "torch==2.5.1\ntorchvision==0.19.1\nfoo @ file:///x\n-e git+https://example.org/x#egg=x\n",
        "torch==2.5.1\r\ntorchvision==0.19.1".encode("utf-16"),
        "Package      Version\n------------ -------\ntorch        2.5.1\ntorchvision  0.19.1\n",
        "# Name  Version  Build  Channel\ntorch  2.5.1  pypi_0  pypi\ntorchvision  0.19.1  pypi_0  pypi\n",
        "pytorch 2.5.1 py3.11_cuda12.4_cudnn9.1.0_0 pytorch\ntorchvision 0.19.1 py311_cu124 pytorch\n",
        "Versions of relevant libraries:\n[pip3] torch==2.5.1\n[pip3] torchvision==0.19.1\n[conda] none\n",
        "> ```\n> torch==2.5.1\n> torchvision==0.19.1\n> ```\n",
        '[{"name": "torch", "version": "2.5.1"}, {"name": "torchvision", "version": "0.19.1"}]',
    ],
    ids=["freeze", "utf-16", "list", "conda's pip", "conda", "collect_env", "quoted", "json"],
)
def test_every_form_of_paste(project, text):
    assert paste(project, text, *A100).ids() == {"torch-mismatch"}


def test_collect_env_names_its_own_machine(project):
    text = (
        "PyTorch version: 2.5.1+cu124\nOS: Microsoft Windows 11 Pro\n"
        "Python version: 3.10.11 (64-bit runtime)\n"
        "GPU models and configuration: GPU 0: NVIDIA GeForce RTX 5090\nNvidia driver version: 576.02\n"
    )
    assert paste(project, text).ids() == {"gpu-unsupported"}
    assert paste(project, text, "--gpu", "4090").code == 0


@pytest.mark.parametrize(
    ("text", "target", "faults"),
    [
        ("xformers==0.0.29.post1", A100, set()),
        ("torch==2.6.0a0+git1234abc\nxformers==0.0.30+abcdef0.d20250101", A100, set()),
        ("torch==2.6.0.dev20241112+cu124", A100, set()),
        ("torch==2.6.0.dev20241112+cu124", ("--gpu", "5090", *LINUX), {"gpu-unsupported"}),
        ("torch==2.99.0.dev20300101+cpu", A100, {"cpu-build"}),
        ("torch==2.5.1", WINDOWS, {"cpu-build"}),
    ],
)
def test_only_what_a_label_says_counts_against_an_unknown_version(project, text, target, faults):
    result = paste(project, text, *target)
    assert (result.code, result.ids()) == (int(bool(faults)), faults)


def test_a_nightly_that_nothing_speaks_against_is_unverified(project):
    assert paste(project, "torch==2.6.0.dev20241112+cu124", *A100).ids("warning") == {"unverified"}


@given(
    st.text(
        st.sampled_from([*"torch=+.012 \n;|[]@/-_cu", "torch", "xformers", "OS: ", "GPU 0: ", "\0"]).map(
            lambda s: s[0]
        )
    )
    | st.text()
)
def test_no_paste_crashes_the_reader(matrix, text):
    facts = facts_in(text, matrix).with_defaults(TargetSpec(os="linux", python="3.11"))
    assert all(name == name.lower() for name in read_paste("torch " + text, facts, matrix).versions)


def test_a_lock_is_judged_for_another_gpu(project, pypi):
    project.lock(*A100, "torch==2.5.1")
    assert project.run("check", "--json", *project.lockfiles).code == 0
    assert project.run("check", "--json", *project.lockfiles, "--gpu", "5090").ids() == {"gpu-unsupported"}


def test_every_difference_between_a_lock_and_a_venv(project, index, linux):
    for name in ("same", "other", "absent"):
        index.wheel(name, "2.0")
    project.lock(*A100, "same", "other", "absent")
    linux.add("same", "2.0").add("other", "1.0").add("extra", "1.0")
    result = check(project, *project.lockfiles)
    found = {(*f["packages"], f["severity"]) for f in result.json["findings"] if f["id"] == "lock-difference"}
    assert (result.code, found) == (1, {("other", "error"), ("absent", "error"), ("extra", "warning")})


@pytest.mark.parametrize(
    "arguments",
    [
        (),
        ("--venv", "nowhere"),
        ("--venv", "."),
        ("--freeze", "nowhere"),
        ("--freeze", "prose"),
        ("--freeze", "prose", "--fix"),
    ],
)
def test_bad_input(project, arguments):
    project.write("prose", "It does not work!")
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        project.environment.pop(name, None)
    result = project.run("check", "--json", *arguments)
    assert result.code == 2 and result.json["findings"][0]["fix"]


@pytest.mark.parametrize(
    "text",
    [
        "xFormers 0.0.22.post7+cu118\npytorch.version:      2.0.1+cu118\n",
        "[+] xformers version 0.0.22.post7 installed.\n[+] torch version 2.0.1+cu118 installed.\n",
    ],
)
def test_the_version_lines_of_other_tools(project, text):
    project.write("paste.txt", text)
    assert "torch-mismatch" in project.run("check", "--json", "--freeze", "paste.txt").ids()

"""Locking compiled extensions: the right build, the stack that has one, and the names that stand in."""

import hashlib

import pytest

from support.advice import follow, ways_in
from support.driver import CHECKOUT
from support.explain_logs import traceback
from support.fake_index import Served, metadata_text, wheel_bytes
from support.installing import install

A100 = ("--gpu", "a100", "--os", "linux", "--arch", "x86_64", "--python", "3.12")
WINDOWS = ("--gpu", "4090", "--os", "windows", "--python", "3.12")
NATIVE = "py3-none-manylinux_2_28_x86_64"


@pytest.fixture
def releases(project, index):
    """Stand-ins for what PyPI has of torch and of the extensions, under their real versions."""
    project.environment["HTTPS_PROXY"] = index.url  # The real release pages stay out of reach.
    index.wheel("torch", "2.6.0")
    for torch in ("2.1.2", "2.2.2", "2.7.0", "2.8.0", "2.9.1", "2.10.0"):
        index.wheel("torch", torch, ["nvidia-cudnn-cu12"])
    for torch in ("2.11.0", "2.14.0", "2.16.0"):
        index.wheel("torch", torch, ["nvidia-cudnn-cu13"])
    for name in [
        "filelock",
        "fsspec",
        "jinja2",
        "networkx",
        "numpy",
        "setuptools",
        "sympy",
        "typing-extensions",
        "einops",
        "packaging",
    ]:
        for version in ("1.13.1", "1.26.4", "10.0", "80.0"):
            index.wheel(name, version)
    for name, versions in {
        "nvidia-cudnn-cu12": "9.10.2.21",
        "nvidia-cudnn-cu13": "9.19.0.56",
        "torchcodec": "0.9.1 0.10.0 0.11.0 1.0.0",
        "torchao": "0.9.0 0.10.0 0.16.0 0.18.0",
        "peft": "0.18.1 0.20.0",
        "fbgemm-gpu": "1.3.0 1.9.0",
        "mslk": "0.0.0",
        "nunchaku": "0.16.1",
        "sageattention": "1.0.6",
        "triton-windows": "3.2.0.post21 3.7.1.post27 3.8.0.post29",
        "cupy-cuda12x": "14.0.1",
        "cupy-cuda13x": "14.0.1",
        "onnxruntime": "1.32.0",
        "onnxruntime-gpu": "1.26.0",
        "flash-attn-4": "4.0.0b43",
    }.items():
        for version in versions.split():
            index.wheel(name, version)
    for name in [
        "accelerate",
        "diffusers",
        "huggingface-hub",
        "protobuf",
        "sentencepiece",
        "torchvision",
        "transformers",
    ]:
        index.wheel(name, "80.0")
    index.wheel("torch", "2.14.0+cu130", at="whl/cu130")
    index.wheel("triton", "3.9.0", tag=NATIVE)
    index.wheel("xformers", "0.0.30", ["torch==2.7.0"])
    index.wheel("flash-attn-4", "0.0.1", yanked="empty")
    index.wheel("flash-attn-3", "0.0.0", yanked="empty")
    index.wheel("vllm", "0.2.5", ["torch>=2.1.0"], tag=NATIVE)
    index.wheel("vllm", "0.19.1", ["torch==2.10.0"], tag=NATIVE)
    index.wheel("deepspeed", "0.16.5", ["torch"], tag="py3-none-win_amd64")
    index.wheel("liger-kernel", "0.8.7", ["torch", "triton>=2.3.1"])
    index.wheel("tensorflow", "2.20.0", ["nvidia-cudnn-cu12; extra == 'and-cuda'"])
    index.wheel("tagger", "1.0", ["onnxruntime"])
    index.wheel("videotrainer", "1.0", ["torch", "flash-attn"])
    for version in ("2.8.0.post2", "2.8.3", "2.8.3.post2"):
        index.sdist("flash-attn", version, ["torch"])
    return index


def said(result):
    return " ".join(f"{finding['message']} {finding['fix']}" for finding in result.json["findings"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "target", "expected", "says"),
    [
        ("torch torchcodec", A100, "torch==2.10.0 torchcodec==0.10.0", ""),
        ("torchcodec", A100, "torch==2.10.0 torchcodec==0.10.0", ""),
        ("torch==2.10.0 torchao", A100, "torchao==0.16.0", ""),
        ("torch==2.10.0 torchao==0.9.0", A100, "torchao==0.9.0", "does without its own kernels"),
        ("torch==2.8.0 fbgemm-gpu", A100, "fbgemm-gpu==1.3.0", ""),
        ("torch vllm --driver 580", A100, "torch==2.10.0 vllm==0.19.1", ""),
        ("torch==2.10.0 nunchaku==0.16.1", A100, "nunchaku==0.16.1", "an unrelated project"),
        (
            "torch flash-attn",
            A100,
            "torch==2.10.0 flash-attn==2.8.1+cu12torch2.10cxx11abitrue",
            "on record from",
        ),
        ("videotrainer", A100, "flash-attn==2.8.1+cu12torch2.10cxx11abitrue", "the makers' wheel"),
        ("torch flash-attn==2.8.3", A100, "torch==2.9.1 flash-attn==2.8.3+cu12torch2.9cxx11abitrue", ""),
        ("torch==2.6.0 flash-attn", A100, "flash-attn==2.7.4.post1+cu12torch2.6cxx11abifalse", ""),
        (
            "torch flash-attn --allow-source-build flash-attn",
            A100,
            "flash-attn==2.8.1+cu12torch2.10cxx11abitrue",
            "",
        ),
        (
            "torch flash-attn --trust KingBri1",
            WINDOWS,
            "torch==2.9.1+cu128 flash-attn==2.8.3+cu128torch2.9.0cxx11abifalse",
            "kingbri1's wheel",
        ),
        ("torch flash-attn --trust kingbri", A100, "torch==2.10.0", "no wheel from a builder of that name"),
        ("torch flash-attn-4", A100, "flash-attn-4==4.0.0b43", ""),
        ("torch deepspeed", WINDOWS, "torch==2.6.0+cu124 deepspeed==0.16.5", ""),
        (
            "torch sageattention",
            WINDOWS,
            "sageattention==1.0.6 triton-windows==3.7.1.post27",
            "--trust woct0rdho",
        ),
        (
            "torch sageattention --trust woct0rdho",
            WINDOWS,
            "sageattention==2.2.0+cu128torch2.9.0andhigher.post4",
            "",
        ),
        (
            "torch liger-kernel",
            WINDOWS,
            "triton-windows==3.7.1.post27 triton==",
            "meets the requirements on triton",
        ),
        ("torch triton", WINDOWS, "triton-windows==3.7.1.post27 triton==", "is locked as triton-windows"),
        ("torch==2.14.0 triton-windows --driver 580", WINDOWS, "triton-windows==3.8.0.post29", ""),
        ("torch triton==3.2.0", WINDOWS, "triton-windows==3.2.0.post21", ""),
        ("torch cupy-cuda12x --driver 580", A100, "torch==2.10.0", ""),
        (
            "torch==2.10.0 onnxruntime onnxruntime-gpu",
            A100,
            "onnxruntime-gpu==1.26.0 onnxruntime==",
            "onnxruntime-gpu is kept",
        ),
        ("torch==2.10.0 tagger onnxruntime-gpu", A100, "onnxruntime-gpu==1.26.0 onnxruntime==", ""),
        ("onnxruntime onnxruntime-gpu --gpu cpu", A100[2:], "onnxruntime==1.32.0 onnxruntime-gpu==", ""),
        (
            "torch cupy-cuda12x cupy-cuda13x",
            A100,
            "cupy-cuda12x==14.0.1 cupy-cuda13x==",
            "cupy-cuda12x is kept",
        ),
        ("torch tensorflow[and-cuda] --driver 580", A100, "torch==2.10.0 nvidia-cudnn-cu13==", ""),
        (
            "torch==2.11.0+cu130 tensorflow[and-cuda]",
            (*A100, "--driver", "580"),
            "nvidia-cudnn-cu12==",
            "may not reach the GPU",
        ),
    ],
)
def test_the_right_build_is_locked(project, releases, words, target, expected, says):
    """In `expected`, a name with no version must be absent."""
    result = project.lock(*words.split(), *target)
    wanted = dict(pin.split("==") for pin in expected.split())
    assert {name: result.packages.get(name, "") for name in wanted} == wanted
    assert says in said(result)


T4 = ("--gpu", "t4", *A100[2:])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "target", "error", "says"),
    [
        ("torch==2.11.0 peft==0.20.0 torchao==0.10.0", A100, "library-mismatch", "torchao>=0.16"),
        ("torch peft==0.18.1 torchao==0.18.0", A100, "library-mismatch", "torchao<0.18"),
        ("torch==2.11.0+cu128 torchcodec==1.0.0", A100, "cuda-mismatch", "CUDA 13.2"),
        ("torch==2.10.0 torchcodec==0.9.1", A100, "torch-mismatch", "torch 2.9"),
        ("torch==2.10.0 mslk", A100, "library-mismatch", "empty placeholder"),
        ("torch==2.2.2 vllm", A100, "torch-mismatch", "vllm"),
        ("torch nunchaku", ("--gpu", "h100", *A100[2:]), "gpu-unsupported", "sm_90"),
        ("torch==2.6.0 nunchaku", A100, "no-wheel", "an unrelated project"),
        ("torch flash-attn-3", A100, "no-wheel", "--trust"),
        ("torch flash-attn", WINDOWS, "source-build", "Third parties offer one: kingbri1"),
        (
            "torch==2.11.0 flash-attn",
            A100,
            "source-build",
            "The nearest stack with a wheel is torch 2.10.0+cu128",
        ),
        ("torch flash-attn", (*A100[:-1], "3.13"), "python-unsupported", "3.10, 3.11, 3.12"),
        ("torch==2.8.0 flash-attn==2.8.3 --allow-source-build flash-attn", T4, "gpu-unsupported", "sm_80"),
        ("torch flash-attn-4>=4.0.0b3", T4, "gpu-unsupported", "sm_80"),
        (
            "torch==2.7.0 xformers==0.0.30 flash-attn==2.8.0.post2 --allow-source-build flash-attn",
            A100,
            "library-mismatch",
            "xformers.ops",
        ),
        ("torch flash-attn", ("--gpu", "RX 7900 XTX", *A100[2:]), "source-build", "--allow-source-build"),
        ("torch cupy-cuda13x --driver 535", A100, "driver-too-old", "580"),
        ("torch cupy-cuda12x", ("--gpu", "RX 7900 XTX", *A100[2:]), "cuda-mismatch", "cannot run"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(project, releases, words, target, error, says):
    result = project.lock(*words.split(), *target)
    assert (result.code, result.ids()) == (1, {error}), result.out
    assert says in said(result)
    assert not project.lockfiles


def test_other_flavours_come_from_the_stacks_index(project, releases):
    for version in ("1.0.0+cu128", "1.1.0+cu128"):
        releases.wheel("mslk", version, tag=NATIVE, at="whl/cu128")
    assert project.lock("torch==2.10.0", "mslk", *A100).packages["mslk"] == "1.0.0+cu128"
    assert next(p.source for p in project.only_lock.packages if p.name == "mslk") == "pytorch/cu128"


def release_page(project, index, name, version, *, builder, hashed=True, requires="requires = []"):
    """Serve a wheel whose own metadata has no label, as the makers' flash-attn does, and record it."""
    public = version.partition("+")[0]
    data = wheel_bytes(name, public, metadata_text(name, public))
    served = index.add("releases", name, Served(f"{name.replace('-', '_')}-{version}-py3-none-any.whl", data))
    digest = f"sha256 = '{served.sha256}'" if hashed else ""
    project.write("lora-env.toml", "matrix = ['ours']\n")
    project.write(
        f"ours/extensions/{name}.toml",
        f"format = 1\npackage = '{name}'\n[[release]]\n{requires}\nsource = 'ours'\n"
        f"[[wheel]]\nurl = '{index.url}/releases/{served.name}'\n"
        f"builder = '{builder}'\n{digest}\nsource = 'ours'\n",
    )
    return served


HERE = ("--gpu", "a100", "--no-torchvision")
on_linux = pytest.mark.skipif("sys.platform != 'linux' or platform.machine() != 'x86_64'")


@on_linux
def test_a_release_pages_wheel_installs_and_its_recorded_hash_is_enforced(project, releases):
    served = release_page(
        project, releases, "flash-attn", "2.9.0+cu12torch2.10cxx11abiTRUE", builder="dao-ailab"
    )
    assert project.lock("torch", "flash-attn", *HERE).packages["flash-attn"].startswith("2.9.0+")
    assert not releases.asked("/releases/")

    good, served.data = served.data, served.data + b"x"
    assert project.sync("--gpu", "a100", "--no-import-test").code != 0
    assert not project.venv.path.exists()
    served.data = good
    assert project.sync("--gpu", "a100", "--no-import-test").code == 0
    assert project.installed["flash-attn"] == "2.9.0"
    assert not project.sync("--gpu", "a100", "--no-import-test").json["changed"]
    assert "lock-difference" not in project.run("check", "--json", "--gpu", "a100").out


@on_linux
def test_the_lock_and_sync_that_explain_advises_replace_an_add_on_for_another_torch(project, releases):
    release_page(project, releases, "flash-attn", "2.9.0+cu12torch2.10cxx11abiTRUE", builder="dao-ailab")
    releases.wheel("triton", "3.6.0", tag=NATIVE)
    releases.wheel("flash-attn", "2.5.8")
    project.plug_in(("NVIDIA A100-SXM4-40GB", "8.0", "570.86"))
    project.write("requirements.txt", "torch\nflash-attn\n")
    project.write("lora-env.toml", "matrix = ['ours']\ntorchvision = false\n")
    install(project, "torch==2.10.0", "flash-attn==2.5.8")
    frame = f"{project.venv.site_packages}/flash_attn/__init__.py in <module>"
    log = project.write(
        "log.txt", traceback("ImportError: _C.so: undefined symbol: _ZN3c104cuda9SetDeviceEi", frame)
    )
    follow(project, ways_in(project.run("explain", "--json", log).json["findings"][0]["fix"])[-1])
    assert project.installed["flash-attn"] == "2.9.0"


def test_the_makers_wheel_replaces_pypis_unrelated_project_and_is_hashed_once(project, releases):
    served = release_page(
        project, releases, "nunchaku", "1.3.0+cu12.8torch2.10", builder="nunchaku-ai", hashed=False
    )
    result = project.lock("torch", "nunchaku", *A100)
    assert "PyPI's nunchaku is an unrelated project" in said(result)
    assert "taken from a download" in said(result)
    digest = hashlib.sha256(served.data).hexdigest()
    served.data += b"x"
    project.environment["LORA_ENV_CACHE_DIR"] += "-empty"
    assert project.lock("torch", "nunchaku", "einops", *A100).code == 0
    assert next(p for p in project.only_lock.packages if p.name == "nunchaku").files[0].sha256 == digest


@on_linux
def test_a_third_party_is_trusted_by_the_settings_or_by_syncs_option(project, releases):
    release_page(project, releases, "natten", "0.21.0+cu128torch2.10", builder="Somebody")
    project.write("requirements.txt", "torch\nnatten\n")
    project.write("lora-env.toml", "matrix = ['ours']\ntorchvision = false\n")
    assert "--trust somebody" in said(project.sync("--gpu", "a100", "--dry-run"))
    assert project.sync("--gpu", "a100", "--dry-run", "--trust", "somebody").code == 0
    project.write("lora-env.toml", "matrix = ['ours']\ntorchvision = false\ntrust = ['somebody']\n")
    assert project.lock(*HERE).packages["natten"] == "0.21.0+cu128torch2.10"
    project.write("lora-env.toml", "matrix = ['ours']\ntorchvision = false\n")
    assert project.lock(*HERE).code == 1


def test_the_example_in_the_contributors_guide_works(project, releases):
    guide = (CHECKOUT / "CONTRIBUTING.md").read_text("utf-8")
    example = guide.split("torchtext.toml`")[1].split("```")[1].removeprefix("toml")
    project.write("ours/extensions/torchtext.toml", example)
    releases.wheel("torch", "2.3.1")
    releases.wheel("torchtext", "0.18.0", ["torch>=2.3.0"], tag=NATIVE)
    assert project.run("matrix", "lint", "ours").code == 0
    assert project.lock("torch", "torchtext", *A100, "--matrix", "ours").packages["torch"] == "2.3.1"

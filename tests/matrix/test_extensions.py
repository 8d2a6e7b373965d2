"""What the judge makes of labels and of the files in `extensions/`."""

import pytest
from packaging.version import Version

from lora_env.errors import UsageError
from lora_env.matrix.judge import Judge
from lora_env.matrix.labels import read_label
from lora_env.matrix.load import load_matrix
from lora_env.matrix.rules import requirement
from lora_env.target import Target


def faults(matrix, pins, gpu="a100", os="linux", driver=None):
    """Return each finding about these pins as `severity id package`."""
    card = matrix.gpus.find(gpu)
    backend = "cuda" if card.vendor == "nvidia" else "rocm"
    target = Target(os=os, arch="x86_64", python="3.12", backend=backend, gpus=(card,), driver=driver)
    versions = {requirement(pin).name: Version(pin.partition("==")[2]) for pin in pins.split()}
    return [f"{f.severity} {f.id} {f.packages[0]}" for f in Judge(matrix, target).findings(versions)]


@pytest.mark.parametrize(
    ("label", "flavour", "torch", "abi"),
    [
        ("cu12torch2.8cxx11abiTRUE", "cu12", "==2.8.*", True),
        ("cu118torch2.1cxx11abiFALSE", "cu118", "==2.1.*", False),
        ("cu128torch2.8", "cu128", "==2.8.*", None),
        ("cu130torch2.13gite2743ab", "cu130", "==2.13.*", None),
        ("cu128torch2.8.0cxx11abiFALSE", "cu128", "==2.8.*", False),
        ("cu.12.8.torch.2.11", "cu128", "==2.11.*", None),
        ("cu12.8torch2.10.0cxx11abiTRUE", "cu128", "==2.10.*", True),
        ("cu128torch2.7.1.post3", "cu128", "==2.7.*", None),
        ("cu130torch2.9.0andhigher.post4", "cu130", ">=2.9", None),
        ("torch2.7", "None", "==2.7.*", None),
        ("cu12.8torch2.9", "cu128", "==2.9.*", None),
        ("cu130.torch29", "cu130", "==2.9.*", None),
        ("cu128.torch210", "cu128", "==2.10.* ==2.1.*", None),
        ("cu128.torch280", "cu128", "==2.8.*", None),
        ("20260318.cu128torch2100cxx11abitrue.8afc61", "cu128", "==2.10.*", True),
        ("pt24cu121", "cu121", "==2.4.*", None),
        ("cu129", "cu129", "", None),
        ("git02105d46c", "None", "", None),
        ("script12.accu118", "None", "", None),
    ],
)
def test_a_label_is_read_in_every_builders_form(label, flavour, torch, abi):
    read = read_label(Version(f"1+{label}").local)
    assert (str(read.flavour), " ".join(map(str, read.torches)), read.cxx11_abi) == (flavour, torch, abi)


WINDOWS = {"gpu": "4090", "os": "windows"}


@pytest.mark.parametrize(
    ("pins", "target", "expected"),
    [
        (
            "torch==2.11.0+cu128 peft==0.20.0 torchao==0.10.0",
            {"gpu": "t4"},
            "error library-mismatch peft; warning torch-mismatch torchao",
        ),
        (
            "torch==2.13.0+cu126 peft==0.18.1 torchao==0.18.0",
            {},
            "error library-mismatch peft; warning cuda-mismatch torchao",
        ),
        ("torch==2.10.0 peft==0.20.0 torchao==0.16.0", {}, ""),
        ("torch==2.10.0 torchao==0.9.0", {}, "warning torch-mismatch torchao"),
        ("torch==2.10.0+cu128 torchao==0.9.0", WINDOWS, ""),
        ("torch==2.11.0+cu128 torchcodec==1.0.0", {}, "error cuda-mismatch torchcodec"),
        ("torch==2.11.0+cu128 torchcodec==1.0.0", WINDOWS, ""),
        ("torch==2.11.0+cu128 torchcodec==99.0", {}, "warning unverified torchcodec"),
        ("torch==2.10.0 torchcodec==0.9.1", {}, "error torch-mismatch torchcodec"),
        ("torch==2.10.0 torchcodec==0.9.1+git1a2b", {}, ""),
        ("torch==2.11.0+cu128 torchcodec==0.11.0+cu128", {}, ""),
        ("torch==2.11.0+cu128 torchcodec==0.11.0+cu130", {}, "error cuda-mismatch torchcodec"),
        ("torch==2.11.0+cu128 mslk==1.1.0+cu130", {}, "error cuda-mismatch mslk"),
        ("torch==2.11.0+cu128 mslk==1.3.0+cu130", {}, "error torch-mismatch mslk; error cuda-mismatch mslk"),
        ("torch==2.10.0 mslk==0.0.0", {}, "error library-mismatch mslk"),
        (
            "torch==2.10.0+cu128 nunchaku==1.2.1+cu12.8torch2.10",
            {"gpu": "h100"},
            "error gpu-unsupported nunchaku",
        ),
        ("torch==2.10.0+cu128 nunchaku==1.2.1+cu12.8torch2.10", {"gpu": "5090"}, ""),
        ("torch==2.9.1+cu128 nunchaku==1.2.0+torch2.9", {}, "error cuda-mismatch nunchaku"),
        ("torch==2.10.0 nunchaku==0.16.1", {}, "warning library-mismatch nunchaku"),
        ("torch==2.8.0+cu128 flash_attn==2.8.3", {"gpu": "t4"}, "error gpu-unsupported flash-attn"),
        ("torch==2.8.0+cu128 flash_attn==2.8.3", {"gpu": "5090"}, ""),
        (
            "torch==2.7.1+cu128 flash_attn==2.8.3+cu124torch2.7",
            {"gpu": "5090"},
            "error gpu-unsupported flash-attn",
        ),
        ("torch==2.7.0 xformers==0.0.30 flash_attn==2.8.0.post2", {}, "error library-mismatch xformers"),
        ("torch==2.7.0 xformers==0.0.30 flash_attn==2.7.4.post1", {}, ""),
        ("torch==2.8.0 xformers==0.0.32.post1 flash_attn==2.8.3", {}, "error library-mismatch xformers"),
        (
            "torch==2.6.0+cu124 flash_attn==2.8.2+cu12torch2.6cxx11abiFALSE",
            {},
            "error torch-mismatch flash-attn",
        ),
        ("torch==2.6.0+cu124 flash_attn==2.7.4.post1+cu12torch2.6cxx11abiFALSE", {}, ""),
        (
            "torch==2.6.0+cu126 flash_attn==2.7.4.post1+cu12torch2.6cxx11abiFALSE",
            {},
            "error torch-mismatch flash-attn",
        ),
        ("torch==2.6.0+cu126 flash_attn==2.7.4.post1+cu124torch2.6.0cxx11abiFALSE", WINDOWS, ""),
        ("torch==2.8.0 flash_attn==2.8.3+cu12torch2.8cxx11abiFALSE", {}, ""),
        ("torch==2.10.0+cu128 flash_attn==2.8.3+cu.12.8.torch.2.7", {}, "error torch-mismatch flash-attn"),
        ("torch==2.10.0+cu128 flash_attn==2.8.3+cu.13.0.torch.2.10", {}, "error cuda-mismatch flash-attn"),
        (
            "torch==2.11.0+cu128 sageattention==2.2.0+cu130torch2.9.0andhigher.post4",
            WINDOWS,
            "error cuda-mismatch sageattention",
        ),
        (
            "torch==2.8.0+cu128 sageattention==2.2.0+cu128torch2.10.0andhigher.post5",
            WINDOWS,
            "error torch-mismatch sageattention",
        ),
        ("torch==2.11.0+cu128 sageattention==2.2.0+cu128torch2.9.0andhigher.post4", WINDOWS, ""),
        ("torch==2.10.0+cu128 unheard-of==1.0+cu128.torch29", {}, "error torch-mismatch unheard-of"),
        ("torch==2.10.0+cu128 unheard-of==1.0+cu130", {}, "error cuda-mismatch unheard-of"),
        ("torch==2.10.0+cu128 unheard-of==1.0+cpu", {}, ""),
        ("torch==2.12.1+cu126 deepspeed==0.16.5", WINDOWS, "warning torch-mismatch deepspeed"),
        (
            "torch==2.10.0 cupy-cuda13x==14.0.1",
            {"driver": "535"},
            "error driver-too-old cupy-cuda13x; warning cuda-mismatch cupy-cuda13x",
        ),
        (
            "torch==2.10.0 onnxruntime==1.32.0 onnxruntime-gpu==1.26.0",
            {},
            "warning duplicate-install onnxruntime-gpu",
        ),
    ],
)
def test_the_judge_knows_what_binds_an_extension(matrix, pins, target, expected):
    assert "; ".join(faults(matrix, pins, **target)) == expected


def test_only_the_files_of_the_packages_in_question_are_read(tmp_path):
    (tmp_path / "extensions").mkdir()
    (tmp_path / "extensions/natten.toml").write_text("format = 1\npackage = 'natten'\nmodul = 'x'\n")
    matrix = load_matrix([tmp_path])
    assert faults(matrix, "torch==2.10.0 numpy==2.2.6") == []
    with pytest.raises(UsageError, match="did you mean `module`"):
        faults(matrix, "torch==2.10.0 natten==1.0")

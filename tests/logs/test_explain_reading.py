"""Which message is taken for the cause, however the log was pasted."""

import codecs
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.explain_logs import (
    BITSANDBYTES,
    COLAB,
    FIVE,
    JAX,
    LAUNCHER,
    MANGLINGS,
    NO_NMS,
    XFORMERS,
    explained,
    shipped,
    steps,
    traceback,
)

WITHOUT_A_MARK = {
    "little-endian": lambda log: log.encode("utf-16-le"),
    "big-endian": lambda log: log.encode("utf-16-be"),
    "appended to UTF-8": lambda log: b"INFO loading images\r\n" + log.encode("utf-16-le"),
}
ENCODINGS = {
    "utf-8 with a mark": lambda log: log.encode("utf-8-sig"),
    "utf-16-le": lambda log: codecs.BOM_UTF16_LE + log.encode("utf-16-le"),
    "utf-16-be": lambda log: codecs.BOM_UTF16_BE + log.encode("utf-16-be"),
    "utf-32": lambda log: log.encode("utf-32"),
    "cp1252": lambda log: log.encode("cp1252", "replace"),
}

OTHER_TORCH = XFORMERS.format("2.5.1+cu118")
NO_MEMORY = traceback("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB")
NUMPY = traceback("AttributeError: _ARRAY_API not found", f"{COLAB}/cv2/__init__.py in bootstrap")
RTX_5090 = "pytorch version: 2.4.1+cu121\nDevice: cuda:0 NVIDIA GeForce RTX 5090 : native\n"
NOT_FOUND = "No version satisfies the requirement torch==2.1.2+cu118 (from versions: {})"
NO_GPU = traceback("RuntimeError: Torch is not able to use GPU")
SGEMM = "RuntimeError: CUDA error: CUBLAS_STATUS_NOT_SUPPORTED when calling `cublasSgemm( handle)`"
NO_BUILD = (
    "Downloading {}-1.0.tar.gz (2 MB)\n" + traceback("KeyError: '__version__'") + "did not run successfully"
)

STORIES = {
    "loud warnings, then no memory": (OTHER_TORCH + BITSANDBYTES + JAX + NO_MEMORY + LAUNCHER, "none"),
    "loud warnings, then a bad setting": (
        BITSANDBYTES + traceback("AssertionError: set a resolution"),
        "none",
    ),
    "a bare assertion": (JAX + traceback("AssertionError") + LAUNCHER, "unknown"),
    "a warning and nothing else": (OTHER_TORCH, "torch-mismatch"),
    "a warning, then only the launcher": (OTHER_TORCH + LAUNCHER, "torch-mismatch"),
    "a warning, then training": (OTHER_TORCH + BITSANDBYTES + steps(7, 7), "none"),
    "training on the CPU": (XFORMERS.format("2.5.1+cpu") + steps(1, 3), "cpu-build"),
    "a traceback that the run outlived": (NUMPY + steps(1, 3), "none"),
    "and then the trainer's own error": (NUMPY + steps(1, 3) + traceback("KeyError: 'caption'"), "none"),
    "an unknown error right after a fault": (NUMPY + traceback("KeyError: 'size'"), "numpy-abi"),
    "an unknown error long after a fault": (NUMPY + "INFO a\n" * 200 + traceback("KeyError: 1"), "unknown"),
    "the trainer's error may come of the fault": (NUMPY + traceback("KeyError: 'caption'"), "unknown"),
    "an unknown error of the trainer's": (JAX + traceback("ValueError: the widget gave way"), "unknown"),
    "an unknown error of a library's": (
        traceback("ValueError: bad argument", f"{COLAB}/diffusers/a.py in load"),
        "unknown",
    ),
    "an older torch's words for a missing operator": (
        JAX + traceback("ValueError: Could not find the operator torchvision::nms. Please make sure"),
        "torch-mismatch",
    ),
    "a derived error does not clear its cause": (
        traceback("ImportError: cannot import name 'A' from 'tokenizers'")
        + "During handling of the above exception, another exception occurred:\n"
        + traceback("OSError: Can't load tokenizer for 'clip'"),
        "library-mismatch",
    ),
    "the bar drawn again after the traceback": (steps(1, 3) + NUMPY + steps(3, 3), "numpy-abi"),
    "the full bar drawn again": (steps(999, 1000) + NUMPY + steps(1000, 1000), "numpy-abi"),
    "the second run is the one": (NO_MEMORY + "starting again\n" + NO_NMS, "torch-mismatch"),
    "ComfyUI's report": (
        "- **Exception Type:** OSError\n- **Exception Message:** No space left on device",
        "none",
    ),
    "only the launcher": (LAUNCHER, "unknown"),
    "a traceback cut short": (JAX + traceback("").rstrip(), "unknown"),
    "noise, then an unknown failure": (JAX + "FATAL: the flux capacitor gave way", "unknown"),
    "ordinary lines": ("INFO loading images\nINFO caching latents\n", "none"),
    "ordinary lines and an unknown failure": ("INFO loading\nERROR it gave way\nINFO bye\n", "unknown"),
    "no GPU, and no reason": (NO_GPU, "unknown"),
    "no GPU, and a CPU torch": ("Torch 2.5.1+cpu\n" + NO_GPU, "cpu-build"),
    "no GPU, and an old driver": (
        "UserWarning: The NVIDIA driver on your system is too old\n" + NO_GPU,
        "driver-too-old",
    ),
    "the CPU on purpose": (
        "Launching with arguments: --use-cpu all\nTorch 2.5.1+cpu\nINFO up\n" + BITSANDBYTES,
        "none",
    ),
    "the judge knows the card": (RTX_5090, "gpu-unsupported"),
    "the judge explains a vague error": (
        RTX_5090 + traceback("RuntimeError: CUDA error: unknown"),
        "gpu-unsupported",
    ),
    "the judge does not outrank a plain failure": (RTX_5090 + NO_MEMORY, "none"),
    "the judge knows the package that raised": (
        "torch==2.5.1+cu121 torchvision==0.18.1+cu121\n"
        + traceback("RuntimeError: it gave way", f"{COLAB}/torchvision/ops.py in nms"),
        "torch-mismatch",
    ),
    "cuBLAS on Linux is not ZLUDA": (traceback(SGEMM, "/home/a/train.py in main"), "unknown"),
    "ZLUDA beside an NVIDIA toolkit": (
        f"nVidia toolkit detected\nGPU: Radeon [ZLUDA]\n{SGEMM}",
        "zluda-unsupported",
    ),
    "an attribute that a model lacks": (
        traceback("AttributeError: 'Unet' object has no attribute 'x'"),
        "unknown",
    ),
    "ZLUDA fails, so bitsandbytes sees no GPU": (
        "Failed to load ZLUDA: x\n" + BITSANDBYTES,
        "zluda-unsupported",
    ),
    "ZLUDA fails, so torch sees no GPU": (
        "function 'zluda_get_flag' not found\n" + NO_GPU,
        "zluda-unsupported",
    ),
    "a library installed from git": (
        traceback("ImportError: cannot import name 'A' from 'mgds.b' (/t/src/mgds/src/mgds/b.py)"),
        "library-mismatch",
    ),
    "a Mac is given CUDA's weights": (
        traceback("RuntimeError: Attempting to deserialize object on a CUDA device", "/Users/a/t.py in main"),
        "none",
    ),
    "a Radeon in the CPU is not ZLUDA": (
        "CPU: Ryzen 7 with Radeon Graphics\n" + traceback("RuntimeError: cuFFT error: CUFFT_INTERNAL_ERROR"),
        "unknown",
    ),
    "a GPU library fails inside a layer": (
        traceback("RuntimeError: miopenStatusUnknownError", f"{COLAB}/torch/nn/modules/conv.py in forward"),
        "unknown",
    ),
    "a wrapper's own exception": (
        NO_NMS + traceback("RuntimeError: training failed with code 1"),
        "torch-mismatch",
    ),
    "bitsandbytes lacks a CUDA library": (
        traceback(
            "OSError: libcurand.so.10: cannot open shared object file",
            f"{COLAB}/bitsandbytes/cextension.py in initialize",
            "/usr/lib/python3.10/ctypes/__init__.py in __init__",
        ),
        "bitsandbytes-binary",
    ),
    "NumPy has no distutils on this Python": (
        traceback("ModuleNotFoundError: No module named 'numpy.distutils'"),
        "python-unsupported",
    ),
    "an attribute of None": (traceback("AttributeError: 'NoneType' object has no attribute 'x'"), "unknown"),
    "an optimizer's argument, inside a library": (
        traceback(
            "TypeError: Lion.__init__() got an unexpected keyword argument 'scale'",
            f"{COLAB}/transformers/trainer.py in create_optimizer",
        ),
        "none",
    ),
    "a package with wheels, built from source": (NO_BUILD.format("Pillow"), "python-unsupported"),
    "a build that went well": ("INFO Building wheel for tokenizers (pyproject.toml) ... done\n", "none"),
    "a build missing from the index": (NOT_FOUND.format("2.1.2"), "not-found"),
    "a nightly that is gone": (
        "satisfies the requirement xformers==0.0.17.dev4 (from versions: 1)",
        "not-found",
    ),
    "a name that this Python lacks": (
        traceback(
            "AttributeError: module 'typing' has no attribute 'Self'", f"{COLAB}/timm/a.py in <module>"
        ),
        "python-unsupported",
    ),
    "a library calls another with an argument too many": (
        traceback(
            "TypeError: f() takes 3 positional arguments but 4 were given", f"{COLAB}/trl/a.py in step"
        ),
        "library-mismatch",
    ),
    "a build missing for this Python": (NOT_FOUND.format("2.2.0+cu118"), "python-unsupported"),
}


@pytest.mark.parametrize("name", STORIES)
def test_each_story_gets_its_cause(name):
    log, cause = STORIES[name]
    assert explained(log).cause == cause


def test_noise_is_listed_once_as_harmless():
    found = explained("A matching Triton is not available\nError caught was: No module named 'triton'\n" * 9)
    assert (found.cause, [(f.id, f.severity) for f in found.findings]) == ("none", [("harmless", "note")])


def test_the_fix_names_the_build_for_the_logs_torch():
    found = explained("Torch 2.5.1+cu121\n" + NO_NMS)
    assert 'pip install --force-reinstall --no-deps "torchvision==0.20.1' in found.findings[0].fix
    assert "/cu121`" in found.findings[0].fix


def test_the_fix_names_the_gpu_or_leaves_it_to_be_detected():
    error = "RuntimeError: HIP error: invalid device function"
    assert "`lora-env lock`" in explained(error).findings[0].fix
    fix = explained(f"/home/a/x\nDevice: AMD Radeon RX 6700 XT\n{error}").findings[0].fix
    assert 'lora-env lock --gpu "RX 6700 XT"' in fix
    assert "HSA_OVERRIDE_GFX_VERSION=10.3.0" in fix


@pytest.mark.parametrize(
    ("prefix", "flag"),
    [
        (r"C:\my trainer\venv\Lib", ' --venv "C:/my trainer/venv"'),
        ("/opt/env/lib/python3.11", ' --venv "/opt/env"'),
        ("/usr/lib/python3.11", ""),
        ("/home/a/.local/lib/python3.11", ""),
        ("/a/$(reboot)/lib/python3.11", ""),
    ],
)
def test_the_fix_names_the_logs_venv(prefix, flag):
    error = "AssertionError: Torch not compiled with CUDA enabled"
    found = explained(traceback(error, f"{prefix}/site-packages/torch/cuda/__init__.py in _lazy_init"))
    assert f"`lora-env check{flag} --fix`" in found.findings[0].fix


@pytest.mark.parametrize("how", [*MANGLINGS, *ENCODINGS])
def test_every_form_of_a_log_gives_the_same_findings(how):
    for log, cause in FIVE.values():
        found = explained({**MANGLINGS, **ENCODINGS}[how](log))
        assert found.cause == cause
        assert found.findings[0].message == explained(log).findings[0].message


@pytest.mark.parametrize("how", WITHOUT_A_MARK)
def test_utf_16_without_a_byte_order_mark_gets_no_verdict_and_says_why(how):
    for log, _ in FIVE.values():
        explanation = explained(WITHOUT_A_MARK[how](log))
        assert explanation.cause == "unknown"
        assert any("UTF-16" in finding.message for finding in explanation.findings)


def test_a_run_of_nul_bytes_does_not_hide_the_failure_after_it():
    assert explained("\0" * 5000 + NO_NMS).cause == "torch-mismatch"


@pytest.mark.slow
@pytest.mark.parametrize("flatten", [False, True])
@pytest.mark.parametrize(
    ("middle", "cause"),
    [(NO_NMS, "torch-mismatch"), ("hipErrorNoBinaryForGpu\n", "gpu-unsupported"), (LAUNCHER, "unknown")],
    ids=["traceback", "bare message", "launcher"],
)
def test_the_middle_of_a_long_log_is_read(middle, cause, flatten):
    filler = "waiting for the torch of version seven to come up\n" * 15_000
    log = filler + middle + filler
    assert explained(log.replace("\n", " ") if flatten else log).cause == cause


def test_a_message_is_found_among_words_that_never_repeat():
    letters = random.Random(1).choices("abcdefghijklmnopqrstuvwxyz    \n", k=1_500_000)
    filler = "".join(letters) + "\n"
    assert explained(filler + "hipErrorNoBinaryForGpu\n" + filler).cause == "gpu-unsupported"


@settings(max_examples=60)
@given(
    case=st.sampled_from(sorted(FIVE)),
    noise=st.lists(st.deferred(lambda: st.sampled_from(_examples("noise"))), max_size=4),
    mangling=st.sampled_from(sorted(MANGLINGS)),
    encoding=st.sampled_from([name for name in ENCODINGS if name.startswith("utf")]),
)
def test_noise_and_mangling_together_change_no_cause(case, noise, mangling, encoding):
    log, cause = FIVE[case]
    mangled = MANGLINGS[mangling]("".join(line + "\n" for line in noise) + log)
    assert explained(ENCODINGS[encoding](mangled)).cause == cause


def _examples(strength=None):
    return [text for each in shipped()[0] if strength in (None, each.strength) for text in each.examples]


@st.composite
def shreds(draw):
    text = draw(st.sampled_from([*_examples(), *(log for log, _ in FIVE.values())]))
    return text[draw(st.integers(0, 20)) : draw(st.integers(0, 900))].encode()


@settings(max_examples=200)
@given(st.lists(shreds() | st.binary(max_size=9) | st.text("│╭╰─{}\n\x1b[").map(str.encode), max_size=9))
def test_any_bytes_get_an_answer_that_agrees_with_its_findings(pieces):
    found = explained(b" ".join(pieces))
    errors = [finding.id for finding in found.findings if finding.severity == "error"]
    assert len(errors) <= 1
    assert found.cause in ("none", "unknown") or errors == [found.cause]
    assert len(found.quote) <= 204


@settings(max_examples=200)
@given(mark=st.sampled_from([b"", codecs.BOM_UTF16_LE, codecs.BOM_UTF32_BE]), data=st.binary(max_size=2000))
def test_arbitrary_bytes_blame_nothing_and_can_be_printed(mark, data):
    found = explained(mark + data + b"\nSomeError: " + data)
    assert found.cause in ("none", "unknown")
    assert found.quote.encode().decode() == found.quote

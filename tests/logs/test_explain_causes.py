"""A whole log for each cause and finding that docs/explain.md lists. All were written for these tests."""

import pytest

from support.explain_logs import COLAB, JAX, LAUNCHER, MANGLINGS, explained, shipped, steps, traceback

START = "INFO preparing the dataset\nINFO found 24 images in 3 buckets\n" + JAX


def failed(exception, frame=None):
    """Return the log of a run that starts with a harmless warning and dies under a launcher."""
    frames = ["/home/ada/trainer/train.py in main", *([f"{COLAB}/{frame}"] if frame else [])]
    return START + traceback(exception, *frames) + LAUNCHER


# The environment is at fault, and the cause is the finding's id.
FAULTS = {
    "cpu-build": failed(
        "AssertionError: Torch not compiled with CUDA enabled", "torch/cuda/__init__.py in _lazy_init"
    ),
    "torch-mismatch": failed(
        "RuntimeError: operator torchvision::roi_align does not exist", "torchvision/__init__.py in <module>"
    ),
    "cuda-mismatch": failed(
        "RuntimeError: Detected that PyTorch and torchvision were compiled with different CUDA major "
        "versions. PyTorch has CUDA Version=12.4 and torchvision has CUDA Version=11.8.",
        "torchvision/extension.py in _check_cuda_version",
    ),
    "gpu-unsupported": failed(
        "RuntimeError: CUDA error: no kernel image is available for execution on the device",
        "torch/nn/functional.py in embedding",
    ),
    "driver-too-old": failed(
        "RuntimeError: The NVIDIA driver on your system is too old (found version 11020).",
        "torch/cuda/__init__.py in _lazy_init",
    ),
    "triton-mismatch": failed(
        "TypeError: dot() got an unexpected keyword argument 'trans_a'", "triton/compiler.py in visit_Call"
    ),
    "bitsandbytes-binary": failed(
        "RuntimeError: Configured CUDA binary not found at /env/bitsandbytes/libbitsandbytes_cuda129.so",
        "bitsandbytes/cextension.py in get_native_library",
    ),
    "numpy-abi": failed("AttributeError: _ARRAY_API not found", "onnxruntime/__init__.py in <module>"),
    "zluda-unsupported": failed(
        "RuntimeError: CUDA error: CUBLAS_STATUS_NOT_SUPPORTED when calling `cublasDotEx(handle)`",
        "prodigyopt/prodigy.py in step",
    ),
    "library-mismatch": failed(
        "ImportError: cannot import name 'cached_download' from 'huggingface_hub' "
        f"({COLAB}/huggingface_hub/__init__.py)",
        "diffusers/utils/dynamic_modules_utils.py in <module>",
    ),
    "python-unsupported": "Resolving\nerror: torch==2.1.2 has no wheels with a matching Python ABI tag\n",
    "not-found": "ERROR: Could not find a version that satisfies the requirement torch==2.3.0+cu121\n",
    "no-wheel": "Because decord==0.6.0 has no wheels with a matching platform tag, we can conclude",
    "source-build": traceback("KeyError: 'x'", "setup.py in <module>") + "ERROR: Failed building wheel for a",
    "runtime-missing": failed("ImportError: DLL load failed while importing onnxruntime_pybind11_state: x"),
    "hip-sdk-missing": failed(
        r'OSError: [WinError 126] Error loading "C:\zluda\torch\lib\cublas64_11.dll" or one of its own.'
    ),
}

# The failure is not the environment's, so the cause is `none`.
NOT_THE_ENVIRONMENT = {
    "out-of-memory": failed("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 640.00 MiB"),
    "bad-data": failed(
        "OSError: image file is truncated (9 bytes not processed)", "PIL/ImageFile.py in load"
    ),
    "bad-checkpoint": failed("safetensors_rust.SafetensorError: Error while deserializing header: too large"),
    "bad-path": failed("FileNotFoundError: [Errno 2] No such file or directory: 'captions/cat.txt'"),
    "bad-config": START + "train.py: error: unrecognized arguments: --rnak 8\n" + LAUNCHER,
    "shape-mismatch": failed("RuntimeError: Error(s) in loading state_dict for Adapter:"),
    "nan-loss": failed("RuntimeError: NaN detected in latents: cat/004.png"),
    "disk-full": failed("OSError: [Errno 28] No space left on device"),
    "download-failed": failed("socket.gaierror: [Errno -3] Temporary failure in name resolution"),
    "system-part-missing": failed(
        "ImportError: libGL.so.1: cannot open shared object file: No such file or directory",
        "cv2/__init__.py in bootstrap",
    ),
    "trainer-error": failed("KeyError: 'caption'"),
    "stopped": START + steps(1, 4) + traceback("KeyboardInterrupt"),
}

# The log fits several causes, so the cause is `unknown`.
UNDECIDED = {
    "gpu-not-seen": failed("RuntimeError: Torch is not able to use GPU"),
    "gpu-error": failed("RuntimeError: CUDA error: CUBLAS_STATUS_NOT_SUPPORTED when calling `cublasGemmEx`"),
    "import-failed": failed(
        "ModuleNotFoundError: Could not import module 'T5Model'. Are this object's requirements defined?",
        "transformers/utils/import_utils.py in __getattr__",
    ),
    "library-mismatch": failed(
        "_pickle.UnpicklingError: Weights only load failed.", "torch/serialization.py in load"
    ),
    "unexplained": START + LAUNCHER,
}

CASES = [
    *((fault, fault, log) for fault, log in FAULTS.items()),
    *(("none", finding_id, log) for finding_id, log in NOT_THE_ENVIRONMENT.items()),
    *(("unknown", finding_id, log) for finding_id, log in UNDECIDED.items()),
]


@pytest.mark.parametrize(("cause", "finding_id", "log"), CASES, ids=[f"{c}-{f}" for c, f, _ in CASES])
def test_a_log_gets_its_cause_and_finding(cause, finding_id, log):
    for form in (log, MANGLINGS["rich"](log), MANGLINGS["flattened"](log)):
        explanation = explained(form)
        assert (explanation.cause, explanation.findings[0].id) == (cause, finding_id)


def test_every_verdict_of_the_shipped_signatures_has_a_log():
    failures = ("error", "symptom", "guess", "wrapper", "warning")
    verdicts = {(each.cause, each.finding) for each in shipped()[0] if each.strength in failures}
    assert verdicts == {(cause, finding_id) for cause, finding_id, _ in CASES}

"""The registry of finding ids: every id that lora-env's own code can report, with its meaning.

Scripts rely on these ids, so none is ever renamed. `FindingId` is a type of its own so that mypy refuses an
id that is not from here. Rules and log signatures are data, and may bring further ids.
"""

from __future__ import annotations

from typing import NewType

FindingId = NewType("FindingId", str)

MEANINGS: dict[FindingId, str] = {}
"""Each registered id, with one sentence that says what it means."""


def _register(text: str, meaning: str) -> FindingId:
    finding_id = FindingId(text)
    MEANINGS[finding_id] = meaning
    return finding_id


# Faults of an environment, which `lock`, `sync`, `check` and `explain` share.
CPU_BUILD = _register("cpu-build", "A CPU build is used where a GPU is wanted.")
TORCH_MISMATCH = _register("torch-mismatch", "A compiled package was built for another torch.")
CUDA_MISMATCH = _register("cuda-mismatch", "A package was built for another CUDA, cuDNN or backend.")
GPU_UNSUPPORTED = _register("gpu-unsupported", "A build has no kernels for this GPU.")
DRIVER_TOO_OLD = _register("driver-too-old", "The GPU's driver is too old for this runtime or card.")
TRITON_MISMATCH = _register("triton-mismatch", "triton is not the version that its caller needs.")
BITSANDBYTES_BINARY = _register(
    "bitsandbytes-binary", "bitsandbytes has no library for this OS, runtime or GPU."
)
NUMPY_ABI = _register("numpy-abi", "A binary was built for another major version of NumPy.")
ZLUDA_UNSUPPORTED = _register("zluda-unsupported", "This ZLUDA release lacks a call or cannot run a package.")
LIBRARY_MISMATCH = _register(
    "library-mismatch", "Two Python libraries do not work together in these versions."
)
PYTHON_UNSUPPORTED = _register("python-unsupported", "There is no build for this Python.")
UNVERIFIED = _register("unverified", "The matrix cannot say whether this works.")

# The matrix says to leave a package out on a backend. The shipped one says so only for ZLUDA.
UNSUPPORTED_ON = {
    "zluda": ZLUDA_UNSUPPORTED,
    "cuda": _register("cuda-unsupported", "A package was left out, since it cannot run on CUDA."),
    "rocm": _register("rocm-unsupported", "A package was left out, since it cannot run on ROCm."),
    "xpu": _register("xpu-unsupported", "A package was left out, since it cannot run on an Intel GPU."),
    "mps": _register("mps-unsupported", "A package was left out, since it cannot run on an Apple GPU."),
    "cpu": _register("cpu-unsupported", "A package was left out, since it cannot run without a GPU."),
}

# No usable release was found.
NOT_FOUND = _register("not-found", "A package, a version or a module does not exist.")
NO_WHEEL = _register("no-wheel", "No wheel fits the target.")
NO_STACK = _register("no-stack", "No known-good stack fits the request.")
NO_SOLUTION = _register("no-solution", "The requirements contradict each other.")
YANKED = _register("yanked", "The release was withdrawn by its publisher.")
TOO_NEW = _register("too-new", "The release is later than the date of `--exclude-newer`.")
BAD_METADATA = _register("bad-metadata", "A package's metadata cannot be read.")

# What was locked, and what became of the list.
SOURCE_BUILD = _register("source-build", "A package would have to be compiled from source.")
NEW_GLIBC = _register("new-glibc", "A wheel needs a newer Linux than torch itself does.")
UNKNOWN_EXTRA = _register("unknown-extra", "A package has no extra of that name.")
NOT_LOCKED = _register("not-locked", "`-P` names a package that is not in the lock.")
PYTHON_CHANGED = _register("python-changed", "Another Python is used than the one that was expected.")
LOOSENED = _register("loosened", "`--loosen` moved a pin.")
EXCLUDE_NEWER = _register("exclude-newer", "Releases after a date were left out.")
OLD_LIST = _register("old-list", "The list is much older than some of the packages that were locked.")
INDEX_UNUSED = _register("index-unused", "An index that the list or the environment names is not used.")
NOT_REUSED = _register("not-reused", "`--reuse` could not keep the installed stack.")
PRESET = _register("preset", "A preset stands in for a list, or has a caveat.")
LISTS_UNUSED = _register("lists-unused", "`init` found lists whose purpose it cannot tell.")
OPTION_DROPPED = _register("option-dropped", "The previous lock was made with an option that this one lacks.")

# Which lock is installed, and installing it.
STALE_LOCK = _register("stale-lock", "The lock no longer matches its list or the settings.")
NO_LOCK = _register("no-lock", "No lock fits this machine.")
LIST_ABSENT = _register("list-absent", "The list that the lock was made from is not here.")
WRONG_PLATFORM = _register("wrong-platform", "The lock is for another OS, CPU or Python.")
GPU_NEEDED = _register("gpu-needed", "A GPU must be named, because none was found.")
OTHER_GPU = _register("other-gpu", "The lock was made for another GPU than this machine's.")
HASH_MISMATCH = _register("hash-mismatch", "A file's hash or size is not the one in the lock.")
FILE_GONE = _register("file-gone", "A locked file is no longer on the index.")
PYTHON_MISSING = _register("python-missing", "The Python that the lock needs is not installed.")
IMPORT_FAILED = _register("import-failed", "An installed package cannot be imported.")
ADDED_BY_HAND = _register("added-by-hand", "The venv has packages that are not in the lock.")
FILES_MOVED = _register("files-moved", "The user's own files in a venv were moved aside.")
TOOL_MISSING = _register("tool-missing", "git or a compiler is needed and was not found.")
RESTART_NEEDED = _register("restart-needed", "A running process still has the old packages.")
MOVED_IN_STEP = _register("moved-in-step", "A preinstalled package was upgraded so that it keeps working.")
LEFT_BROKEN = _register("left-broken", "A preinstalled package no longer has what it needs.")
NOT_EXPORTED = _register("not-exported", "An export lacks something that the lock has.")
FILE_NAME = _register("file-name", "pip would misread an export with this file name.")

# This machine's GPU.
NO_GPU = _register("no-gpu", "No usable GPU was found.")
GPU_NOT_SEEN = _register("gpu-not-seen", "torch does not see the GPU.")
GPU_HIDDEN = _register("gpu-hidden", "An environment variable hides a GPU.")
GPU_ORDER = _register("gpu-order", "The GPU that programs use first may not be the intended one.")
DETECTION_FAILED = _register("detection-failed", "A tool or file that describes the GPUs could not be read.")
GFX_OVERRIDE = _register("gfx-override", "This Radeon needs `HSA_OVERRIDE_GFX_VERSION`.")
HIP_SDK_MISSING = _register("hip-sdk-missing", "ZLUDA needs AMD's HIP SDK, and no suitable one was found.")
ROCBLAS_MISSING = _register("rocblas-missing", "The HIP SDK has no rocBLAS kernels for this GPU.")

# `check` and `explain`.
DUPLICATE_INSTALL = _register("duplicate-install", "Two versions or two builds of one package are installed.")
LOCK_DIFFERENCE = _register("lock-difference", "The environment differs from the lock.")
NO_TORCH = _register("no-torch", "The pasted list has no torch to check against.")
RUN_FAILED = _register("run-failed", "A step of `check --run` failed.")
NO_FIX = _register("no-fix", "`check --fix` found no repair.")
NOT_APPLIED = _register("not-applied", "A repair was found and was not applied.")
UNEXPLAINED = _register("unexplained", "The log ends in an error that no signature knows.")

# Work on the matrix.
NO_RELEASE = _register("no-release", "The index has no such release of torch.")
ROW_KEPT = _register("row-kept", "A row that was written by hand was left as it is.")
EVIDENCE_DROPPED = _register("evidence-dropped", "A row changed, so its recorded runs no longer count.")
NO_ARCHITECTURES = _register("no-architectures", "No source says which GPUs a build serves.")
UNREADABLE_WHEEL = _register("unreadable-wheel", "A published wheel could not be read.")
NO_HASH = _register("no-hash", "The index gives no hash for a wheel.")
HASH_CHANGED = _register("hash-changed", "The index now gives another hash for a recorded wheel.")
FALSE_CELL = _register("false-cell", "A row claims something that its wheels do not bear out.")
FALSE_BUILD = _register("false-build", "An entry of `builds/` differs from its wheel.")
FALSE_RECORD = _register("false-record", "An entry of `wheels/` differs from the index.")
MATRIX_MALFORMED = _register(
    "matrix-malformed", "A file is not TOML, or a value is missing or of the wrong form."
)
MATRIX_UNKNOWN_KEY = _register("matrix-unknown-key", "A file has a key that nothing reads.")
MATRIX_UNREAD = _register("matrix-unread", "A file or a row is never read where it is.")
MATRIX_DUPLICATE = _register("matrix-duplicate", "A row, an id or a card appears twice in one folder.")
MATRIX_OVERLAP = _register("matrix-overlap", "Two stacks or two rules cover the same case.")
MATRIX_CONTRADICTION = _register("matrix-contradiction", "A row contradicts the rest of the matrix.")
MATRIX_NO_SOURCE = _register("matrix-no-source", "A fact names no source.")
MATRIX_EXAMPLE = _register("matrix-example", "A signature does not match its own example.")
MATRIX_SLOW_PATTERN = _register("matrix-slow-pattern", "A pattern can take very long to match.")
MATRIX_PARTLY_READ = _register("matrix-partly-read", "Malformed rows were compared with nothing.")

# Bad usage or input, with exit code 2.
BAD_USAGE = _register("bad-usage", "The command line is wrong.")
BAD_INPUT = _register("bad-input", "A file or a value cannot be used.")
UNKNOWN_GPU = _register("unknown-gpu", "The GPU's name is unknown or ambiguous.")
TOO_LARGE = _register("too-large", "An input is past a stated limit.")

# Failures outside lora-env, with exit code 3 or 130.
NETWORK = _register("network", "An index or a git host could not be reached.")
DISK = _register("disk", "A disk is full, or a file cannot be written.")
OUTSIDE_FAILURE = _register("outside-failure", "Another program, such as uv, failed.")
INTERNAL_ERROR = _register("internal-error", "lora-env itself has a bug.")
INTERRUPTED = _register("interrupted", "The command was interrupted.")

"""The registry of finding ids: every id that lora-env's own code can report, with its meaning.

Scripts rely on these ids, so none is ever renamed. `FindingId` is a type of its own so that mypy refuses an
id that is not from here. Rules and log signatures are data, and may bring further ids. docs/findings.md lists
both kinds, and a test keeps that page and this registry the same.
"""

from __future__ import annotations

from typing import NewType

FindingId = NewType("FindingId", str)

MEANINGS: dict[FindingId, str] = {}
"""Each registered id, with one sentence that says what it means."""


def _register(text: str, meaning: str) -> FindingId:
    """Record an id with its meaning, and return the id."""
    finding_id = FindingId(text)
    MEANINGS[finding_id] = meaning
    return finding_id


# Faults of an environment, which `lock`, `sync`, `check` and `explain` share.
CPU_BUILD = _register("cpu-build", "A package was built for the CPU only, so it cannot use the GPU.")
TORCH_MISMATCH = _register("torch-mismatch", "A compiled package was built for another version of torch.")
CUDA_MISMATCH = _register(
    "cuda-mismatch",
    "A package or a shared library belongs to another CUDA, cuDNN or kind of GPU, or is missing.",
)
GPU_UNSUPPORTED = _register("gpu-unsupported", "A package holds no code that this GPU can run.")
DRIVER_TOO_OLD = _register(
    "driver-too-old", "The NVIDIA driver is too old for this version of CUDA, or for the card."
)
TRITON_MISMATCH = _register(
    "triton-mismatch", "triton is missing, or is not the version that the package which calls it needs."
)
BITSANDBYTES_BINARY = _register(
    "bitsandbytes-binary", "bitsandbytes has no library for this OS, CUDA version or GPU."
)
NUMPY_ABI = _register("numpy-abi", "A compiled package was built for another major version of NumPy.")
ZLUDA_UNSUPPORTED = _register(
    "zluda-unsupported", "ZLUDA cannot run a package, lacks a call that one makes, or cannot drive this GPU."
)
LIBRARY_MISMATCH = _register(
    "library-mismatch", "Two Python libraries do not work together in these versions."
)
MISSING_MODULE = _register("missing-module", "Code always imports a module that no package provides.")
IMPORTS_UNREAD = _register(
    "imports-unread", "Some modules could not be read, so their imports were not checked."
)
PYTHON_UNSUPPORTED = _register(
    "python-unsupported", "A package, or the project itself, does not support this version of Python."
)
UNVERIFIED = _register(
    "unverified", "lora-env cannot confirm something, usually because the matrix does not list that release."
)

# By backend, the id for a package that the matrix says to leave out. The shipped one does so only for ZLUDA.
UNSUPPORTED_ON = {
    "zluda": ZLUDA_UNSUPPORTED,
    "cuda": _register("cuda-unsupported", "A package was left out of the lock, since it cannot run on CUDA."),
    "rocm": _register("rocm-unsupported", "A package was left out of the lock, since it cannot run on ROCm."),
    "xpu": _register(
        "xpu-unsupported", "A package was left out of the lock, since it cannot run on an Intel GPU."
    ),
    "mps": _register(
        "mps-unsupported", "A package was left out of the lock, since it cannot run on an Apple GPU."
    ),
    "cpu": _register(
        "cpu-unsupported", "A package was left out of the lock, since it cannot run without a GPU."
    ),
}

# Finding a usable release.
NOT_FOUND = _register(
    "not-found",
    "The index has no such package or version, or the git repository has no such branch, tag or commit.",
)
NO_WHEEL = _register("no-wheel", "A release has no file that can be installed on the target.")
NO_STACK = _register("no-stack", "The matrix has no known-good stack that fits the request.")
NO_SOLUTION = _register(
    "no-solution", "The resolver reached its limit before it found versions that fit together."
)
YANKED = _register("yanked", "The release was withdrawn by its publisher.")
TOO_NEW = _register("too-new", "The release is later than the date of `--exclude-newer`.")
BAD_METADATA = _register("bad-metadata", "A package's list of dependencies cannot be read.")

# What was locked, and what became of the list.
SOURCE_BUILD = _register(
    "source-build", "A package has to be built from its source code, which may be refused or may fail."
)
FAR_BEHIND = _register("far-behind", "A package that was asked for is far behind its latest release.")
NEW_GLIBC = _register("new-glibc", "A wheel needs a newer Linux than torch itself does.")
UNKNOWN_EXTRA = _register("unknown-extra", "A package has no extra of that name.")
NOT_LOCKED = _register("not-locked", "`-P` names a package that is not in the lock.")
PYTHON_CHANGED = _register(
    "python-changed",
    "The lock is for another Python than this machine's, or than the one that the settings name.",
)
PREBUILT_WHEEL = _register(
    "prebuilt-wheel", "An extension's wheel comes from outside PyPI, or a third party offers a newer one."
)
SUBSTITUTED = _register(
    "substituted", "Another package is locked in this one's place: its port, or one that owns the same files."
)
LOOSENED = _register("loosened", "`--loosen` changed or dropped a line of the list.")
EXCLUDE_NEWER = _register(
    "exclude-newer",
    "`--exclude-newer` chose a date, made an exception for the stack, or could not be applied.",
)
OLD_LIST = _register(
    "old-list", "The list's pins are old, and the packages that it leaves unpinned have changed since."
)
INDEX_UNUSED = _register(
    "index-unused", "An index that the list, a variable or a file of pip or uv names is not used."
)
NOT_REUSED = _register(
    "not-reused", "`--reuse` could not keep the installed torch, so another will be downloaded."
)
PRESET = _register("preset", "A note about the built-in list that was locked.")
OVERRIDDEN = _register("overridden", "A line of one list gave way to another list, as `--override` asks.")
BACKEND_EXTRA = _register("backend-extra", "The project's extra for the backend does not fit the target.")
PROJECT_LEFT_OUT = _register("project-left-out", "The project itself is not locked, because of `--no-build`.")
MAINTAINERS_LOCK = _register("maintainers-lock", "The project's `uv.lock` or `pylock.toml` cannot be read.")
LOCK_KEPT = _register(
    "lock-kept", "The existing lock is kept, though a new one would take more of the project."
)
LISTS_UNUSED = _register(
    "lists-unused", "`init` left out requirement lists, since it cannot tell what they are for."
)
OPTION_DROPPED = _register(
    "option-dropped", "The previous lock was made with an option that was not given this time."
)

# Choosing a lock, installing it and exporting it.
NOT_UNDONE = _register("not-undone", "A change was not recorded, or all or part of it cannot be taken back.")
LIST_REPLACED = _register(
    "list-replaced", "`lock` was given packages alone, in a folder whose locks are for the project's list."
)
STALE_LOCK = _register(
    "stale-lock", "The lock no longer matches its list or the settings, was edited, or is missing."
)
NO_LOCK = _register("no-lock", "None of the project's locks fits this machine.")
LIST_ABSENT = _register(
    "list-absent", "The list that the lock was made from is not here, so the two cannot be compared."
)
WRONG_PLATFORM = _register("wrong-platform", "The lock is for another OS, kind of processor or Python.")
GPU_NEEDED = _register(
    "gpu-needed", "No GPU was found and there are locks for several kinds, so `--gpu` must name one."
)
OTHER_GPU = _register(
    "other-gpu", "`--gpu` names another GPU than this machine's, so nothing is tried on this machine's."
)
HASH_MISMATCH = _register(
    "hash-mismatch", "A file's hash or size is not the one that the lock, the list or the URL gives."
)
FILE_GONE = _register(
    "file-gone", "A file that is needed is not on the index, or not in the folder of `--wheels`."
)
PYTHON_MISSING = _register(
    "python-missing", "The Python that the lock needs is not installed and could not be downloaded."
)
IMPORT_FAILED = _register("import-failed", "A package cannot be imported.")
START_FAILED = _register("start-failed", "A `start` command could not be run, failed or did not end.")
NOT_REPAIRED = _register(
    "not-repaired",
    "`sync` found no other versions with which the trainer starts, and left the lock as it was.",
)
ADDED_BY_HAND = _register(
    "added-by-hand", "The venv has packages that are not in the lock, and they were kept."
)
EDITS_SAVED = _register(
    "edits-saved", "Files that you had edited were replaced with their package, and your versions are saved."
)
FILES_EDITED = _register("files-edited", "`check --files` found files that differ from their package's.")
PROTECTED = _register("protected", "The stack is now protected from a later `pip install`.")
FILES_MOVED = _register(
    "files-moved",
    "Files or links of your own were set aside, since packages have changed in their place.",
)
TOOL_MISSING = _register(
    "tool-missing", "git, a compiler or something else that a build needs was not found."
)
RUNTIME_MISSING = _register("runtime-missing", "Microsoft's Visual C++ runtime is missing or too old.")
RESTART_NEEDED = _register(
    "restart-needed", "A running program still uses the old packages, and should be restarted."
)
OLD_SETUP_SCRIPT = _register(
    "old-setup-script", "The trainer's copy of the setup script could delete the packages that you added."
)
VENV_IN_USE = _register(
    "venv-in-use", "A program is running from the venv, so Windows does not let it be replaced."
)
MOVED_IN_STEP = _register(
    "moved-in-step", "A preinstalled package gets another version, so that it keeps working with the lock."
)
LEFT_BROKEN = _register(
    "left-broken",
    "A preinstalled package may no longer work, since the lock replaced something that it needs.",
)
NOT_EXPORTED = _register("not-exported", "An export lacks something that the lock has.")
FILE_NAME = _register("file-name", "pip and uv would misread an export with this file name.")

# This machine's GPU.
NO_GPU = _register("no-gpu", "No GPU was named or found, so nothing is checked against one.")
GPU_NOT_SEEN = _register("gpu-not-seen", "torch can be imported, but it does not see the GPU.")
GPU_HIDDEN = _register(
    "gpu-hidden", "An environment variable, such as `CUDA_VISIBLE_DEVICES`, hides all of one vendor's GPUs."
)
GPU_ORDER = _register("gpu-order", "CUDA may number the cards in another order than `nvidia-smi` does.")
DETECTION_FAILED = _register(
    "detection-failed", "A tool or a file that describes the GPUs could not be read."
)
GFX_OVERRIDE = _register("gfx-override", "This Radeon runs torch only with `HSA_OVERRIDE_GFX_VERSION` set.")
HIP_SDK_MISSING = _register(
    "hip-sdk-missing", "ZLUDA needs AMD's HIP SDK, and no suitable version was found."
)
ROCBLAS_MISSING = _register("rocblas-missing", "The HIP SDK has no rocBLAS kernels for this GPU.")

# `check` and `explain`.
DUPLICATE_INSTALL = _register(
    "duplicate-install", "Two versions or two builds of one package are installed, or their files are mixed."
)
LOCK_DIFFERENCE = _register(
    "lock-difference", "The environment differs from the lock that it was compared with."
)
NO_TORCH = _register("no-torch", "The pasted list has no torch, so nothing was checked against torch.")
RUN_FAILED = _register("run-failed", "A step of `check --run` failed.")
NO_FIX = _register("no-fix", "`check --fix` found no repair.")
NOT_APPLIED = _register("not-applied", "`check --fix` found a repair and did not apply it.")
UNEXPLAINED = _register("unexplained", "`explain` cannot tell from the log why the run failed.")

# `matrix add` and `matrix verify`.
NO_RELEASE = _register("no-release", "The index has no wheel of the release that was to be added.")
ROW_KEPT = _register(
    "row-kept",
    "A row differs from what `matrix add` would write, and was kept since a person wrote or edited it.",
)
EVIDENCE_DROPPED = _register("evidence-dropped", "A row changed, so its recorded runs no longer count.")
NO_ARCHITECTURES = _register(
    "no-architectures", "A build got no row, since nothing says which GPUs it is for."
)
UNREADABLE_WHEEL = _register(
    "unreadable-wheel",
    "A published wheel does not say, in a form that lora-env can read, what it was built for.",
)
NO_HASH = _register("no-hash", "The index gives no hash for a wheel, so the wheel was not recorded.")
HASH_CHANGED = _register(
    "hash-changed", "The index gives another hash for a wheel than the one that was recorded."
)
FALSE_CELL = _register(
    "false-cell",
    "A row claims more than its wheels show, or a generated row is not what `matrix add` would write.",
)
FALSE_BUILD = _register("false-build", "An entry of `builds/` differs from its wheel, or the wheel is gone.")
FALSE_RECORD = _register(
    "false-record", "A file name, hash or dependency in `wheels/` differs from the index's."
)

# `matrix lint`.
MATRIX_MALFORMED = _register(
    "matrix-malformed", "A file is not TOML, or a value is missing or of the wrong form."
)
MATRIX_UNKNOWN_KEY = _register("matrix-unknown-key", "A file has a key that nothing reads.")
MATRIX_UNREAD = _register(
    "matrix-unread",
    "A file or a row is in a place where it is never read, or a run is of a row that has changed.",
)
MATRIX_DUPLICATE = _register("matrix-duplicate", "A row, an id or a card appears twice in one folder.")
MATRIX_OVERLAP = _register(
    "matrix-overlap", "Two stacks are for the same build and backend, or one rule covers another."
)
MATRIX_CONTRADICTION = _register(
    "matrix-contradiction",
    "A row or a run contradicts the rest of the matrix, or a generated row was edited.",
)
MATRIX_NO_SOURCE = _register("matrix-no-source", "A fact has no `source`, or only a placeholder.")
MATRIX_EXAMPLE = _register("matrix-example", "A signature does not match its own example.")
MATRIX_SLOW_PATTERN = _register("matrix-slow-pattern", "A regular expression can take very long to match.")
MATRIX_PARTLY_READ = _register(
    "matrix-partly-read",
    "Malformed rows were not compared with the others, so lint again once they are correct.",
)

# Bad usage or input, usually with exit code 2.
BAD_USAGE = _register("bad-usage", "The command line is wrong.")
BAD_INPUT = _register("bad-input", "A file or a value cannot be used.")
UNKNOWN_GPU = _register("unknown-gpu", "The GPU's name is unknown, or could mean more than one kind of GPU.")
TOO_LARGE = _register(
    "too-large", "A file, a list or an answer from an index is larger than lora-env's limit for it."
)

# Failures that are not about the request, with exit code 3 or 130.
NETWORK = _register(
    "network", "An index or a git host could not be reached, or its answer could not be used."
)
DISK = _register("disk", "A disk is full, or a file cannot be read, written or removed.")
OUTSIDE_FAILURE = _register("outside-failure", "Another program, such as uv or git, failed.")
INTERNAL_ERROR = _register("internal-error", "lora-env itself has a bug.")
INTERRUPTED = _register("interrupted", "The command was interrupted, as by Ctrl-C.")

"""Logs written for the tests, and the ways in which people mangle them."""

import codecs
import io
import json
import textwrap
from functools import cache

from lora_env.logs.explain import explain
from lora_env.matrix.load import load_matrix
from lora_env.matrix.signatures import load_signatures

COLAB = "/usr/local/lib/python3.10/dist-packages"
WINDOWS = r"C:\my trainer\venv\lib\site-packages"


@cache
def shipped():
    matrix = load_matrix()
    return load_signatures(matrix.folders), matrix


def explained(log):
    return explain(io.BytesIO(log if isinstance(log, bytes) else log.encode()), *shipped())


def traceback(exception, *frames):
    """Each frame is `path in function`, outermost first."""
    lines = ["Traceback (most recent call last):"]
    for frame in frames or ["/t/train.py in main"]:
        path, _, function = frame.rpartition(" in ")
        lines += [f'  File "{path}", line 42, in {function}', "    result = step(batch)"]
    return "\n".join([*lines, exception, ""])


def steps(first, last):
    return "".join(
        f"steps:  {step // 10}%|██▍   | {step}/1000 [01:00<09:00,  1.52it/s, avr_loss=0.{step}]\n"
        for step in range(first, last + 1)
    )


LAUNCHER = traceback(
    "subprocess.CalledProcessError: Command '['python', 'train.py']' returned non-zero exit status 1.",
    f"{COLAB}/accelerate/commands/launch.py in simple_launcher",
)
JAX = (
    "CUDA backend failed to initialize: Found CUDA version 12010, but JAX was built against "
    "version 12020, which is newer.\n"
)
XFORMERS = (
    "WARNING[XFORMERS]: xFormers can't load C++/CUDA extensions. xFormers was built for:\n"
    "    PyTorch 2.3.1+cu118 with CUDA 1108 (you have {})\n"
)
BITSANDBYTES = "UserWarning: The installed version of bitsandbytes was compiled without GPU support.\n"

NO_NMS = (
    JAX
    + traceback(
        "RuntimeError: operator torchvision::nms does not exist",
        "/content/train.py in <module>",
        f"{COLAB}/torchvision/_meta_registrations.py in <module>",
    )
    + LAUNCHER
)
BAD_IMAGE = (
    JAX
    + traceback(
        "PIL.UnidentifiedImageError: cannot identify image file '/content/data/7.png'",
        "/content/train.py in load",
        f"{COLAB}/PIL/Image.py in open",
    )
    + LAUNCHER
)
TRANS_B = (
    traceback("KeyError: ('2-.-0-.-0-83ca8b71', (torch.float16, torch.float16))", "<string> in _fwd_kernel")
    + "\nDuring handling of the above exception, another exception occurred:\n\n"
    + traceback(
        "TypeError: dot() got an unexpected keyword argument 'trans_b'",
        f"{COLAB}/triton/compiler.py in visit_Call",
    )
    + "\nThe above exception was the direct cause of the following exception:\n\n"
    + traceback(
        "triton.compiler.CompilationError: at 78:24:\ndef _fwd_kernel(",
        f"{COLAB}/xformers/ops/fmha/triton.py in apply",
        f"{COLAB}/triton/compiler.py in build_triton_ir",
    )
    + LAUNCHER
)


def zluda_dot(call):
    return steps(1, 1) + traceback(
        f"RuntimeError: CUDA error: CUBLAS_STATUS_NOT_SUPPORTED when calling `{call}(handle, n, x)`",
        rf"{WINDOWS}\prodigyopt\prodigy.py in step",
    )


CPU_TORCH = (
    XFORMERS.format("2.5.1+cpu")
    + BITSANDBYTES
    + traceback(
        "AssertionError: Torch not compiled with CUDA enabled",
        r"C:\my trainer\train.py in main",
        rf"{WINDOWS}\torch\cuda\__init__.py in _lazy_init",
    )
)

FIVE = {
    "no nms": (NO_NMS, "torch-mismatch"),
    "bad image": (BAD_IMAGE, "none"),
    "trans_b": (TRANS_B, "triton-mismatch"),
    "zluda": (zluda_dot("cublasSdot"), "zluda-unsupported"),
    "cpu torch": (CPU_TORCH, "cpu-build"),
}


def boxed(log, width=78):
    """As rich draws it: the frames in a box, among source lines that name errors never raised."""
    lines = []
    for line in log.splitlines():
        if line.startswith("Traceback"):
            lines.append("╭" + " Traceback (most recent call last) ".center(width, "─") + "╮")
        elif line.startswith('  File "'):
            where = line.removeprefix('  File "').replace('", line ', ":").replace(", in ", " in ")
            rows = [*textwrap.wrap(where, width - 2), "", '  41 │ raise OSError("CUDA out of memory")']
            lines += [f"│ {row:{width - 2}} │" for row in [*rows, "❱ 42 │ result = step(batch)"]]
        elif not line.startswith("    result"):
            closing = ["╰" + "─" * width + "╯"] if lines and lines[-1].startswith("│") else []
            lines += [*closing, *textwrap.wrap(line, width, break_on_hyphens=False)]
    return "\n".join(lines)


def _each_line(template):
    return lambda log: "".join(template.format(line) + "\n" for line in log.splitlines())


MANGLINGS = {
    "rich": boxed,
    "rich, flattened": lambda log: " ".join(boxed(log).split()),
    "flattened": lambda log: " ".join(log.split()),
    "wrapped": lambda log: textwrap.fill(log, 60, break_long_words=False, break_on_hyphens=False),
    "colour": _each_line("\x1b[1;31m{}\x1b[0m"),
    "colour in cmd": lambda log: log.replace(" ", " ←[0m"),
    "time stamps": _each_line("2026-03-04T05:06:07.890Z {}"),
    "launcher": _each_line("[2026-03-04 05:06:07] [INFO] {}"),
    "ranks": _each_line("[rank0]: {}"),
    "compose": _each_line("trainer-1  | {}"),
    "quoted": _each_line("> {}"),
    "fenced": lambda log: f"### Log\n```shell\n{log}```\nAny ideas?",
    "json": lambda log: json.dumps({"log": log}),
    "crlf": lambda log: log.replace("\n", "\r\n"),
}
ENCODINGS = {
    "utf-8 with a mark": lambda log: log.encode("utf-8-sig"),
    "utf-16-le": lambda log: codecs.BOM_UTF16_LE + log.encode("utf-16-le"),
    "utf-16-be": lambda log: codecs.BOM_UTF16_BE + log.encode("utf-16-be"),
    "utf-16 without a mark": lambda log: log.encode("utf-16-le"),
    "utf-16 after utf-8": lambda log: b"started\r\n" + log.encode("utf-16-le"),
    "cp1252": lambda log: log.encode("cp1252", "replace"),
}

"""Releases of the torch family that no matrix lists, as wheels that say what they were built for."""

import json
import shutil
import struct

from lora_env.matrix.stacks import read_stacks
from lora_env.tables import Table
from support.driver import CHECKOUT

MATRICES = CHECKOUT / "matrices"
LINUX, WINDOWS = "manylinux_2_28_x86_64", "win_amd64"
AMPERE_ON = ("sm_80", "sm_90", "sm_120")


def fatbin(*entries):
    """Each entry is a kind (1 for PTX, 2 for binary code) and an architecture."""
    body = b"".join(
        struct.pack("<HHIQ12xI32x", kind, 0x101, 64, 8, arch) + bytes(8) for kind, arch in entries
    )
    return b"\x7fELF" + struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


def publish(
    index,
    minor,
    *,
    cuda="12.8",
    codes=AMPERE_ON,
    platform=LINUX,
    flavour="",
    pythons=("3.11", "3.12"),
    **more,
):
    """torch 7.MINOR.0 with its torchvision, xformers and triton: on PyPI, or on the index of `flavour`."""
    label, at = (f"+{flavour}", f"whl/{flavour}") if flavour else ("", "simple")
    torch, vision = f"7.{minor}.0", f"5.{minor}.0"
    major, _, rest = (cuda or "0.0").partition(".")
    needs = [f"triton==9.{minor}.0"] if cuda and platform == LINUX else []
    config = ";".join(f"arch=compute_{code.partition('_')[2]},code={code}" for code in codes)
    record = {
        "version": {"cuda": int(major) * 100 + int(rest), "torch": torch},
        "env": {"TORCH_CUDA_ARCH_LIST": "8.0+PTX"},
    }
    wheels = [
        (
            "torch",
            torch + label,
            needs,
            {"torch/version.py": f"cuda = {cuda!r}", "torch/include/ATen/cuda/CUDAConfig.h": config},
        ),
        (
            "torchvision",
            vision + label,
            [f"torch=={torch}"],
            {"torchvision/version.py": f"cuda = {int(major) * 1000 + int(rest) * 10}"},
        ),
        ("xformers", f"3.{minor}", [f"torch=={torch}"], {"xformers/cpp_lib.json": json.dumps(record)}),
    ]
    for python in pythons:
        tag = "cp{0}-cp{0}-{1}".format(python.replace(".", ""), platform)
        for name, version, requires, files in wheels if cuda else wheels[:2]:
            index.wheel(name, version, requires, tag=tag, files=files, at=at, **more)
    for where in {"simple", at} if needs else ():
        index.wheel("triton", f"9.{minor}.0", tag=f"py3-none-{platform}", at=where)


def publish_bitsandbytes(index, version, *libraries):
    files = {f"bitsandbytes/libbitsandbytes_cuda{name}.so": fatbin((2, 80), (1, 80)) for name in libraries}
    index.wheel("bitsandbytes", version, ["torch"], tag=f"py3-none-{LINUX}", files=files)


def empty_matrix(project):
    """A checkout's `matrices/` with the shipped GPUs and catalog, and no release."""
    folder = project.root / "matrices"
    shutil.copytree(MATRICES / "gpus", folder / "gpus")
    for name in ("catalog.toml", "zluda.toml"):
        shutil.copy(MATRICES / name, folder)
    for name in ("builds", "stacks"):
        (folder / name).mkdir()
    plan = (MATRICES / "sources" / "plan.toml").read_text("utf-8")
    project.write("matrices/sources/plan.toml", plan.partition("[[flavour]]")[0])
    return folder


def rows_in(folder):
    """Each row's values, by the stack's id."""
    files = sorted(folder.glob("stacks/*/*.toml"))
    return {stack.id: dict(stack.data) for file in files for stack in read_stacks(Table.read(file))}


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}

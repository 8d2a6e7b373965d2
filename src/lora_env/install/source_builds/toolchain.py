"""Look for git, and for the compilers that an extension of torch needs where torch's own builder looks."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from lora_env import finding_ids
from lora_env.findings import Finding
from lora_env.lockfile.model import GIT, LockedPackage
from lora_env.matrix.flavours import Flavour
from lora_env.target import Gpu

_CUDA_ON_WINDOWS = Path("C:/Program Files/NVIDIA GPU Computing Toolkit/CUDA")


class _MissingCompiler(NamedTuple):
    description: str
    """These words complete the sentence "building the package needs ..."."""
    fix: str


def _output_of(*command: str | Path) -> str:
    """Return what a program prints, or an empty string if it fails or cannot be started."""
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        process = subprocess.run(command, input=b"", capture_output=True, timeout=60, check=True)
        return process.stdout.decode("utf-8", "replace").strip()
    return ""


def _missing_cpp_compiler() -> _MissingCompiler | None:
    if os.name == "nt":
        folder = Path(os.environ.get("PROGRAMFILES(X86)", ""), "Microsoft Visual Studio", "Installer")
        query = ("-products", "*", "-requires", "Microsoft.VisualStudio.Component.VC.Tools.x86.x64")
        if shutil.which("cl") or _output_of(folder / "vswhere.exe", *query, "-property", "installationPath"):
            return None
        return _MissingCompiler(
            "Microsoft's C++ compiler, which is not installed", "Install Visual Studio's C++ build tools."
        )
    compiler = os.environ.get("CXX", "").strip() or "c++"
    if shutil.which(compiler) or shutil.which(compiler.split()[0]):
        return None
    return _MissingCompiler(
        f"a C++ compiler, and {compiler} is not found", "Install g++ or clang, or name one in CXX."
    )


def _find_program(name: str, home_variables: Sequence[str], usual_homes: Iterable[Path]) -> str | None:
    """Find a toolkit's program on PATH or in a usual folder. If a home variable is set, look only there."""
    if home := next(filter(None, map(os.environ.get, home_variables)), None):
        return shutil.which(name, path=Path(home, "bin"))
    in_usual_homes = (shutil.which(name, path=folder / "bin") for folder in usual_homes)
    return shutil.which(name) or next(filter(None, in_usual_homes), None)


def _missing_nvcc(flavour: Flavour) -> _MissingCompiler | None:
    """Check for an nvcc of the same major CUDA version as torch, which torch's builder insists on."""
    usual_homes = [*_CUDA_ON_WINDOWS.glob("v*.*")][:1] if os.name == "nt" else [Path("/usr/local/cuda")]
    nvcc = _find_program("nvcc", ("CUDA_HOME", "CUDA_PATH"), usual_homes)
    if nvcc is None:
        problem = "none is found"
    elif not (release := re.search(r"release (\d+)\.\d+", _output_of(nvcc, "--version"))):
        problem = f"{nvcc} does not run"
    elif release[1] != flavour.major:
        problem = f"{nvcc} is {release[0]}"
    else:
        return None
    return _MissingCompiler(
        f"the nvcc compiler of CUDA {flavour.major}, and {problem}",
        f"Install the {flavour.in_words} toolkit, and set CUDA_HOME to its folder.",
    )


def _missing_gpu_compiler(flavour: Flavour) -> _MissingCompiler | None:
    if flavour.family == "cuda":
        return _missing_nvcc(flavour)
    if flavour.family != "rocm" or _find_program("hipcc", ("ROCM_HOME", "ROCM_PATH"), [Path("/opt/rocm")]):
        return None
    return _MissingCompiler(
        "the hipcc compiler, which is not found",
        f"Install {flavour.in_words}, and set ROCM_HOME to its folder.",
    )


def missing_git(packages: Iterable[LockedPackage]) -> Iterator[Finding]:
    """Yield an error if any of the packages comes from a repository and git is not installed."""
    names = tuple(package.name for package in packages if package.source == GIT)
    if names and not shutil.which("git"):
        message = f"git is needed to fetch {', '.join(names)}, and is not on PATH"
        yield Finding(finding_ids.TOOL_MISSING, "error", names, message, "Install git.")


def missing_compilers(names: Sequence[str], flavour: Flavour | None) -> Iterator[Finding]:
    """Yield an error for each compiler that building the named extensions needs and this machine lacks.

    `flavour` is that of the locked torch, or None if nothing is compiled for a GPU.
    """
    for missing in (_missing_cpp_compiler(), _missing_gpu_compiler(flavour) if flavour else None):
        if missing:
            message = f"building {', '.join(names)} against torch needs {missing.description}"
            fix = f"{missing.fix} Or list a ready-made wheel."
            yield Finding(finding_ids.TOOL_MISSING, "error", tuple(names), message, fix)


def architecture_variables(gpus: Iterable[Gpu]) -> dict[str, str]:
    """Return the environment variables that tell torch's builder which GPUs to compile for.

    Without them the builder asks this machine's GPU, and there may be none.
    """
    names = sorted({gpu.arch for gpu in gpus})
    lists = {
        "TORCH_CUDA_ARCH_LIST": [
            f"{name[3:-1]}.{name[-1]}" for name in names if re.fullmatch(r"sm_\d+", name)
        ],
        "PYTORCH_ROCM_ARCH": [name for name in names if name.startswith("gfx")],
    }
    return {variable: ";".join(values) for variable, values in lists.items() if values}

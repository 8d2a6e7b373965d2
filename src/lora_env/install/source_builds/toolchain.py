"""The compilers that an extension of torch needs, looked for where torch's own builder looks."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from lora_env import finding_ids
from lora_env.findings import Finding
from lora_env.lockfile.model import GIT, LockedPackage
from lora_env.matrix.flavours import Flavour
from lora_env.target import Gpu

_CUDA_ON_WINDOWS = Path("C:/Program Files/NVIDIA GPU Computing Toolkit/CUDA")


def _output(*command: str | Path) -> str:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(command, input=b"", capture_output=True, timeout=60, check=True)
        return done.stdout.decode("utf-8", "replace").strip()
    return ""


def _lacking_compiler() -> Iterator[tuple[str, str]]:
    if os.name == "nt":
        folder = Path(os.environ.get("PROGRAMFILES(X86)", ""), "Microsoft Visual Studio", "Installer")
        query = ("-products", "*", "-requires", "Microsoft.VisualStudio.Component.VC.Tools.x86.x64")
        if not (
            shutil.which("cl") or _output(folder / "vswhere.exe", *query, "-property", "installationPath")
        ):
            yield (
                "Microsoft's C++ compiler, which is not installed",
                "Install Visual Studio's C++ build tools.",
            )
        return
    compiler = os.environ.get("CXX", "").strip() or "c++"
    if not (shutil.which(compiler) or shutil.which(compiler.split()[0])):
        yield f"a C++ compiler, and {compiler} is not found", "Install g++ or clang, or name one in CXX."


def _program(name: str, variables: Sequence[str], usual: Iterable[Path]) -> str | None:
    """A variable that is set decides, whatever is on PATH."""
    if home := next(filter(None, map(os.environ.get, variables)), None):
        return shutil.which(name, path=Path(home, "bin"))
    return shutil.which(name) or next(filter(None, (shutil.which(name, path=f / "bin") for f in usual)), None)


def _lacking_gpu_compiler(flavour: Flavour) -> Iterator[tuple[str, str]]:
    if flavour.family == "cuda":
        usual = [*_CUDA_ON_WINDOWS.glob("v*.*")][:1] if os.name == "nt" else [Path("/usr/local/cuda")]
        nvcc = _program("nvcc", ("CUDA_HOME", "CUDA_PATH"), usual)
        release = re.search(r"release (\d+)\.\d+", _output(nvcc, "--version")) if nvcc else None
        if not (release and release[1] == flavour.major):
            found = (
                f"{nvcc} is of {release[0]}"
                if release
                else f"{nvcc} does not run"
                if nvcc
                else "none is found"
            )
            fix = f"Install the {flavour.in_words} toolkit, and set CUDA_HOME to its folder."
            yield f"the nvcc of CUDA {flavour.major}, and {found}", fix
    elif flavour.family == "rocm" and not _program("hipcc", ("ROCM_HOME", "ROCM_PATH"), [Path("/opt/rocm")]):
        yield "hipcc, which is not found", f"Install {flavour.in_words}, and set ROCM_HOME to its folder."


def missing_git(packages: Iterable[LockedPackage]) -> Iterator[Finding]:
    names = tuple(package.name for package in packages if package.source == GIT)
    if names and not shutil.which("git"):
        message = f"git is needed to fetch {', '.join(names)}, and is not on PATH"
        yield Finding(finding_ids.TOOL_MISSING, "error", names, message, "Install git.")


def missing_tools(names: Sequence[str], flavour: Flavour | None) -> Iterator[Finding]:
    """`flavour` is torch's, or None where nothing is compiled for a GPU."""
    for lack, fix in (*_lacking_compiler(), *(_lacking_gpu_compiler(flavour) if flavour else ())):
        message = f"building {', '.join(names)} against torch needs {lack}"
        yield Finding(
            finding_ids.TOOL_MISSING, "error", tuple(names), message, f"{fix} Or list a ready-made wheel."
        )


def architectures(gpus: Iterable[Gpu]) -> dict[str, str]:
    """The variables that say what to compile for. Without them torch asks the GPU, and there may be none."""
    names = sorted({gpu.arch for gpu in gpus})
    lists = {
        "TORCH_CUDA_ARCH_LIST": [
            f"{name[3:-1]}.{name[-1]}" for name in names if re.fullmatch(r"sm_\d+", name)
        ],
        "PYTORCH_ROCM_ARCH": [name for name in names if name.startswith("gfx")],
    }
    return {variable: ";".join(values) for variable, values in lists.items() if values}

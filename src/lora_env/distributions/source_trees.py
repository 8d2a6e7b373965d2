"""Reading a source tree's metadata and build needs without running any of its code."""

from __future__ import annotations

import ast
import contextlib
import os
import re
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name

from lora_env.distributions.metadata import Metadata, parse_metadata
from lora_env.distributions.static_setup import only_if, plain_setup
from lora_env.files import read_text
from lora_env.tables import Table
from lora_env.values import replace

_GPU_SOURCES = (".cu", ".cuh", ".hip")
_CPP_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".pyx")
_GPU_COMPILER = re.compile(r"\b(CUDAExtension|nvcc|hipcc)\b")
_EXTENSION = re.compile(r"\b(Cpp)?Extension\(")
CPP_ONLY, NOTHING = "c++", "nothing"
_TORCH_EXTENSION = re.compile(r"\b(CUDAExtension|CppExtension)\b")


class BuildFailed(Exception):
    """A source tree's metadata could not be obtained. The message is a clause that says why."""


class GpuBuildSigns(NamedTuple):
    """The signs that building a source tree would compile against CUDA or torch."""

    how: str = ""
    """The sign as a clause for a message, or empty if there is no sign."""
    with_torch: bool = False
    """Whether the build itself needs torch to be installed."""
    compiles: str = ""
    """What such a build compiles: `nothing` or `c++`. If this is empty, it may compile for the GPU too."""


def declared(folder: Path) -> Metadata | None:
    """Return the metadata that `setup.py` or a `[project]` table spells out, or None if it takes a build."""
    if (plain := plain_setup(folder)) or not (folder / "pyproject.toml").is_file():
        return plain
    project = Table.read(folder / "pyproject.toml").table("project")
    dynamic = {"version", "dependencies", "optional-dependencies"} & set(project.texts("dynamic"))
    if "name" not in project or "version" not in project or dynamic:
        return None
    requires, extras = list(project.texts("dependencies")), project.table("optional-dependencies")
    requires += [only_if(line, extra) for extra in extras.data for line in extras.texts(extra)]
    return Metadata(
        name=canonicalize_name(project.text("name")),
        version=project.text("version"),
        requires=tuple(requires),
        requires_python=project.text("requires-python", ""),
        extras=tuple(map(canonicalize_name, extras.data)),
    )


def published(folder: Path) -> Metadata | None:
    """Return the metadata in an sdist's PKG-INFO, or None if there is no such file."""
    return parse_metadata(read_text(folder / "PKG-INFO")) if (folder / "PKG-INFO").is_file() else None


def torch_evidence(folder: Path) -> GpuBuildSigns:
    """Return the signs that a source tree needs torch in order to build."""
    setup = read_text(folder / "setup.py") if (folder / "setup.py").is_file() else ""
    if use := _TORCH_EXTENSION.search(setup):
        return GpuBuildSigns(f"its setup.py uses torch's {use[0]}", True, _what_it_compiles(folder, setup))
    build_requires: tuple[str, ...] = ()
    if (folder / "pyproject.toml").is_file():
        build_requires = Table.read(folder / "pyproject.toml").table("build-system").texts("requires")
    if re.search(r"^(import|from) torch\b", setup, re.MULTILINE) or any(
        re.match(r"torch\s*($|[<>=!~;\[])", requirement) for requirement in build_requires
    ):
        return GpuBuildSigns("it needs torch in order to build", True, _what_it_compiles(folder, setup))
    return GpuBuildSigns()


def _what_it_compiles(folder: Path, setup: str) -> str:
    """Return the value of `GpuBuildSigns.compiles` for a source tree whose `setup.py` has this text."""
    suffixes: set[str] = set()
    for parent, folders, files in os.walk(folder):
        # A venv inside a project holds other packages' sources.
        folders[:] = [] if "pyvenv.cfg" in files else [name for name in folders if not name.startswith(".")]
        suffixes.update(Path(parent, name).suffix for name in files)
    if suffixes.intersection(_GPU_SOURCES) or _GPU_COMPILER.search(setup):
        return ""
    return CPP_ONLY if suffixes.intersection(_CPP_SOURCES) or _EXTENSION.search(setup) else NOTHING


def gpu_evidence(folder: Path) -> GpuBuildSigns:
    """Return the signs that a source tree needs torch in order to build, or holds CUDA or HIP sources."""
    if (signs := torch_evidence(folder)).how:
        return signs
    source = min((path for path in folder.rglob("*") if path.suffix in _GPU_SOURCES), default=None)
    return GpuBuildSigns(f"it holds {source.relative_to(folder).as_posix()}" if source else "")


def without_building(folder: Path) -> Metadata:
    """Return the best metadata that can be read without a build, or raise BuildFailed.

    This is for a project whose build script imports torch, which cannot run before a torch has been chosen.
    """
    if metadata := declared(folder):
        return metadata
    if metadata := published(folder):
        return replace(metadata, requires=metadata.requires or _egg_requires(folder))
    arguments = _setup_literals(folder)
    name, version = arguments.get("name"), arguments.get("version")
    if isinstance(name, str) and not isinstance(version, str):
        package = name.replace("-", "_")
        paths = (folder / top / package / "__init__.py" for top in ("", "src"))
        texts = " ".join(read_text(path) for path in paths if path.is_file())
        version = next(iter(re.findall(r"__version__\s*=\s*[\"']([^\"']+)", texts)), None)
    requires = arguments.get("install_requires", [])
    if not (isinstance(name, str) and isinstance(version, str) and isinstance(requires, list)):
        raise BuildFailed("it needs torch to build, and only its build can tell its version or dependencies")
    return Metadata(canonicalize_name(name), version, tuple(map(str, requires)))


def _egg_requires(folder: Path) -> tuple[str, ...]:
    """Return the dependencies in `requires.txt`, where older setuptools wrote them instead of in PKG-INFO."""
    requires, extra, condition = [], "", ""
    paths = sorted([*folder.glob("*.egg-info/requires.txt"), *folder.glob("*/*.egg-info/requires.txt")])
    for path in paths[:1]:
        for line in filter(None, map(str.strip, read_text(path).splitlines())):
            if line.startswith("["):
                extra, _, condition = line.strip("[]").partition(":")
            else:
                requires.append(only_if(line, extra, condition))
    return tuple(requires)


def _setup_literals(folder: Path) -> dict[str, object]:
    """Return the keyword arguments of `setup()`.

    The value is None for an argument that is neither a constant nor a variable that was assigned one.
    """
    if not (folder / "setup.py").is_file():
        return {}
    try:
        tree = ast.parse(read_text(folder / "setup.py"))
    except (SyntaxError, ValueError, RecursionError):
        return {}
    variables = {
        ast.unparse(node.targets[0]): node.value for node in tree.body if isinstance(node, ast.Assign)
    }
    arguments: dict[str, object] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == "setup":
            for keyword in node.keywords:
                arguments[keyword.arg or ""] = None
                with contextlib.suppress(ValueError, TypeError):
                    value = variables.get(ast.unparse(keyword.value), keyword.value)
                    arguments[keyword.arg or ""] = ast.literal_eval(value)
    return arguments

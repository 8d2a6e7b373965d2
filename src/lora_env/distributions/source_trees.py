"""What a source tree says of itself, with none of its code being run."""

from __future__ import annotations

import ast
import contextlib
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
_TORCH_EXTENSION = re.compile(r"\b(CUDAExtension|CppExtension)\b")


class BuildFailed(Exception):
    """Its own build backend could not say what it needs."""


class GpuBuildSigns(NamedTuple):
    """That building it would compile against CUDA or torch."""

    how: str = ""
    with_torch: bool = False


def declared(folder: Path) -> Metadata | None:
    """From a `[project]` table or a `setup.py` that leaves nothing to the build."""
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
    """An sdist's PKG-INFO."""
    return parse_metadata(read_text(folder / "PKG-INFO")) if (folder / "PKG-INFO").is_file() else None


def torch_evidence(folder: Path) -> GpuBuildSigns:
    setup = read_text(folder / "setup.py") if (folder / "setup.py").is_file() else ""
    if use := _TORCH_EXTENSION.search(setup):
        return GpuBuildSigns(f"its setup.py uses torch's {use[0]}", True)
    needs: tuple[str, ...] = ()
    if (folder / "pyproject.toml").is_file():
        needs = Table.read(folder / "pyproject.toml").table("build-system").texts("requires")
    if re.search(r"^(import|from) torch\b", setup, re.MULTILINE) or any(
        re.match(r"torch\s*($|[<>=!~;\[])", need) for need in needs
    ):
        return GpuBuildSigns("it needs torch in order to build", True)
    return GpuBuildSigns()


def gpu_evidence(folder: Path) -> GpuBuildSigns:
    if (evidence := torch_evidence(folder)).how:
        return evidence
    source = min((path for path in folder.rglob("*") if path.suffix in _GPU_SOURCES), default=None)
    return GpuBuildSigns(f"it holds {source.relative_to(folder).as_posix()}" if source else "")


def without_building(folder: Path) -> Metadata:
    """For a project whose build script needs the torch that is yet to be chosen."""
    if metadata := declared(folder):
        return metadata
    if metadata := published(folder):
        return replace(metadata, requires=metadata.requires or _egg_requires(folder))
    literal = _setup_literals(folder)
    name, version = literal.get("name"), literal.get("version")
    if isinstance(name, str) and not isinstance(version, str):
        package = name.replace("-", "_")
        paths = (folder / top / package / "__init__.py" for top in ("", "src"))
        texts = " ".join(read_text(path) for path in paths if path.is_file())
        version = next(iter(re.findall(r"__version__\s*=\s*[\"']([^\"']+)", texts)), None)
    requires = literal.get("install_requires", [])
    if not (isinstance(name, str) and isinstance(version, str) and isinstance(requires, list)):
        raise BuildFailed("it needs torch to build, and only its build can tell its version or dependencies")
    return Metadata(canonicalize_name(name), version, tuple(map(str, requires)))


def _egg_requires(folder: Path) -> tuple[str, ...]:
    """Older setuptools left the dependencies out of PKG-INFO, and wrote them here."""
    requires, extra, condition = [], "", ""
    for path in sorted([*folder.glob("*.egg-info/requires.txt"), *folder.glob("*/*.egg-info/requires.txt")])[
        :1
    ]:
        for line in filter(None, map(str.strip, read_text(path).splitlines())):
            if line.startswith("["):
                extra, _, condition = line.strip("[]").partition(":")
            else:
                requires.append(only_if(line, extra, condition))
    return tuple(requires)


def _setup_literals(folder: Path) -> dict[str, object]:
    """The arguments of `setup()`: None for one that is neither a constant nor a name that was given one."""
    if not (folder / "setup.py").is_file():
        return {}
    try:
        tree = ast.parse(read_text(folder / "setup.py"))
    except (SyntaxError, ValueError, RecursionError):
        return {}
    named = {ast.unparse(node.targets[0]): node.value for node in tree.body if isinstance(node, ast.Assign)}
    found: dict[str, object] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == "setup":
            for keyword in node.keywords:
                found[keyword.arg or ""] = None
                with contextlib.suppress(ValueError, TypeError):
                    value = named.get(ast.unparse(keyword.value), keyword.value)
                    found[keyword.arg or ""] = ast.literal_eval(value)
    return found

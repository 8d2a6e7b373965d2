"""Find out which packages must be installed before a project can be built."""

from __future__ import annotations

import ast
import contextlib
import os
import subprocess
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from lora_env import uv
from lora_env.tables import Table

_DEFAULT_REQUIREMENTS = ("setuptools>=40.8.0", "wheel")
"""A project is built with these if it declares no build requirements."""
_EXTENSION_TOOLS = ("setuptools", "wheel", "ninja", "packaging")
"""torch's extension builder uses these, whether or not a project declares them."""
_BACKEND_TIMEOUT_SECONDS = 600


def _setup_requires(folder: Path) -> list[str]:
    """Return the literal strings that the project's setup.py passes as `setup_requires`."""
    with contextlib.suppress(OSError, SyntaxError, ValueError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [
            item.value
            for node in ast.walk(ast.parse((folder / "setup.py").read_bytes()))
            if isinstance(node, ast.keyword) and node.arg == "setup_requires"
            for item in getattr(node.value, "elts", ())
            if isinstance(item, ast.Constant) and isinstance(item.value, str)
        ]
    return []


def declared_build_requirements(folder: Path) -> list[str]:
    """Return the build requirements in the project's pyproject.toml and setup.py, without running either."""
    requirements: Sequence[str] = _DEFAULT_REQUIREMENTS
    if (folder / "pyproject.toml").is_file():
        table = Table.read(folder / "pyproject.toml").table("build-system")
        requirements = table.texts("requires") if "requires" in table else requirements
    return [*requirements, *_setup_requires(folder)]


def extension_build_requirements(folder: Path, locked_names: Iterable[str]) -> list[str]:
    """Return the tools that building an extension of torch needs beyond the locked packages.

    Such a build runs inside the environment, and must use the locked version of a package that is there.
    """
    requirements, locked = [], set(locked_names)
    for text in (*declared_build_requirements(folder), *_EXTENSION_TOOLS):
        with contextlib.suppress(InvalidRequirement):
            if canonicalize_name(Requirement(text).name) not in locked:
                requirements.append(text)
    return requirements


def dynamic_build_requirements(
    folder: Path, scratch: Path, index_variables: Mapping[str, str], *, editable: bool
) -> list[str] | None:
    """Ask the project's build backend what else it needs, which runs the project's code in a new venv.

    Return None if the backend cannot be installed or run on this machine.
    """
    import build  # This library is slow to import, and only `download` needs it.

    python = uv.venv_python(scratch / "env")
    # This setting keeps setuptools from leaving an egg-info folder in the user's project.
    egg_base = str(scratch).replace("%", "%%")
    (scratch / "extra.cfg").write_text(f"[egg_info]\negg_base = {egg_base}\n", "utf-8")

    def run_backend(
        cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
    ) -> None:
        variables = {"DIST_EXTRA_CONFIG": str(scratch / "extra.cfg"), "PYTHONDONTWRITEBYTECODE": "1"}
        subprocess.run(
            cmd,
            cwd=cwd,
            env={**os.environ, "PYTHONIOENCODING": "utf-8", **variables, **(extra_environ or {})},
            input=b"",
            capture_output=True,
            timeout=_BACKEND_TIMEOUT_SECONDS,
            check=True,
        )

    commands: list[tuple[str | Path, ...]] = [("venv", "--no-project", "--python", sys.executable, "env")]
    if declared := declared_build_requirements(folder):
        commands.append(("pip", "install", "--python", python, "--", *declared))
    if any(uv.capture(*command, cwd=scratch, env=index_variables).returncode for command in commands):
        return None
    with contextlib.suppress(build.BuildException, build.BuildBackendException), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        builder = build.ProjectBuilder(folder, str(python), run_backend)
        return sorted(builder.get_requires_for_build("editable" if editable else "wheel"))
    return None

"""What a project must have installed in order to be built."""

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

_WITHOUT_PYPROJECT = ("setuptools>=40.8.0", "wheel")
_OF_TORCHS_BUILDER = ("setuptools", "wheel", "ninja", "packaging")
_SECONDS = 600


def _setup_requires(folder: Path) -> list[str]:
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


def declared_needs(folder: Path) -> list[str]:
    """Read without running anything."""
    needs: Sequence[str] = _WITHOUT_PYPROJECT
    if (folder / "pyproject.toml").is_file():
        table = Table.read(folder / "pyproject.toml").table("build-system")
        needs = table.texts("requires") if "requires" in table else needs
    return [*needs, *_setup_requires(folder)]


def needs_beside_torch(folder: Path, present: Iterable[str]) -> list[str]:
    """For a build inside the environment, where the locked version of a package is the one that counts."""
    needs, present = [], set(present)
    for text in (*declared_needs(folder), *_OF_TORCHS_BUILDER):
        with contextlib.suppress(InvalidRequirement):
            if canonicalize_name(Requirement(text).name) not in present:
                needs.append(text)
    return needs


def asked_needs(folder: Path, kind: str, scratch: Path, index: Mapping[str, str]) -> list[str] | None:
    """What its backend adds for a `wheel` or an `editable` build, or None if that does not run here."""
    import build

    python = uv.venv_python(scratch / "env")
    # Keeps setuptools from leaving an egg-info folder in the user's project.
    base = str(scratch).replace("%", "%%")
    (scratch / "extra.cfg").write_text(f"[egg_info]\negg_base = {base}\n", "utf-8")

    def run(
        cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
    ) -> None:
        own = {"DIST_EXTRA_CONFIG": str(scratch / "extra.cfg"), "PYTHONDONTWRITEBYTECODE": "1"}
        environment = {**os.environ, **own, **(extra_environ or {})}
        subprocess.run(
            cmd, cwd=cwd, env=environment, input=b"", capture_output=True, timeout=_SECONDS, check=True
        )

    commands: list[tuple[str | Path, ...]] = [("venv", "--no-project", "--python", sys.executable, "env")]
    if needs := declared_needs(folder):
        commands.append(("pip", "install", "--python", python, "--", *needs))
    if any(uv.capture(*command, cwd=scratch, env=index).returncode for command in commands):
        return None
    with contextlib.suppress(build.BuildException, build.BuildBackendException), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        builder = build.ProjectBuilder(folder, str(python), run)
        return sorted(builder.get_requires_for_build("editable" if kind == "editable" else "wheel"))
    return None

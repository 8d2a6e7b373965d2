"""Reading a `setup.py` that spells out all that a resolver needs, without running it."""

from __future__ import annotations

import ast
import re
from pathlib import Path

from packaging.utils import canonicalize_name

from lora_env.distributions.metadata import Metadata
from lora_env.files import read_text
from lora_env.tables import Table

_METADATA_ARGUMENTS = ("name", "version", "install_requires", "extras_require", "python_requires")
# Any other argument may belong to a plugin or a command class, which can change those above.
_HARMLESS_ARGUMENTS = (
    *("author", "author_email", "maintainer", "maintainer_email", "url", "download_url", "project_urls"),
    *("description", "long_description", "long_description_content_type", "keywords", "classifiers"),
    *("license", "license_files", "platforms", "packages", "py_modules", "package_dir", "package_data"),
    *("include_package_data", "data_files", "scripts", "entry_points", "zip_safe", "tests_require"),
)
_HARMLESS_IMPORTS = ("setuptools", "os", "io", "codecs", "pathlib", "re", "sys", "__future__")


def only_if(line: str, extra: str, condition: str = "") -> str:
    """Return a requirement with a marker that limits it to `extra` and `condition`, as metadata writes it."""
    requirement, _, marker = line.partition(";")
    parts = [f"({part})" for part in (marker, condition) if part.strip()]
    parts += [f"extra == '{canonicalize_name(extra)}'"] if extra else []
    return f"{requirement} ; {' and '.join(parts)}" if parts else requirement


def _only_setup_py_counts(folder: Path) -> bool:
    """Return whether `pyproject.toml` and `setup.cfg` leave the metadata to `setup.py` and setuptools."""
    if (folder / "pyproject.toml").is_file():
        file = Table.read(folder / "pyproject.toml")
        system = file.table("build-system")
        if (
            "project" in file
            or any(key.startswith("setuptools") for key in file.table("tool").data)
            or not system.text("build-backend", "setuptools.build_meta").startswith("setuptools.build_meta")
            or not all(re.match(r"(setuptools|wheel)\s*($|[<>=!~])", n) for n in system.texts("requires"))
        ):
            return False
    if not (folder / "setup.cfg").is_file():
        return True
    import configparser  # Few projects have a setup.cfg, so most locks need not load it.

    config = configparser.RawConfigParser()
    try:
        config.read_string(read_text(folder / "setup.cfg"))
    except configparser.Error:
        return False
    return not (
        any(section.startswith("options") for section in config)
        or any(config.has_option("metadata", key) for key in ("name", "version", "requires_dist"))
        or config.get("egg_info", "tag_build", fallback="") != ""
        or config.get("egg_info", "tag_date", fallback="0") != "0"
    )


def _setup_arguments(tree: ast.Module) -> dict[str, object] | None:
    """Return the metadata arguments of the one `setup()` call, or None if other code might change them.

    Raise ValueError if one of those arguments is not a constant.
    """
    nodes = list(ast.walk(tree))
    imported = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    imported += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    calls = [n for n in nodes if isinstance(n, ast.Call) and ast.unparse(n.func).split(".")[-1] == "setup"]
    if (
        len(calls) != 1
        or calls[0].args
        or "setuptools" not in imported
        or any(name.partition(".")[0] not in _HARMLESS_IMPORTS for name in imported)
        or any(isinstance(node, ast.FunctionDef) and node.name == "setup" for node in nodes)
        or any(
            keyword.arg not in (*_METADATA_ARGUMENTS, *_HARMLESS_ARGUMENTS) for keyword in calls[0].keywords
        )
    ):
        return None
    return {
        str(keyword.arg): ast.literal_eval(keyword.value)
        for keyword in calls[0].keywords
        if keyword.arg in _METADATA_ARGUMENTS
    }


def _requirement_lines(value: object) -> list[str]:
    """Return `value` as a list, or raise ValueError unless it is a list of plain requirements."""
    if not isinstance(value, list | tuple) or not all(re.fullmatch(r"\w[^#\n]*", line) for line in value):
        raise ValueError
    return list(value)


def plain_setup(folder: Path) -> Metadata | None:
    """Return the metadata in a project's `setup.py`, or None if running it might give another answer."""
    try:
        if not ((folder / "setup.py").is_file() and _only_setup_py_counts(folder)):
            return None
        arguments = _setup_arguments(ast.parse(read_text(folder / "setup.py"))) or {}
        name, version = arguments.get("name"), arguments.get("version", "0.0.0")
        python, extras = arguments.get("python_requires", ""), arguments.get("extras_require", {})
        if not (isinstance(name, str) and isinstance(version, str) and isinstance(python, str)):
            return None
        if not isinstance(extras, dict):
            return None
        requires = _requirement_lines(arguments.get("install_requires", []))
        requires += [
            only_if(line, *key.split(":", 1)) for key in extras for line in _requirement_lines(extras[key])
        ]
        names = (canonicalize_name(key.partition(":")[0]) for key in extras)
        return Metadata(canonicalize_name(name), version, tuple(requires), python, tuple(filter(None, names)))
    except (SyntaxError, ValueError, TypeError, AttributeError, RecursionError):
        return None

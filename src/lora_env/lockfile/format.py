"""This module writes and reads the text of a lockfile, which docs/lockfile.md describes.

A lock may come from a stranger, so each value that ends up in a path, a URL or a command is checked on
reading.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from lora_env.errors import UsageError
from lora_env.files import read_text
from lora_env.input_options import read_input_options
from lora_env.lockfile.model import (
    GIT,
    LOCAL,
    Hold,
    Lock,
    LockedFile,
    LockedInputs,
    LockedPackage,
    LockedZluda,
)
from lora_env.matrix.records import sha256
from lora_env.matrix.stacks import dotted
from lora_env.matrix.unlisted import read_unlisted
from lora_env.matrix.zluda import asset_name, commit_id, zluda_version
from lora_env.tables import Table
from lora_env.target import BACKENDS, OSES, PLATFORMS, Gpu, Target
from lora_env.values import asdict

FORMAT = 1
HEADER = "# Written by `lora-env lock`. Do not edit; install it with `lora-env sync`.\n"
_FIX = "Restore it from version control, or delete it and run `lora-env lock`."


def _toml_table(values: dict[str, Any]) -> dict[str, Any]:
    """Return `values` with hyphens in the keys, lists for tuples, and no empty values."""
    return {
        key.replace("_", "-"): list(value) if isinstance(value, tuple) else value
        for key, value in values.items()
        if value
    }


def _checksum(data: dict[str, Any]) -> str:
    """Return the hash of a lock's contents, by which an edit is noticed. Layout and comments do not count."""
    contents = {key: value for key, value in data.items() if key != "integrity"}
    return hashlib.sha256(json.dumps(contents, sort_keys=True, default=str).encode()).hexdigest()


def _toml_value(item: Any) -> str:
    """Return a value as inline TOML. Plain values are spelled the same in JSON."""
    if isinstance(item, list):
        return f"[{', '.join(map(_toml_value, item))}]"
    if isinstance(item, dict):
        return f"{{{', '.join(f'{key} = {_toml_value(inner)}' for key, inner in item.items())}}}"
    if not isinstance(item, str) or (item.isascii() and item.isprintable()):
        return json.dumps(item)
    import tomlkit  # It is slow to load, and few locks hold a string that needs it.

    return tomlkit.string(item).as_string()


def _toml_section(key: str, item: Any) -> str:
    """Return one top-level key or table as TOML.

    tomlkit takes longer to load and run than the resolver does, so it writes only what is not plain.
    """
    if key == "unlisted":
        import tomlkit  # It is slow to load, and only `--allow-unlisted` writes this section.

        return f"\n{tomlkit.dumps({key: item})}"
    if key in ("hold", "package"):
        return "".join(_toml_section(f"[{key}]", row) for row in item)
    if isinstance(item, dict):
        return f"\n[{key}]\n" + "".join(f"{name} = {_toml_value(inner)}\n" for name, inner in item.items())
    return f"{key} = {_toml_value(item)}\n"


def _inputs_table(inputs: LockedInputs) -> dict[str, Any]:
    """Return the `inputs` table, in which the options stand directly after the digest."""
    values = asdict(inputs)
    return _toml_table({"digest": values.pop("digest"), **asdict(values.pop("options")), **values})


def dumps(lock: Lock) -> str:
    """Return the text of a lockfile. The same lock always gives the same text."""
    target = lock.target
    data = _toml_table(
        {
            "format": FORMAT,
            "stack": lock.stack,
            "flavour": lock.flavour,
            "left-out": lock.left_out,
            "no-import-check": lock.no_import_check,
            "target": _toml_table(
                {**asdict(target), "gpus": [asdict(gpu) for gpu in target.gpus], "zluda": None}
            ),
            "inputs": _inputs_table(lock.inputs),
            "zluda": lock.zluda and _toml_table(asdict(lock.zluda)),
            "unlisted": lock.unlisted and lock.unlisted.data,
            "hold": [_toml_table(asdict(hold)) for hold in lock.holds],
            "package": [
                _toml_table(
                    {
                        **asdict(package),
                        "version": str(package.version),
                        "files": [_toml_table(asdict(file)) for file in package.files],
                    }
                )
                for package in lock.packages
            ],
        }
    )
    data["integrity"] = {"sha256": _checksum(data)}
    return HEADER + "".join(_toml_section(key, item) for key, item in data.items())


def _pattern_check(pattern: str, what: str) -> Callable[[str], str]:
    """Return a parser that accepts text that matches `pattern`, and else says that it is not `what`."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"it is not {what}")
        return text

    return check


_check_repository = _pattern_check(
    r"(https?|ssh|git|file)://[^\x00-\x20-][^\x00-\x20]*", "a git repository's URL"
)


def _path_inside_repository(path: str) -> str:
    """Return `path`, or raise ValueError if it could lead out of the repository."""
    if path.startswith(("/", "\\")) or ":" in path or ".." in re.split(r"[/\\]", path):
        raise ValueError("it is not a folder inside the repository")
    return path


def _read_package(row: Table) -> LockedPackage:
    source = row.parsed(
        "source", _pattern_check(r"\w+(/\w[\w.]*)?|(index|links|url):[^\x00-\x1f]+", "the name of a source")
    )
    files = tuple(
        LockedFile(
            file.parsed("name", _pattern_check(r"\w[\w.+!-]*", "a file's name")),
            file.parsed("sha256", sha256),
            file.integer("size", 0) or None,
        )
        for file in row.tables("files")
    )
    if source not in (LOCAL, GIT) and not files:
        row.fail("files", "is missing")
    return LockedPackage(
        name=row.parsed("name", lambda name: canonicalize_name(name, validate=True)),
        version=row.parsed("version", Version),
        source=source,
        files=files,
        path=row.text("path") if source == LOCAL else row.parsed("path", _path_inside_repository, ""),
        editable=row.flag("editable"),
        repository=row.parsed("repository", _check_repository) if source == GIT else "",
        commit=row.parsed("commit", commit_id) if source == GIT else "",
        ref=row.text("ref", ""),
        builds_with_torch=row.flag("builds-with-torch"),
        compiles=row.text("compiles", ""),
        needed_by=row.texts("needed-by"),
    )


def _read_hold(row: Table) -> Hold:
    return Hold(
        package=row.parsed("package", lambda name: canonicalize_name(name, validate=True)),
        bound=str(row.parsed("bound", SpecifierSet, "")),
        caller=row.text("caller", ""),
        reason=row.text("reason"),
        from_start=row.flag("from-start"),
    )


def _read_zluda(table: Table) -> LockedZluda:
    return LockedZluda(
        version=table.parsed("version", zluda_version),
        commit=table.parsed("commit", commit_id),
        asset=table.parsed("asset", asset_name),
        hip_sdks=table.each("hip-sdks", dotted, required=True) or table.fail("hip-sdks", "is empty"),
        sha256=table.parsed("sha256", sha256) if "sha256" in table else None,
    )


def _read_target(table: Table, zluda: LockedZluda | None) -> Target:
    target = Target(
        os=table.choice("os", OSES),
        arch=table.text("arch"),
        python=table.parsed("python", _pattern_check(r"3\.\d{1,2}", "a Python version such as 3.11")),
        backend=table.choice("backend", BACKENDS),
        gpus=tuple(
            Gpu(gpu.text("name"), gpu.text("vendor"), gpu.text("arch")) for gpu in table.tables("gpus")
        ),
        driver=table.parsed("driver", dotted) if "driver" in table else None,
        zluda=zluda.version if zluda else None,
    )
    if target.platform not in PLATFORMS:
        table.fail("arch", f"is not one that lora-env knows for {target.os}")
    return target


def loads(text: str, where: str) -> Lock:
    """Parse the text of a lockfile. Raise UsageError, which names the file as `where`, if it is damaged."""
    if re.search(r"^<{7} ", text, re.MULTILINE):
        raise UsageError(f"{where} holds merge-conflict markers", _FIX)
    file = Table.parse(text, where, _FIX).format(FORMAT)
    if "sha256" not in file.table("integrity"):
        raise UsageError(f"{where} is cut off, or is not a lora-env lockfile", _FIX)
    inputs = file.table("inputs")
    zluda = _read_zluda(file.table("zluda")) if "zluda" in file else None
    packages = tuple(map(_read_package, file.tables("package")))
    if len({package.name for package in packages}) != len(packages):
        file.fail("package", "holds one package twice")
    return Lock(
        target=_read_target(file.table("target"), zluda),
        stack=file.text("stack", "") or None,
        flavour=file.parsed("flavour", _pattern_check(r"[\w.]+", "a flavour")),
        inputs=LockedInputs(
            digest=inputs.parsed("digest", _pattern_check(r"\S+", "a digest")),
            options=read_input_options(inputs),
            backend_extra=inputs.text("backend-extra", ""),
            maintainers_lock=inputs.text("maintainers-lock", ""),
            index_url=inputs.text("index-url", ""),
            additions=inputs.flag("additions"),
            follows=inputs.text("follows", ""),
        ),
        packages=packages,
        left_out=file.texts("left-out"),
        zluda=zluda,
        unlisted=read_unlisted(file.table("unlisted")) if "unlisted" in file else None,
        holds=tuple(map(_read_hold, file.tables("hold"))),
        no_import_check=file.flag("no-import-check"),
        edited=file.table("integrity").text("sha256") != _checksum(dict(file.data)),
    )


def read_lock(path: Path) -> Lock:
    """Read a lockfile. Raise UsageError if it is missing or damaged."""
    return loads(read_text(path), str(path))

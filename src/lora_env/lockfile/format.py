"""The lockfile's text. docs/lockfile.md describes it."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from lora_env.errors import UsageError
from lora_env.files import read_text
from lora_env.lockfile.model import GIT, LOCAL, Lock, LockedFile, LockedInputs, LockedPackage, LockedZluda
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


def _set(values: dict[str, Any]) -> dict[str, Any]:
    """With TOML's spelling of keys and lists, and without what is empty."""
    return {
        key.replace("_", "-"): list(value) if isinstance(value, tuple) else value
        for key, value in values.items()
        if value
    }


def _checksum(data: dict[str, Any]) -> str:
    contents = {key: value for key, value in data.items() if key != "integrity"}
    return hashlib.sha256(json.dumps(contents, sort_keys=True, default=str).encode()).hexdigest()


def _value(item: Any) -> str:
    if isinstance(item, list):
        return f"[{', '.join(map(_value, item))}]"
    if isinstance(item, dict):
        return f"{{{', '.join(f'{key} = {_value(inner)}' for key, inner in item.items())}}}"
    if not isinstance(item, str) or (item.isascii() and item.isprintable()):
        return json.dumps(item)
    import tomlkit

    return tomlkit.string(item).as_string()


def _part(key: str, item: Any) -> str:
    """tomlkit takes longer to import and to run than the resolver, so it gets only what is not plain."""
    if key == "unlisted":
        import tomlkit

        return f"\n{tomlkit.dumps({key: item})}"
    if key == "package":
        return "".join(_part(f"[{key}]", row) for row in item)
    if isinstance(item, dict):
        return f"\n[{key}]\n" + "".join(f"{name} = {_value(inner)}\n" for name, inner in item.items())
    return f"{key} = {_value(item)}\n"


def dumps(lock: Lock) -> str:
    target = lock.target
    data = _set(
        {
            "format": FORMAT,
            "stack": lock.stack,
            "flavour": lock.flavour,
            "left-out": lock.left_out,
            "target": _set({**asdict(target), "gpus": [asdict(gpu) for gpu in target.gpus], "zluda": None}),
            "inputs": _set(asdict(lock.inputs)),
            "zluda": lock.zluda and _set(asdict(lock.zluda)),
            "unlisted": lock.unlisted and lock.unlisted.data,
            "package": [
                _set(
                    {
                        **asdict(p),
                        "version": str(p.version),
                        "files": [_set(asdict(file)) for file in p.files],
                    }
                )
                for p in lock.packages
            ],
        }
    )
    data["integrity"] = {"sha256": _checksum(data)}
    return HEADER + "".join(_part(key, item) for key, item in data.items())


def _matching(pattern: str, what: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"it is not {what}")
        return text

    return check


_REPOSITORY = _matching(r"(https?|ssh|git|file)://[^\x00-\x20-][^\x00-\x20]*", "a git repository's URL")


def _inside(path: str) -> str:
    if path.startswith(("/", "\\")) or ":" in path or ".." in re.split(r"[/\\]", path):
        raise ValueError("it is not a folder inside the repository")
    return path


def _package(row: Table) -> LockedPackage:
    source = row.parsed(
        "source", _matching(r"\w+(/\w[\w.]*)?|(index|links|url):[^\x00-\x1f]+", "the name of a source")
    )
    files = tuple(
        LockedFile(
            file.parsed("name", _matching(r"\w[\w.+!-]*", "a file's name")),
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
        path=row.text("path") if source == LOCAL else row.parsed("path", _inside, ""),
        editable=row.flag("editable"),
        repository=row.parsed("repository", _REPOSITORY) if source == GIT else "",
        commit=row.parsed("commit", commit_id) if source == GIT else "",
        ref=row.text("ref", ""),
        builds_with_torch=row.flag("builds-with-torch"),
        needed_by=row.texts("needed-by"),
    )


def _zluda(table: Table) -> LockedZluda:
    return LockedZluda(
        version=table.parsed("version", zluda_version),
        commit=table.parsed("commit", commit_id),
        asset=table.parsed("asset", asset_name),
        hip_sdks=table.each("hip-sdks", dotted, required=True),
        sha256=table.parsed("sha256", sha256) if "sha256" in table else None,
    )


def _target(table: Table, zluda: LockedZluda | None) -> Target:
    target = Target(
        os=table.choice("os", OSES),
        arch=table.text("arch"),
        python=table.parsed("python", _matching(r"3\.\d{1,2}", "a Python version such as 3.11")),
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
    if re.search(r"^<{7} ", text, re.MULTILINE):
        raise UsageError(f"{where} holds merge-conflict markers", _FIX)
    file = Table.parse(text, where, _FIX).format(FORMAT)
    if "sha256" not in file.table("integrity"):
        raise UsageError(f"{where} is cut off, or is not a lora-env lockfile", _FIX)
    inputs = file.table("inputs")
    zluda = _zluda(file.table("zluda")) if "zluda" in file else None
    packages = tuple(map(_package, file.tables("package")))
    if len({package.name for package in packages}) != len(packages):
        file.fail("package", "holds one package twice")
    return Lock(
        target=_target(file.table("target"), zluda),
        stack=file.text("stack", "") or None,
        flavour=file.parsed("flavour", _matching(r"[\w.]+", "a flavour")),
        inputs=LockedInputs(
            digest=inputs.parsed("digest", _matching(r"\S+", "a digest")),
            packages=inputs.texts("packages"),
            requirements=inputs.texts("requirements"),
            constraints=inputs.texts("constraints"),
            preset=inputs.text("preset", ""),
            pre=inputs.flag("pre"),
            no_torchvision=inputs.flag("no-torchvision"),
            allow_source_build=inputs.texts("allow-source-build"),
            extras=inputs.texts("extras"),
            groups=inputs.texts("groups"),
            no_build=inputs.flag("no-build"),
            exclude_newer=inputs.text("exclude-newer", ""),
            loosen=inputs.flag("loosen"),
            index_url=inputs.text("index-url", ""),
        ),
        packages=packages,
        left_out=file.texts("left-out"),
        zluda=zluda,
        unlisted=read_unlisted(file.table("unlisted")) if "unlisted" in file else None,
        edited=file.table("integrity").text("sha256") != _checksum(dict(file.data)),
    )


def read_lock(path: Path) -> Lock:
    return loads(read_text(path), str(path))

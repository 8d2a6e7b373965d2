"""Fetching a ZLUDA release and laying it into a venv. torch's own files are never touched."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import uuid
import zipfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

from lora_env import finding_ids
from lora_env.environment.venvs import Venv
from lora_env.errors import OutsideError, Refusal
from lora_env.files import cache_dir, write_atomically
from lora_env.findings import Finding
from lora_env.install.destination.staging import remove_tree
from lora_env.lockfile.model import LockedZluda
from lora_env.matrix.zluda import Zluda

MIRROR_VARIABLE = "LORA_ENV_ZLUDA_URL"
_LARGEST_UNPACKED = 2 << 30
Download = Callable[[str, Path], object]


def hook_settings(zluda: Zluda, locked: LockedZluda, sdk: Path | None) -> dict[str, Any]:
    setup = zluda.setup
    optional, renamed, switches = setup.texts("optional"), setup.table("renamed"), setup.table("switches")
    return {
        "release": f"{locked.commit} {locked.asset}",
        "version": locked.version,
        "hip": str(sdk or ""),
        "hip_sdks": " or ".join(locked.hip_sdks),
        "torch_nvrtc": setup.text("torch-nvrtc"),
        "libraries": [
            *(("zluda", name, name in optional) for name in setup.texts("first")),
            *(("hip", name, name in optional) for name in setup.texts("from-hip-sdk")),
            *(("zluda", renamed.text(name), name in optional) for name in renamed.data),
        ],
        "switches": {name: switches.flag(name) for name in switches.data},
    }


def required_files(zluda: Zluda) -> list[str]:
    optional, renamed = zluda.setup.texts("optional"), zluda.setup.table("renamed")
    return [
        *zluda.setup.texts("first"),
        *(renamed.text(name) for name in renamed.data if name not in optional),
    ]


def _sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""


def fetch(
    zluda: Zluda, locked: LockedZluda, download: Download, copy: Path | None = None
) -> tuple[Path, list[Finding]]:
    """The archive, checked against the lock's hash, else the matrix's, else that of its first download.

    With a `copy`, nothing is downloaded.
    """
    archive = cache_dir() / "zluda" / locked.commit / locked.asset
    first_hash = archive.with_suffix(".sha256")
    assets = (a for release in zluda.releases if release.commit == locked.commit for a in release.assets)
    expected = locked.sha256 or next((asset.sha256 for asset in assets if asset.name == locked.asset), None)
    expected = expected or (
        first_hash.read_text("ascii", "replace").strip() if first_hash.is_file() else None
    )
    if expected and _sha256(archive) == expected:
        return archive, []

    template = os.environ.get(MIRROR_VARIABLE) or zluda.url
    url = template.replace("{commit}", locked.commit).replace("{asset}", locked.asset)
    archive.parent.mkdir(parents=True, exist_ok=True)
    partial = archive.with_name(f"{uuid.uuid4().hex}.part")
    try:
        if "://" in url and not copy:
            download(url, partial)
        else:
            shutil.copyfile(copy or url, partial)
        actual = _sha256(partial)
        if expected and actual != expected:
            message = f"{locked.asset} of ZLUDA {locked.version} has sha256 {actual}, not {expected}"
            fix = f"Find out why it changed. The hash of a first download is held in {first_hash}."
            raise Refusal([Finding(finding_ids.HASH_MISMATCH, "error", ("zluda",), message, fix)])
        if not zipfile.is_zipfile(partial):
            raise OutsideError(
                f"what was downloaded as {locked.asset} is not a zip archive", "Try again later."
            )
        partial.replace(archive)
    finally:
        partial.unlink(missing_ok=True)
    if expected:
        return archive, []
    write_atomically(first_hash, actual.encode())
    message = f"ZLUDA publishes no checksum; this download's ({actual}) is held from now on"
    return archive, [Finding(finding_ids.UNVERIFIED, "warning", ("zluda",), message, "")]


def unpack(zluda: Zluda, archive: Path, venv: Venv) -> None:
    """Flat into the venv's ZLUDA folder, by file name alone, so that no member can land anywhere else."""
    folder = venv.zluda
    remove_tree(folder)
    folder.mkdir()
    renamed = zluda.setup.table("renamed")
    try:
        with zipfile.ZipFile(archive) as zipped:
            members = [member for member in zipped.infolist() if not member.is_dir()]
            if sum(member.file_size for member in members) > _LARGEST_UNPACKED:
                raise zipfile.BadZipFile("it unpacks to far more than any ZLUDA release")
            for member in members:
                path = PurePosixPath(member.filename.replace("\\", "/"))
                if path.is_absolute() or ".." in path.parts or not re.fullmatch(r"\w[\w .+-]*", path.name):
                    raise zipfile.BadZipFile(f"it holds the unsafe path {member.filename!r}")
                if len(path.parts) <= 2:
                    for name in {path.name, renamed.text(path.name, path.name)}:
                        (folder / name).write_bytes(zipped.read(member))
        if lacking := [name for name in required_files(zluda) if not (folder / name).is_file()]:
            raise zipfile.BadZipFile(f"it does not supply {', '.join(lacking)}")
    except zipfile.BadZipFile as error:
        raise OutsideError(
            f"{archive} cannot be used: {error}", f"Delete {archive.parent} and try again."
        ) from None

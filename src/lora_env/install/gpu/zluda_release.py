"""Download a ZLUDA release, check its hash, and unpack it into a venv."""

from __future__ import annotations

import os
import re
import shutil
import uuid
import zipfile
from collections.abc import Callable
from pathlib import Path

from lora_env import finding_ids
from lora_env.archives import ArchiveError, Limits, safe_members
from lora_env.environment.venvs import Venv
from lora_env.errors import OutsideError, Refusal
from lora_env.files import cache_dir, write_atomically
from lora_env.findings import Finding
from lora_env.index.client import download
from lora_env.index.sources import Sources
from lora_env.install.gpu.zluda import required_files
from lora_env.install.packages.wheel_folder import sha256_of
from lora_env.lockfile.model import LockedZluda
from lora_env.matrix.zluda import Zluda
from lora_env.trees import remove_tree
from lora_env.windows_files import delete_file, patiently

MIRROR_VARIABLE = "LORA_ENV_ZLUDA_URL"
_LIMITS = Limits(size=2 << 30, members=10_000)
"""These limits are far above what any ZLUDA release unpacks to."""


def fetch(
    zluda: Zluda, locked: LockedZluda, sources: Callable[[], Sources], local_copy: Path | None = None
) -> tuple[Path, list[Finding]]:
    """Return the path of the release's archive in the cache, and any warning about its hash.

    The archive must have the hash that the lock gives, or else the matrix, or else the first download on
    this machine. If `local_copy` is given, it is used and nothing is downloaded.
    """
    archive = cache_dir() / "zluda" / locked.commit / locked.asset
    first_hash_file = archive.with_suffix(".sha256")
    assets = (a for release in zluda.releases if release.commit == locked.commit for a in release.assets)
    expected = locked.sha256 or next((asset.sha256 for asset in assets if asset.name == locked.asset), None)
    expected = expected or (
        first_hash_file.read_text("ascii", "replace").strip() if first_hash_file.is_file() else None
    )
    if expected and sha256_of(archive) == expected:
        return archive, []

    template = os.environ.get(MIRROR_VARIABLE) or zluda.url
    url = template.replace("{commit}", locked.commit).replace("{asset}", locked.asset)
    archive.parent.mkdir(parents=True, exist_ok=True)
    partial = archive.with_name(f"{uuid.uuid4().hex}.part")
    try:
        if "://" in url and not local_copy:
            http = sources().http
            download(http, http.remember_login(url), partial)
        else:
            shutil.copyfile(local_copy or url, partial)
        actual = sha256_of(partial)
        if expected and actual != expected:
            message = f"{locked.asset} of ZLUDA {locked.version} has sha256 {actual}, not {expected}"
            fix = f"Find out why it changed. The hash of the first download is saved in {first_hash_file}."
            raise Refusal([Finding(finding_ids.HASH_MISMATCH, "error", ("zluda",), message, fix)])
        if not zipfile.is_zipfile(partial):
            raise OutsideError(
                f"what was downloaded as {locked.asset} is not a zip archive", "Try again later."
            )
        patiently(partial.replace, archive)
    finally:
        delete_file(partial)
    if expected:
        return archive, []
    write_atomically(first_hash_file, actual.encode())
    message = f"ZLUDA publishes no checksum, so later downloads will be compared with this one ({actual})"
    return archive, [Finding(finding_ids.UNVERIFIED, "warning", ("zluda",), message, "")]


def unpack(zluda: Zluda, archive: Path, venv: Venv) -> None:
    """Write the archive's files into the venv's ZLUDA folder. torch's own files are never touched.

    Files are written by their name alone, so that none can land anywhere else. A library that torch
    knows by another name is also written under that name.
    """
    folder = venv.zluda
    remove_tree(folder)
    folder.mkdir()
    renamed = zluda.setup.table("renamed")
    try:
        for member in safe_members(archive, _LIMITS):
            if member.kind != "file":
                continue
            file_name = member.parts[-1]
            if not re.fullmatch(r"\w[\w .+-]*", file_name):
                raise ArchiveError(f"it holds the unsafe path {member.name!r}")
            if len(member.parts) <= 2:  # The libraries lie at the top, or in one top folder.
                content = member.read()
                for name in {file_name, renamed.text(file_name, file_name)}:
                    (folder / name).write_bytes(content)
        if missing := [name for name in required_files(zluda) if not (folder / name).is_file()]:
            raise ArchiveError(f"it does not supply {', '.join(missing)}")
    except ArchiveError as error:
        raise OutsideError(
            f"{archive} cannot be used: {error}", f"Delete {archive.parent} and try again."
        ) from None

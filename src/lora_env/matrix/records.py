"""The records in `wheels/`: releases on indexes other than PyPI, so that locking needs no request."""

from __future__ import annotations

import re
from collections.abc import Iterable

from packaging.version import Version

from lora_env.matrix.builds import Build, read_build
from lora_env.matrix.flavours import version_of
from lora_env.tables import Table
from lora_env.target import PLATFORMS
from lora_env.values import Struct


class Record(Struct, frozen=True, kw_only=True):
    """One release on another index, for one platform, with its requirements and its wheels' hashes."""

    index: str
    name: str
    version: Version
    platform: str
    requires: tuple[str, ...]
    files: tuple[tuple[str, str], ...]
    """Each file's name and sha256."""
    build: Build | None = None
    """What the release was built for, if the wheel itself has been read."""


def sha256(text: str) -> str:
    """Return the text if it is a SHA-256 hash in hexadecimal, and else raise `ValueError`."""
    if not re.fullmatch(r"[0-9a-f]{64}", text):
        raise ValueError("a sha256 is 64 hexadecimal digits")
    return text


def wheel_name(text: str) -> str:
    """Return the text if it is a wheel's file name, and else raise `ValueError`."""
    if not re.fullmatch(r"[\w.+!]+(-[\w.+!]+){4,5}\.whl", text):
        raise ValueError("it is not a wheel's file name")
    return text


def read_records(file: Table) -> list[Record]:
    index = file.format(1).only("format", "index", "release", "hashes").text("index")
    recorded_hashes([file])  # This reports a mistake in them.
    return [read_record(index, row) for row in file.tables("release")]


def recorded_hashes(files: Iterable[Table]) -> dict[str, str]:
    """Return the sha256 of each file name in `[[hashes]]`, which is for an index that publishes none.

    Such a file's requirements are still read from the index, but the file need not be downloaded to lock it.
    """
    hashes: dict[str, str] = {}
    for row in (row for file in files for row in file.tables("hashes")):
        row.only("source", "files").texts("source", required=True)
        hashes |= {name: row.table("files").parsed(name, sha256) for name in row.table("files").data}
    return hashes


def read_record(index: str, row: Table) -> Record:
    row.only("name", "version", "platform", "source", "requires", "requires-source", "files", "build")
    row.texts("source", required=True)
    name, version = row.text("name"), row.parsed("version", version_of)
    platform, build = row.choice("platform", PLATFORMS), row.table("build")
    if "build" in row:
        build.data = {**build.data, "version": str(version), "platform": platform}
    return Record(
        index=index,
        name=name,
        version=version,
        platform=platform,
        requires=row.texts("requires", required=True),
        files=tuple(
            (entry.parsed("name", wheel_name), entry.parsed("sha256", sha256))
            for entry in row.tables("files")
        ),
        build=read_build(name, build) if "build" in row else None,
    )

"""This module tells which package a file belongs to, and whether it was edited since it was installed."""

from __future__ import annotations

import base64
import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from lora_env.environment.venvs import Installed
from lora_env.files import cache_dir
from lora_env.index.cache import Cache
from lora_env.trees import is_link
from lora_env.windows_files import usual_form, without_length_limit

ORIGINALS = "originals-1"
"""These entries of the cache hold single files as they are in their wheels. The head of each is its hash."""
SMALL_FILE = 1 << 20
"""A file up to this size is cheap to hash. That covers source code, and not the gigabytes of binaries."""
UNPACKING_NS = 3600 * 10**9
"""No wheel takes longer than this to download and unpack."""


def path_key(path: str | Path) -> str:
    """Return a form of the path in which two spellings of it are equal."""
    return os.path.normcase(os.path.normpath(usual_form(path)))


def has_hash(path: str | Path, recorded: str) -> bool:
    """Return whether a file has a hash as RECORD gives it. Some wheels write it in hex, or padded."""
    algorithm, _, expected = recorded.rstrip("=").partition("=")
    digest = hashlib.new(algorithm if algorithm in ("md5", "sha1", "sha384", "sha512") else "sha256")
    with without_length_limit(Path(path)).open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return expected in (base64.urlsafe_b64encode(digest.digest()).decode().rstrip("="), digest.hexdigest())


def original_key(package: Installed, name: str) -> str:
    """Return the key of a package's file among the `ORIGINALS`."""
    return f"{package.info.name} {name} {package.record[name]}"


def _is_original(path: Path, package: Installed, name: str) -> bool:
    """Return whether a file has RECORD's hash, or is known to have come in a wheel whose RECORD is wrong."""
    if has_hash(path, package.record[name]):
        return True
    entry = Cache(cache_dir()).get_bytes(ORIGINALS, original_key(package, name))
    return entry is not None and has_hash(path, entry[0].decode())


def file_list(package: Installed) -> Path:
    """Return the file that the installer wrote last, whose time is therefore that of the install."""
    lists = (package.info / name for name in ("RECORD", "installed-files.txt", "PKG-INFO"))
    return next(filter(Path.is_file, lists), package.info)


def _files_of(package: Installed) -> Iterator[str]:
    """Yield a package's files. If it lists none, its top-level modules count, as they do for uv."""
    site, trees = package.info.parent, [package.info]
    yield from (listed := package.files())
    if not listed:
        with suppress(OSError):
            names = (package.info / "top_level.txt").read_text("utf-8", "replace").split()
            trees += [site / name for name in names if name.isidentifier() and not is_link(site / name)]
            yield from (f"{name}.py" for name in names if name.isidentifier())
    yield package.info.name
    for tree in trees:
        for parent, _, files in os.walk(tree):
            names = [Path(parent, file).relative_to(site).as_posix() for file in files]
            yield from (name for name in names if name not in listed)


class Owners:
    """This class knows the packages that each file of an environment belongs to."""

    def __init__(self, packages: Iterable[Installed]) -> None:
        self.packages = list(packages)

    @cached_property
    def files(self) -> dict[str, list[tuple[Installed, str]]]:
        """Map each file's `path_key` to the packages that list it, each with the name that it gives it."""
        files: dict[str, list[tuple[Installed, str]]] = {}
        for package in self.packages:
            site = f"{package.info.parent}{os.sep}"
            for name in _files_of(package):
                key = path_key(name if name.startswith("/") or ":" in name[:2] else site + name)
                files.setdefault(key, []).append((package, name))
        return files

    def of(self, path: str | Path) -> list[Installed]:
        """Return the packages that list this file."""
        return [package for package, _ in self.files.get(path_key(path), ())]

    def under(self, link: Path) -> Iterator[tuple[Installed, Path]]:
        """Yield each package's file that is this link or lies behind it, with the package."""
        start = path_key(link)
        for key, owners in self.files.items():
            if key.startswith(start) and key[len(start) : len(start) + 1] in ("", os.sep):
                for package, name in owners:
                    yield package, Path(os.path.normpath(package.info.parent / name))

    def is_users_link(self, path: Path) -> bool:
        """Return whether the path is a link, other than those of uv's `link-mode = "symlink"`."""
        return is_link(path) and not any((p.info / "METADATA").is_symlink() for p in self.of(path))

    def is_edited(self, path: Path, *, thorough: bool = False) -> bool:
        """Return whether a package's file is not what any of the packages that list it installed.

        Unless `thorough`, a large file is hashed only if its time is not that of the install.
        """
        owners = self.files.get(path_key(path), ())
        if path.suffix == ".pyc" or not path.is_file():
            return False
        return bool(owners) and all(_differs(path, package, name, thorough) for package, name in owners)

    def edited(self) -> dict[str, list[str]]:
        """Hash every file, and map each package that has edited files to their names."""
        edited: dict[str, list[str]] = {}
        for owners in self.files.values():
            package, name = owners[0]
            with suppress(OSError):
                if self.is_edited(Path(os.path.normpath(package.info.parent / name)), thorough=True):
                    edited.setdefault(package.name, []).append(name)
        return {package: sorted(names) for package, names in sorted(edited.items())}


def _differs(path: Path, package: Installed, name: str, thorough: bool) -> bool:
    """Return whether a file differs from the package's. Without a hash in RECORD, its time decides."""
    status, recorded = path.stat(), package.record.get(name)
    if recorded and (thorough or status.st_size <= SMALL_FILE) and _is_original(path, package, name):
        return False
    is_newer = status.st_mtime_ns > file_list(package).stat().st_mtime_ns
    if not recorded or not _keeps_its_record(package):
        return is_newer
    if thorough or status.st_size <= SMALL_FILE:
        return True
    with suppress(OSError):
        if not is_newer and status.st_mtime_ns > (package.info / "WHEEL").stat().st_mtime_ns - UNPACKING_NS:
            return False
    return not _is_original(path, package, name)


def _keeps_its_record(package: Installed) -> bool:
    """Return whether RECORD's hashes can be trusted. conda and Linux distributions patch files afterwards."""
    with suppress(OSError):
        return (package.info / "INSTALLER").read_bytes().strip() not in (b"conda", b"rpm", b"debian")
    return True

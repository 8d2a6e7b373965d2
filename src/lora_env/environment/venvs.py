"""This module reads a venv on disk: its settings, its installed packages, and what `sync` put there."""

from __future__ import annotations

import base64
import contextlib
import csv
import hashlib
import json
import locale
import os
import posixpath
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from lora_env import uv
from lora_env.distributions.metadata import headers_of
from lora_env.errors import UsageError
from lora_env.files import write_atomically
from lora_env.matrix.rules import requirement
from lora_env.platforms import applies
from lora_env.target import Target
from lora_env.values import Struct, asdict

if TYPE_CHECKING:
    from packaging.metadata import RawMetadata

STATE = "lora-env.json"
"""This file in a venv holds its `State`."""
WORK_FOLDER = "lora-env-work"
"""A venv that cannot be renamed, such as a mount point, is rebuilt in this folder inside it."""


class Installed(Struct, frozen=True, dict=True):
    """An installed package, as its metadata in site-packages describes it."""

    name: str
    version: Version
    info: Path
    """The path of the package's `.dist-info`, `.egg-info` or `.egg-link`."""
    linked_metadata: Path | None = None
    """For an `.egg-link`, this is the PKG-INFO in the linked project, if that can be read."""

    @property
    def record_signature(self) -> str:
        """Return a text that changes whenever any tool reinstalls the package, even in the same version."""
        try:
            record = (self.info / "RECORD").stat()
        except OSError:
            return ""
        return f"{self.version} {record.st_size} {int(record.st_mtime)}"

    def _text(self, *names: str) -> str:
        """Return the first of these metadata files that exists, or `info` itself if that is a file."""
        return _first_text(*(self.info / name for name in names), self.info)

    @cached_property
    def record(self) -> dict[str, str]:
        """Map each file in RECORD, by its path from site-packages, to its hash."""
        rows = csv.reader(self._text("RECORD").replace("\0", "").splitlines()) if self.info.is_dir() else ()
        with contextlib.suppress(csv.Error):
            return {row[0].replace("\\", "/"): "".join(row[1:2]) for row in rows if row}
        return {}

    def files(self) -> set[str]:
        """Return the paths of the package's files, relative to site-packages."""
        if self.info.suffix == ".egg-info" and self.info.is_dir():
            listed = self._text("installed-files.txt").replace("\\", "/").splitlines()
            return {posixpath.normpath(f"{self.info.name}/{line}") for line in listed if line}
        return set(self.record)

    @property
    def is_linked(self) -> bool:
        """Return whether the package is an `.egg-link` to a project folder elsewhere."""
        return self.info.suffix == ".egg-link"

    @cached_property
    def top_modules(self) -> list[Path]:
        """Return the path of each top-level module, and of each top-level package's `__init__.py`."""
        modules = re.findall(r"\n(\w+(?:/__init__)?\.py),", "\n" + self._text("RECORD"))
        return [self.info.parent / module for module in modules]

    @property
    def has_lost_a_module(self) -> bool:
        """Return whether a top-level module of the package has been deleted.

        Looking only at the top level is quick, and still notices a deleted folder.
        """
        return not all(module.exists() for module in self.top_modules)

    def is_unchanged(self, file: str) -> bool:
        """Return whether a file on disk still has the hash that this package's RECORD gives it."""
        digest = hashlib.sha256()
        with contextlib.suppress(OSError), (self.info.parent / file).open("rb") as stream:
            while block := stream.read(1 << 20):
                digest.update(block)
        return self.record[file] == "sha256=" + base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")

    @cached_property
    def metadata_text(self) -> str:
        """Return the headers of the package's METADATA or PKG-INFO."""
        return headers_of(
            _first_text(self.linked_metadata) if self.linked_metadata else self._text("METADATA", "PKG-INFO")
        )

    @cached_property
    def tags(self) -> list[str]:
        """Return the tags of the wheel that was installed, such as `cp311-cp311-win_amd64`."""
        return re.findall(r"^Tag: *(\S+)", self._text("WHEEL"), re.MULTILINE)

    @cached_property
    def _requirements(self) -> list[Requirement]:
        """Return the package's requirements, without those that cannot be parsed.

        Old packages have malformed lines, often for an extra or a platform that does not apply, and such a
        line must not stop a command.
        """
        requirements = []
        for line in _parse_metadata(self.metadata_text).get("requires_dist", ()):
            with contextlib.suppress(InvalidRequirement):
                requirements.append(requirement(" ".join(line.split())))
        return requirements

    def requires(self, target: Target, *, any_extra: bool = False) -> list[Requirement]:
        """Return the requirements that apply to `target`, or with `any_extra` all, whatever their markers."""
        return [
            dependency for dependency in self._requirements if any_extra or applies(dependency.marker, target)
        ]

    @property
    def is_from_an_index(self) -> bool:
        """Return whether the package came from an index, and not from a folder, a URL or git.

        If it did not, a package of the same name on an index may be somebody else's and cannot replace it.
        """
        return self.info.suffix == ".dist-info" and not (self.info / "direct_url.json").exists()


def _first_text(*paths: Path) -> str:
    """Return the text of the first of these files that can be read, or an empty string."""
    for path in paths:
        with contextlib.suppress(OSError):
            return path.read_text("utf-8", "replace")
    return ""


def _parse_metadata(headers: str) -> RawMetadata:
    # It brings the `email` package, which commands that read no installed requirement need not load.
    from packaging.metadata import parse_email

    return parse_email(headers)[0]


def read_site_packages(site_packages: Path) -> list[Installed]:
    """Return every package that is installed in a site-packages folder.

    `.egg-link` installs come first. Python prefers a copy in the folder itself, so of two packages with the
    same name the later one counts.
    """
    return [*_linked_in(site_packages), *installed_in(site_packages)]


def installed_in(site_packages: Path) -> Iterator[Installed]:
    """Yield the packages whose metadata and files lie in the folder itself, which excludes `.egg-link`s."""
    for info in sorted(site_packages.glob("*-info")):
        if parts := re.fullmatch(r"(\w.*?)-(\d[^-]*)(-py[\d.]+)?\.(dist|egg)-info", info.name):
            with contextlib.suppress(InvalidVersion):
                yield Installed(canonicalize_name(parts[1]), Version(parts[2]), info)


def listed_folders(lines: bytes) -> set[str]:
    """Return the folders that the first line of an `.egg-link` or of `easy-install.pth` may stand for.

    On Windows a path with accents has two, since setuptools has changed from the code page to UTF-8.
    """
    line = lines.partition(b"\n")[0].strip()
    return {line.decode(codec, "surrogateescape") for codec in ("utf-8", locale.getpreferredencoding(False))}


def _linked_in(site_packages: Path) -> Iterator[Installed]:
    """Yield the `.egg-link` installs that `setup.py develop` or an old `pip install -e` left.

    A link whose project cannot be read gets version 0, so that `sync` can still remove it.
    """
    for link in sorted(site_packages.glob("*.egg-link")):
        name, version, metadata = canonicalize_name(link.stem), Version("0"), None
        with contextlib.suppress(OSError, ValueError):
            projects = (site_packages / folder for folder in listed_folders(link.read_bytes()))
            for path in (path for project in projects for path in project.glob("*.egg-info/PKG-INFO")):
                fields = _parse_metadata(headers_of(_first_text(path)))
                # A project that was renamed leaves an `.egg-info` of its old name beside the new one.
                is_own = canonicalize_name(fields.get("name", "")) == name
                if "version" in fields and (is_own or not metadata):
                    version, metadata = Version(fields["version"]), path
        yield Installed(name, version, link, metadata)


class State(Struct, frozen=True):
    """The record of what the last sync installed, from which the next sync tells what has changed."""

    packages: dict[str, list[str]]
    """This maps each package to the file or folder that it came from and the signature of its RECORD."""
    imports_passed: bool = False
    """This is true if the environment passed the proof after that sync."""
    proof: str = ""
    """The digest of all that this proof rested on. If any of that changes, the proof is made again."""
    trainer_files: tuple[str, ...] = ()
    """The trainer's files that the digest covers, as paths from the project's folder."""
    lock: str = ""
    """The text of the lock that was installed, to which `undo` can go back when its file is long gone."""
    project: str = ""
    """The folder from which that lock's paths start, as a path from the venv."""

    @classmethod
    def read(cls, folder: Path) -> State:
        """Read the state in `folder`. If it is missing or damaged, nothing is taken on trust."""
        try:
            return cls.decoded((folder / STATE).read_bytes())
        except OSError:
            return cls({})

    @classmethod
    def decoded(cls, text: bytes) -> State:
        """Return the state in the contents of a state file, or an empty one if they are damaged."""
        try:
            data = json.loads(text)
            packages = {
                name: [str(origin), str(signature)] for name, (origin, signature) in data["packages"].items()
            }
            files = tuple(map(str, data.get("trainer_files", ())))
            proof, lock, project = (str(data.get(key, "")) for key in ("proof", "lock", "project"))
            return cls(packages, data["imports_passed"] is True, proof, files, lock, project)
        except (ValueError, KeyError, TypeError, AttributeError):
            return cls({})

    def encoded(self) -> bytes:
        """Return the contents of the state file."""
        return json.dumps(asdict(self), indent=1).encode()


class Venv(Struct, frozen=True):
    """A folder that is a venv, or in which a venv is to be made."""

    path: Path

    @property
    def exists(self) -> bool:
        return (self.path / "pyvenv.cfg").is_file()

    @property
    def python(self) -> Path:
        return uv.venv_python(self.path)

    def refuse_other_folder(self) -> None:
        """Raise UsageError if the path holds anything but a venv or an empty folder."""
        if self.exists or not os.path.lexists(self.path):
            return
        names = {entry.name for entry in self.path.glob("*")} - {"lost+found"}
        if not self.path.is_dir() or (names and WORK_FOLDER not in names):
            raise UsageError(
                f"{self.path} exists and is not a venv, so it is left alone",
                "Name another folder with --venv.",
            )

    def setting(self, *keys: str) -> str:
        """Return the first value in `pyvenv.cfg` that has one of these keys, or an empty string."""
        text = (self.path / "pyvenv.cfg").read_text("utf-8", "replace") if self.exists else ""
        match = re.search(rf"^(?:{'|'.join(keys)})\s*=\s*(.*?)\s*$", text, re.MULTILINE)
        return match[1] if match else ""

    @property
    def python_version(self) -> str:
        """Return the major and minor version of the venv's Python, such as `3.11`."""
        return ".".join(self.setting("version_info", "version").split(".")[:2])

    def runs(self, python: str) -> bool:
        """Return whether the venv was made with this Python version, and that Python is still installed."""
        home = self.setting("home")
        return self.python_version == python and self.python.exists() and bool(home) and Path(home).is_dir()

    @property
    def site_packages(self) -> Path:
        if os.name == "nt":
            return self.path / "Lib" / "site-packages"
        return self.path / "lib" / f"python{self.python_version}" / "site-packages"

    @property
    def zluda(self) -> Path:
        """Return the folder in which `sync` puts ZLUDA."""
        return self.path / "lora-env-zluda"

    def installed(self) -> dict[str, Installed]:
        """Return the installed packages by name."""
        return {package.name: package for package in read_site_packages(self.site_packages)}

    def state(self) -> State:
        return State.read(self.path)

    def save_state(self, state: State) -> None:
        write_atomically(self.path / STATE, state.encoded())

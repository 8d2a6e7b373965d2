"""A venv on disk: whether a folder is one, what is installed in it, and what `sync` put there."""

from __future__ import annotations

import base64
import contextlib
import csv
import hashlib
import json
import os
import posixpath
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from lora_env import uv
from lora_env.errors import UsageError
from lora_env.files import write_atomically
from lora_env.matrix.rules import requirement
from lora_env.platforms import applies
from lora_env.target import Target
from lora_env.values import Struct, asdict

STATE = "lora-env.json"


class Installed(Struct, frozen=True, dict=True):
    name: str
    version: Version
    info: Path
    """Its `.dist-info`, `.egg-info` or `.egg-link`."""

    @property
    def record_signature(self) -> str:
        """Changes whenever any tool installs the package again, even in the same version."""
        try:
            record = (self.info / "RECORD").stat()
        except OSError:
            return ""
        return f"{self.version} {record.st_size} {int(record.st_mtime)}"

    def _text(self, *names: str) -> str:
        for path in (*(self.info / name for name in names), self.info):
            with contextlib.suppress(OSError):
                return path.read_text("utf-8", "replace")
        return ""

    @cached_property
    def record(self) -> dict[str, str]:
        """Each file's hash, by its path from site-packages."""
        rows = csv.reader(self._text("RECORD").replace("\0", "").splitlines()) if self.info.is_dir() else ()
        with contextlib.suppress(csv.Error):
            return {row[0].replace("\\", "/"): "".join(row[1:2]) for row in rows if row}
        return {}

    def files(self) -> set[str]:
        """From site-packages."""
        if self.info.suffix == ".egg-info" and self.info.is_dir():
            listed = self._text("installed-files.txt").replace("\\", "/").splitlines()
            return {posixpath.normpath(f"{self.info.name}/{line}") for line in listed if line}
        return set(self.record)

    @property
    def is_linked(self) -> bool:
        return self.info.suffix == ".egg-link"

    @cached_property
    def top_modules(self) -> list[Path]:
        modules = re.findall(r"\n(\w+(?:/__init__)?\.py),", "\n" + self._text("RECORD"))
        return [self.info.parent / module for module in modules]

    @property
    def has_lost_a_module(self) -> bool:
        """Only top-level modules are looked for, which is quick and notices a deleted folder."""
        return not all(module.exists() for module in self.top_modules)

    def has_its_own(self, file: str) -> bool:
        """Whether the file on disk is the one that this package installed."""
        digest = hashlib.sha256()
        with contextlib.suppress(OSError), (self.info.parent / file).open("rb") as stream:
            while block := stream.read(1 << 20):
                digest.update(block)
        return self.record[file] == "sha256=" + base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")

    @cached_property
    def metadata_text(self) -> str:
        return self._text("METADATA", "PKG-INFO").partition("\n\n")[0] + "\n"

    @cached_property
    def tags(self) -> list[str]:
        return re.findall(r"^Tag: *(\S+)", self._text("WHEEL"), re.MULTILINE)

    @cached_property
    def _requirements(self) -> list[Requirement]:
        requirements = []
        for line in re.findall(r"^Requires-Dist:\s*(.+)$", self.metadata_text, re.MULTILINE):
            with contextlib.suppress(InvalidRequirement):
                requirements.append(requirement(line))
        return requirements

    def requires(self, target: Target, *, any_extra: bool = False) -> list[Requirement]:
        return [needed for needed in self._requirements if any_extra or applies(needed.marker, target)]

    @property
    def is_from_an_index(self) -> bool:
        """If not, a package of the same name on an index is somebody else's."""
        return self.info.suffix == ".dist-info" and not (self.info / "direct_url.json").exists()


def installed_in(site_packages: Path) -> Iterator[Installed]:
    for info in sorted(site_packages.glob("*-info")):
        if parts := re.fullmatch(r"(\w.*?)-(\d[^-]*)(-py[\d.]+)?\.(dist|egg)-info", info.name):
            with contextlib.suppress(InvalidVersion):
                yield Installed(canonicalize_name(parts[1]), Version(parts[2]), info)


def _linked_in(site_packages: Path) -> Iterator[Installed]:
    """What `setup.py develop`, or an old `pip install -e`, left."""
    for link in sorted(site_packages.glob("*.egg-link")):
        version = Version("0")
        with contextlib.suppress(OSError, ValueError):
            project = site_packages / os.fsdecode(link.read_bytes().partition(b"\n")[0].strip())
            for info in project.glob("*.egg-info/PKG-INFO"):
                if found := re.search(r"^Version: *(\S+)", info.read_text("utf-8", "replace"), re.MULTILINE):
                    version = Version(found[1])
        yield Installed(canonicalize_name(link.stem), version, link)


class State(Struct, frozen=True):
    """What the last sync installed."""

    packages: dict[str, list[str]]
    """For each name: which file or folder it came from, and its stamp."""
    imports_passed: bool = False

    @classmethod
    def read(cls, folder: Path) -> State:
        """Empty if it is missing or damaged, in which case nothing is taken on trust."""
        try:
            data = json.loads((folder / STATE).read_bytes())
            packages = {name: [str(origin), str(stamp)] for name, (origin, stamp) in data["packages"].items()}
            return cls(packages, data["imports_passed"] is True)
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return cls({})

    def encoded(self) -> bytes:
        return json.dumps(asdict(self), indent=1).encode()


class Venv(Struct, frozen=True):
    path: Path

    @property
    def exists(self) -> bool:
        return (self.path / "pyvenv.cfg").is_file()

    @property
    def python(self) -> Path:
        return uv.venv_python(self.path)

    def refuse_other_folder(self) -> None:
        if self.exists or not os.path.lexists(self.path):
            return
        if not self.path.is_dir() or any(self.path.iterdir()):
            raise UsageError(
                f"{self.path} exists and is not a venv, so it is left alone",
                "Name another folder with --venv.",
            )

    def setting(self, *keys: str) -> str:
        text = (self.path / "pyvenv.cfg").read_text("utf-8", "replace") if self.exists else ""
        found = re.search(rf"^(?:{'|'.join(keys)})\s*=\s*(.*?)\s*$", text, re.MULTILINE)
        return found[1] if found else ""

    @property
    def python_version(self) -> str:
        return ".".join(self.setting("version_info", "version").split(".")[:2])

    def runs(self, python: str) -> bool:
        """Whether it is a venv of this Python, and that Python is still there."""
        home = self.setting("home")
        return self.python_version == python and self.python.exists() and bool(home) and Path(home).is_dir()

    @property
    def site_packages(self) -> Path:
        if os.name == "nt":
            return self.path / "Lib" / "site-packages"
        return self.path / "lib" / f"python{self.python_version}" / "site-packages"

    @property
    def zluda(self) -> Path:
        return self.path / "lora-env-zluda"

    def installed(self) -> dict[str, Installed]:
        site = self.site_packages
        return {found.name: found for found in (*_linked_in(site), *installed_in(site))}

    def state(self) -> State:
        return State.read(self.path)

    def save_state(self, state: State) -> None:
        write_atomically(self.path / STATE, state.encoded())

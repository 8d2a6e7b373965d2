"""The modules of one distribution, whether they lie in a wheel, in site-packages or in a source folder."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from lora_env.files import decode
from lora_env.imports.module import ModuleFacts, may_make_name, read_module
from lora_env.values import Struct, field

LARGEST_MODULE = 2 << 20
NAMESPACE = ""
"""This stands for the file of a namespace package, which is a folder with no `__init__.py`."""
_MODULE_FILE = re.compile(r"(\w+)\.(?:py|pyc|(?:[\w-]+\.)?(?:so|pyd))")
_DATA_FOLDER = re.compile(r"[^/]+\.data/(?:pure|plat)lib/")
_MOST_FOLDERS = 2000


class Reading(Struct):
    """All that has been read of a distribution, in the form in which it is cached."""

    modules: dict[str, str] = field(default_factory=dict)
    """The file of each module, by the module's full name."""
    stubs: set[str] = field(default_factory=set)
    """The `.pyi` files, which also declare the names that compiled code adds to a module."""
    has_path_file: bool = False
    """The distribution has a `.pth` file, which can make any of its folders importable."""
    file_size: int = 0
    """The size of the wheel, where its index does not give it."""
    facts: dict[str, msgspec.Raw] = field(default_factory=dict)
    """The facts of each file that was parsed. They stay JSON until they are needed, since most never are."""
    may_make: dict[str, bool] = field(default_factory=dict)
    files_with: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def of_files(cls, paths: Iterable[str]) -> Reading:
        """List the modules among a distribution's files, whose paths have forward slashes."""
        reading = cls()
        for path in sorted(paths, key=lambda path: (not path.endswith(".py"), path)):
            *folders, file = _DATA_FOLDER.sub("", path, count=1).split("/")
            reading.has_path_file |= not folders and file.endswith(".pth")
            reading.stubs.update([path] if file.endswith(".pyi") else [])
            if "__pycache__" in folders or not all(map(str.isidentifier, folders)):
                continue
            for depth in range(len(folders), 0, -1):
                if (package := ".".join(folders[:depth])) in reading.modules:
                    break
                reading.modules[package] = NAMESPACE
            if match := _MODULE_FILE.fullmatch(file):
                module = ".".join(folders if match[1] == "__init__" else [*folders, match[1]])
                # As in Python, a package comes before a module, and compiled code before source.
                if match[1] == "__init__" or not is_package(reading.modules.get(module) or path):
                    reading.modules[module] = path
        return reading


def is_package(path: str) -> bool:
    """Return whether the module in this file can have submodules."""
    return path == NAMESPACE or path.rpartition("/")[2].startswith("__init__.")


class Distribution:
    """One distribution's modules, each parsed at most once. A subclass says where the files are."""

    is_complete = True
    """This is false for source code, whose build may add modules that are not among its files."""
    is_trainers = False
    """This is true for the trainer's own code."""

    def __init__(self, name: str, version: str, reading: Reading) -> None:
        self.name = name
        self.version = version
        self.reading = reading
        self._facts: dict[str, ModuleFacts | None] = {}
        self._lock = threading.RLock()  # Targets that are locked side by side share their distributions.

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    def read(self, path: str) -> bytes:
        """Return at most `LARGEST_MODULE + 1` bytes of a file."""
        raise NotImplementedError

    def prefetch(self, path: str) -> None:
        """Learn that a file will soon be read."""

    def file_of(self, module: str) -> str | None:
        """Return the file of a module, or `NAMESPACE`, or None if the distribution has no such module."""
        return self.reading.modules.get(module)

    def top_level_modules(self) -> list[str]:
        return [module for module in self.reading.modules if "." not in module]

    def has_copy_of(self, module: str) -> bool:
        """Return whether a module of this name lies in a subfolder, as a vendored copy does."""
        return any(name.endswith(f".{module}") for name in self.reading.modules)

    def facts(self, path: str, package: str) -> ModuleFacts | None:
        """Return the facts of a source file in `package`, or None if it is too large or cannot be parsed."""
        with self._lock:
            if path in self._facts:
                return self._facts[path]
            if path in self.reading.facts:
                facts: ModuleFacts | None = _FACTS_DECODER.decode(self.reading.facts[path])
            else:
                data = self.read(path)
                facts = read_module(decode(data), package) if len(data) <= LARGEST_MODULE else None
                self.reading.facts[path] = msgspec.Raw(msgspec.json.encode(facts))
            self._facts[path] = facts
            return facts

    def may_make(self, path: str, name: str) -> bool:
        """Return whether the code in a file could make a name on demand."""
        with self._lock:
            if (key := f"{path}:{name}") not in self.reading.may_make:
                self.reading.may_make[key] = may_make_name(decode(self.read(path)), name)
            return self.reading.may_make[key]

    def files_with(self, *texts: str) -> set[str]:
        """Return the source files that hold any of these texts. Searching is far quicker than parsing."""
        with self._lock:
            found: dict[str, list[str]] = {text: [] for text in texts if text not in self.reading.files_with}
            for path in self.reading.modules.values() if found else ():
                data = self.read(path) if path.endswith(".py") else b""
                for text, paths in found.items():
                    paths += [path] * (text.encode() in data)
            self.reading.files_with.update(found)
            return {path for text in texts for path in self.reading.files_with[text]}


_FACTS_DECODER = msgspec.json.Decoder(ModuleFacts | None)


class FilesOnDisk(Distribution):
    """A distribution whose files lie under one folder, as an installed package's do under site-packages."""

    def __init__(self, name: str, version: str, reading: Reading, folder: Path) -> None:
        super().__init__(name, version, reading)
        self.folder = folder

    def read(self, path: str) -> bytes:
        with contextlib.suppress(OSError), (self.folder / path).open("rb") as file:
            return file.read(LARGEST_MODULE + 1)
        return b"\0"  # This cannot be parsed, so the module counts as unreadable and not as empty.


class SourceFolder(FilesOnDisk):
    """A folder of the trainer's own code. It is never listed whole, since it may hold data sets and venvs."""

    is_complete = False
    is_trainers = True

    def __init__(self, folder: Path, name: str = "", version: str = "") -> None:
        super().__init__(name, version, Reading(), folder)
        self._folders: dict[str, set[str]] = {}

    def file_of(self, module: str) -> str | None:
        stem = module.replace(".", "/")
        folder, _, name = stem.rpartition("/")
        if name in self._names_in(folder) and "__init__.py" in self._names_in(stem):
            return f"{stem}/__init__.py"
        if f"{name}.py" in self._names_in(folder):
            return f"{stem}.py"
        if compiled := next((file for file in self._names_in(folder) if _is_file_of(file, name)), None):
            return f"{stem}{compiled.removeprefix(name)}"
        return NAMESPACE if name in self._names_in(folder) and self._names_in(stem) else None

    def _names_in(self, folder: str) -> set[str]:
        """Return the names in a folder. Python compares them exactly, even where the file system does not."""
        if folder not in self._folders:
            try:
                self._folders[folder] = {path.name for path in (self.folder / folder).iterdir()}
            except OSError:
                self._folders[folder] = set()
        return self._folders[folder]

    def has_copy_of(self, module: str) -> bool:
        """Look in the first folders of the tree. A tree that is too large to search may hold any module."""
        listings = list(itertools.islice(self._listings(), _MOST_FOLDERS))
        return len(listings) == _MOST_FOLDERS or any(module in names for names in listings)

    def _listings(self) -> Iterator[set[str]]:
        """Yield the names of the modules in each folder, leaving out hidden folders and venvs."""
        for _, folders, files in os.walk(self.folder):
            is_venv = "pyvenv.cfg" in files or "conda-meta" in folders
            folders[:] = [] if is_venv else sorted(name for name in folders if not name.startswith("."))
            yield {*folders, *(match[1] for file in files if (match := _MODULE_FILE.fullmatch(file)))}


def _is_file_of(file: str, module: str) -> bool:
    return file.startswith(f"{module}.") and bool(_MODULE_FILE.fullmatch(file))


def source_folders(project: Path, name: str = "", version: str = "") -> list[SourceFolder]:
    """Return the folders from which an installed project's modules come: its own, and `src` if it has one."""
    return [SourceFolder(folder, name, version) for folder in (project / "src", project) if folder.is_dir()]

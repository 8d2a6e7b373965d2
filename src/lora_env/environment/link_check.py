"""This module compares what each compiled extension needs of torch and CUDA with what is installed.

It reads only the binaries' own tables, so it also covers packages that the matrix does not know.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from pathlib import PurePosixPath

from lora_env.distributions.binaries.linking import Binary, is_shared_library
from lora_env.environment.environments import Environment
from lora_env.environment.system_libraries import system_has
from lora_env.environment.venvs import Installed
from lora_env.findings import Finding
from lora_env.imports.link_faults import LinkFault, lacks_library, lacks_runtime, lacks_symbols
from lora_env.matrix.catalog import Catalog
from lora_env.matrix.judge import TORCH


class LinkCheck:
    """A check, made without loading anything, that each extension's libraries and symbols can be found."""

    def __init__(self, environment: Environment, catalog: Catalog, os: str) -> None:
        self._catalog = catalog
        self._os = os
        self._installed = environment.installed
        self._binaries = {name: _binaries_of(package) for name, package in environment.installed.items()}
        conda_files = (path for folder in environment.library_folders for path in folder.glob("*"))
        self._provided = {
            binary.path.name.lower(): binary
            for group in (
                [Binary(path) for path in conda_files if is_shared_library(path.name)],
                *self._binaries.values(),
            )
            for binary in group
        }

    @cached_property
    def faults(self) -> dict[str, dict[str, LinkFault]]:
        """The binaries that would not load, by package and path. It is empty if torch's cannot be read."""
        found: dict[str, dict[str, LinkFault]] = {}
        for name, binaries in sorted(self._binaries.items()) if self._torch_string_table else ():
            for binary in () if name.startswith("nvidia-") else binaries:
                if fault := self._fault_of(name, binary):
                    found.setdefault(name, {})[self._path_of(name, binary)] = fault
        return found

    def findings(self) -> Iterator[Finding]:
        """Yield an error for each package that has such a binary, whether or not its code loads that."""
        for name, faults in self.faults.items():
            path, fault = next(iter(faults.items()))
            yield fault.finding(name, str(self._installed[name].version), PurePosixPath(path).name)

    def libraries_of(self, name: str) -> dict[str, list[str]]:
        """Return the libraries to which each of a package's binaries links, by the binary's path."""
        return {self._path_of(name, binary): binary.libraries for binary in self._binaries[name]}

    def _path_of(self, name: str, binary: Binary) -> str:
        return binary.path.relative_to(self._installed[name].info.parent).as_posix()

    @cached_property
    def _torch_string_table(self) -> bytes:
        """Return the symbol names of all of torch's libraries, separated by NUL bytes."""
        libraries = (
            binary for name, binary in self._provided.items() if self._catalog.is_library("torch", name)
        )
        return b"".join(binary.names() for binary in libraries)

    @cached_property
    def _torch_symbols(self) -> set[bytes]:
        return set(self._torch_string_table.split(b"\0"))

    def _fault_of(self, name: str, binary: Binary) -> LinkFault | None:
        """Return the first reason why a binary of the package `name` would not load, or None."""
        if name == TORCH and not self._catalog.is_library("torch", binary.path.name):
            return None
        if not any(self._catalog.is_library("torch", library) for library in binary.may_need):
            return None
        from_torch = [library for library in binary.libraries if self._catalog.is_library("torch", library)]
        if not from_torch:
            return None
        for library in from_torch:
            if library.lower() not in self._provided:
                return lacks_library(library, self._catalog)
        for library in binary.libraries:
            is_runtime = self._catalog.is_library("runtime", library)
            if is_runtime and library.lower() not in self._provided and not system_has(library, self._os):
                return lacks_runtime(library, "neither the environment nor the system has")
        missing = [] if name == TORCH else self._missing_symbols(name, binary, from_torch)
        return lacks_symbols(missing) if missing else None

    def _missing_symbols(self, name: str, binary: Binary, from_torch: list[str]) -> list[str]:
        """Return the torch symbols that a binary needs and that no installed library defines."""
        # A linker may store a name as the tail of a longer name, so the raw table is searched too.
        unknown = [
            symbol
            for symbol in binary.torch_symbols(from_torch)
            if symbol.encode() not in self._torch_symbols
            and symbol.encode() + b"\0" not in self._torch_string_table
        ]
        linked = [
            self._provided[lib.lower()]
            for lib in binary.libraries
            if lib.lower() in self._provided and lib not in from_torch
        ]
        others = [
            *self._binaries[name],
            *(other for other in linked if not self._catalog.is_library("runtime", other.path.name)),
        ]
        return [symbol for symbol in unknown if not any(other.defines(symbol) for other in others)]


def _binaries_of(package: Installed) -> list[Binary]:
    """Return a package's shared libraries. If it lists no files, its folder is searched."""
    site = package.info.parent
    paths = [site / file for file in sorted(package.files()) if is_shared_library(file)]
    if not paths and not package.files():
        paths = [
            path
            for path in (site / package.name.replace("-", "_")).rglob("*")
            if is_shared_library(path.name)
        ]
    return [Binary(path) for path in paths if path.is_file()]

"""`sources/plan.toml`: which wheels are read, and what sources say of the builds that were not."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env.distributions.binaries.readers import READERS
from lora_env.matrix.flavours import Flavour, parse_flavour
from lora_env.matrix.stacks import dotted
from lora_env.tables import Table

_DEFAULT_INDEX = "pytorch"


class Plan:
    def __init__(self, folders: Sequence[Path]) -> None:
        """A later folder's plan adds its entries, and replaces the values that it gives."""
        self.oldest_stack = Version("0")
        self.pythons: tuple[str, ...] = ()
        self.readers: dict[str, str] = {}
        self.since: dict[str, Version] = {}
        self.flavours: list[Table] = []
        self._ports: dict[SpecifierSet, str] = {}
        for path in (folder / "sources" / "plan.toml" for folder in folders):
            if path.exists():
                self._read(Table.read(path).format(1))

    def _read(self, file: Table) -> None:
        file.only("format", "oldest-stack", "pythons", "read", "triton-windows", "flavour")
        self.oldest_stack = file.parsed("oldest-stack", Version, str(self.oldest_stack))
        self.pythons = file.each("pythons", dotted) or self.pythons
        for package in (read := file.table("read")).data:
            entry = read.table(package).only("reader", "since")
            self.readers[package] = entry.choice("reader", READERS)
            self.since[package] = entry.parsed("since", Version)
        for key in (ports := file.table("triton-windows")).data:
            torch = Table({key: key}, ports.where).parsed(key, SpecifierSet)
            self._ports[torch] = ports.parsed(key, dotted)
        for entry in file.tables("flavour"):
            entry.only(
                *("flavour", "index", "backend", "torch", "pythons", "architectures", "gpu-extra"),
                *("xformers", "triton", "zluda", "source"),
            )
            self.flavours.append(entry)

    @property
    def named_flavours(self) -> list[Flavour]:
        return list(dict.fromkeys(entry.parsed("flavour", parse_flavour) for entry in self.flavours))

    def index_of(self, flavour: Flavour) -> str:
        entries = [entry for entry in self.flavours if entry.text("flavour") == flavour.name]
        return f"{entries[-1].text('index', _DEFAULT_INDEX) if entries else _DEFAULT_INDEX}/{flavour}"

    def triton_windows(self, torch: Version) -> Requirement | None:
        minors = [minor for versions, minor in self._ports.items() if torch in versions]
        return Requirement(f"triton-windows=={minors[-1]}.*") if minors else None

"""The plan, `sources/plan.toml`, says which wheels to read and documents the builds that were not read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env.distributions.binaries.readers import READERS
from lora_env.files import shipped
from lora_env.matrix.flavours import Flavour, parse_flavour
from lora_env.matrix.stacks import COLUMNS, dotted
from lora_env.tables import Table
from lora_env.values import Struct, field

DEFAULT_INDEX = "pytorch"
"""The index of a `[[flavour]]` entry that names none."""
_PATH = Path("sources", "plan.toml")


class ZludaReasons(Struct, frozen=True, kw_only=True):
    """The texts with which generated rows explain what ZLUDA cannot do. They come from `[zluda]`."""

    unavailable: str = ""
    """The reason in the `zluda` cell of every stack that is not for ZLUDA."""
    left_out: Mapping[str, str] = field(default_factory=dict)
    """The columns that a lock for ZLUDA leaves out, each with the reason."""


def read_zluda_reasons(file: Table, earlier: ZludaReasons) -> ZludaReasons:
    """Read a plan's `[zluda]` table. A key that the table lacks keeps its `earlier` value."""
    table = file.table("zluda").only("unavailable", "leave-out")
    columns = table.table("leave-out").only(*(column for column in COLUMNS if column != "zluda"))
    left_out = {column: columns.text(column) for column in columns.data}
    return ZludaReasons(
        unavailable=table.text("unavailable", earlier.unavailable),
        left_out=left_out if "leave-out" in table else earlier.left_out,
    )


class Plan:
    """The plans of a matrix's folders, merged. A later plan adds entries and replaces values."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self.oldest_stack = Version("0")
        """The oldest release of torch that gets a stack."""
        self.pythons: tuple[str, ...] = ()
        """The Python versions whose wheels are looked for."""
        self.readers: dict[str, str] = {}
        """The packages whose wheels are read, each with the name of its reader."""
        self.since: dict[str, Version] = {}
        """The oldest release to read of each of those packages."""
        self.flavours: list[Table] = []
        """The `[[flavour]]` entries, which document the builds on other indexes than PyPI."""
        self._triton_windows: dict[SpecifierSet, str] = {}
        # A whole matrix may have no `[zluda]`, and its generated rows then hold the shipped texts.
        self.zluda = read_zluda_reasons(Table.read(shipped("matrices") / _PATH), ZludaReasons())
        for path in (folder / _PATH for folder in folders):
            if path.exists():
                self._read(Table.read(path).format(1))

    def _read(self, file: Table) -> None:
        file.only("format", "oldest-stack", "pythons", "read", "triton-windows", "zluda", "flavour")
        self.oldest_stack = file.parsed("oldest-stack", Version, str(self.oldest_stack))
        self.pythons = file.each("pythons", dotted) or self.pythons
        for package in (packages := file.table("read")).data:
            entry = packages.table(package).only("reader", "since")
            self.readers[package] = entry.choice("reader", READERS)
            self.since[package] = entry.parsed("since", Version)
        for key in (minors := file.table("triton-windows")).data:
            torch_versions = Table({key: key}, minors.where).parsed(key, SpecifierSet)
            self._triton_windows[torch_versions] = minors.parsed(key, dotted)
        self.zluda = read_zluda_reasons(file, self.zluda)
        for entry in file.tables("flavour"):
            entry.only(
                *("flavour", "index", "backend", "torch", "pythons", "architectures", "gpu-extra"),
                *("xformers", "triton", "zluda", "source"),
            )
            self.flavours.append(entry)

    @property
    def named_flavours(self) -> list[Flavour]:
        """The flavours that have an entry, each once. `--flavour all` stands for these."""
        return list(dict.fromkeys(entry.parsed("flavour", parse_flavour) for entry in self.flavours))

    def index_of(self, flavour: Flavour) -> str:
        """Return the name of the index that publishes a flavour, such as `pytorch/cu128`."""
        entries = [entry for entry in self.flavours if entry.text("flavour") == flavour.name]
        return f"{entries[-1].text('index', DEFAULT_INDEX) if entries else DEFAULT_INDEX}/{flavour}"

    def triton_windows(self, torch: Version) -> Requirement | None:
        """Return the requirement on triton's Windows port for a release of torch, if the plan has one."""
        minors = [minor for versions, minor in self._triton_windows.items() if torch in versions]
        return Requirement(f"triton-windows=={minors[-1]}.*") if minors else None

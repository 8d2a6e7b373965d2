"""The `[visual-cpp]` table of `catalog.toml`: which packages need which of Microsoft's C++ runtimes."""

from __future__ import annotations

from collections.abc import Mapping

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env.matrix.flavours import specifier_of
from lora_env.matrix.stacks import dotted
from lora_env.tables import Table


class VisualCpp:
    """What the catalogs say of the Visual C++ runtime on Windows. The rows of a later catalog are added."""

    def __init__(self) -> None:
        self.library = ""
        """The file that shows that the runtime is installed. Python itself brings the runtime's C half."""
        self.installer = ""
        self._rows: list[tuple[str, SpecifierSet, Version]] = []

    def read(self, table: Table) -> None:
        table.only("library", "installer", "needed-by")
        self.library = table.text("library", self.library)
        self.installer = table.text("installer", self.installer)
        for row in table.tables("needed-by"):
            row.only("package", "versions", "too-old", "source").text("source")
            too_old = Version(row.parsed("too-old", dotted) if "too-old" in row else "0")
            self._rows.append((row.text("package"), row.parsed("versions", specifier_of, ""), too_old))

    def needs(self, versions: Mapping[str, Version]) -> dict[str, Version]:
        """Map each of these packages that needs the runtime to the newest one that is too old, or to 0."""
        return {
            name: too_old
            for name, releases, too_old in sorted(self._rows, key=lambda row: row[2])
            if name in versions and releases.contains(versions[name].base_version)
        }

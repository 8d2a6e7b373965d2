"""Add what PyPI and the builders' listings have of an extension to its file, or compare the two."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env import finding_ids
from lora_env.curate.derive.parallel import map_in_parallel
from lora_env.curate.extensions.listings import listed_wheels, same_address
from lora_env.curate.extensions.reading import pypi_wheels, read_row
from lora_env.curate.write.editing import RowData, RowFile
from lora_env.errors import OutsideError
from lora_env.findings import Finding
from lora_env.index.pages import File
from lora_env.matrix.extensions import Builder, Extension, wheel_at
from lora_env.matrix.flavours import public
from lora_env.resolve.fetch.fetcher import Fetcher
from lora_env.values import Struct, field


def extension_file(folder: Path, name: str) -> Path:
    return folder / "extensions" / f"{name}.toml"


def put_rows(folder: Path, name: str, kind: str, rows: Sequence[RowData], *keys: str) -> None:
    """Write rows into an extension's file. Each replaces a row that has the same `keys`, or goes last."""
    header = f'format = 1\npackage = "{name}"\n'
    file = RowFile(extension_file(folder, name), kind, header, lambda row: tuple(map(row.get, keys)))
    for row in rows:
        file.put(row, order=lambda row: 0)
    file.save()


class ExtensionUpdate(Struct, kw_only=True):
    """The rows that one extension's file lacks, and what was wrong or out of reach on the way."""

    fetcher: Fetcher
    extension: Extension
    announce: Callable[[str], None]
    versions: SpecifierSet = field(default_factory=SpecifierSet)
    """The releases to read. If this is empty, they are those that are newer than the ones read before."""
    pypi_only: bool = False
    releases: list[RowData] = field(default_factory=list)
    wheels: list[RowData] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    compared: int = 0
    """The number of rows that `compare` has held against their sources."""

    def read(self, *, hash_missing: bool = False) -> None:
        """Collect the new rows. A recorded hash is never replaced, only reported if the listing differs."""
        self._read_pypi()
        recorded = {same_address(wheel.url): wheel for wheel in self.extension.wheels}
        for builder, files in self._listings():
            for file in files:
                known = recorded.get(same_address(file.url))
                if (known and known.sha256) or not self._is_wanted(wheel_at(file.url)[1], known is not None):
                    continue
                source = builder.listing
                if hash_missing and not file.sha256:
                    file = self.fetcher.sources.index(f"url:{file.url}").with_hash(file, self.announce)
                    source += ", and a download of the wheel"
                if file.sha256 or not known:
                    hashed = {"sha256": file.sha256} if file.sha256 else {}
                    url = known.url if known else file.url
                    self.wheels.append({"url": url, "builder": builder.name, **hashed, "source": source})

    def save(self, folder: Path) -> None:
        put_rows(folder, self.extension.name, "release", self.releases, "wheel")
        put_rows(folder, self.extension.name, "wheel", self.wheels, "url")

    def compare(self) -> None:
        """Read the wheels behind the file's rows again, and note each row that they contradict."""
        name = self.extension.name
        rows = {row.text("wheel"): row.data for row in self.extension.rows("release") if "wheel" in row}
        published = pypi_wheels(self.fetcher, self.extension) if rows else ()
        wheels = [wheel for wheel in published if wheel.file.name in rows]
        readings = map_in_parallel(partial(read_row, self.fetcher), wheels)
        actual = {wheel.file.name: row for wheel, row in zip(wheels, readings, strict=True)}
        for file_name, row in rows.items():
            self.compared += 1
            if wrong := [
                key for key in ("torch", "flavour") if row.get(key) != (actual.get(file_name) or {}).get(key)
            ]:
                problem = (
                    f"gives another {' and '.join(wrong)} than" if file_name in actual else "cites a missing"
                )
                message = f"a release row of {name} {problem} PyPI's {file_name}"
                fix = f"Run `lora-env matrix add {name}{row.get('versions', '')}`."
                self.findings.append(Finding(finding_ids.FALSE_BUILD, "error", (name,), message, fix))
        for builder, files in self._listings():
            listed = {file.name.lower() for file in files}
            for wheel in (wheel for wheel in self.extension.wheels if wheel.builder == builder.name):
                if wheel.name.lower() in listed:
                    self.compared += 1
                else:  # A builder may have more pages than the one that `listing` names.
                    message = f"{builder.listing} does not list {wheel.name}"
                    fix = "Remove its row if the wheel is gone."
                    self.findings.append(Finding(finding_ids.FALSE_RECORD, "warning", (name,), message, fix))

    def _is_wanted(self, version: Version, is_known: bool) -> bool:
        """Return whether a listed wheel is asked for. Unasked, none older than the file's oldest is added."""
        if self.versions:
            return self.versions.contains(public(version), prereleases=True)
        oldest = min((public(wheel.version) for wheel in self.extension.wheels), default=public(version))
        return is_known or (not version.is_prerelease and public(version) >= oldest)

    def _read_pypi(self) -> None:
        rows = {row.text("wheel"): row.data for row in self.extension.rows("release") if "wheel" in row}
        if not (self.versions or rows):
            return
        newest = max((Version(name.split("-")[1]) for name in rows), default=Version("0"))
        wanted = self.versions or SpecifierSet(f">{newest}")
        wheels = [wheel for wheel in pypi_wheels(self.fetcher, self.extension) if wheel.version in wanted]
        if wheels:
            self.announce(f"Reading {len(wheels)} of PyPI's wheels of {self.extension.name}")
        readings = map_in_parallel(partial(read_row, self.fetcher), wheels)
        self.releases += [row for row in readings if row and row != rows.get(str(row["wheel"]))]

    def _listings(self) -> Iterator[tuple[Builder, list[File]]]:
        """Yield each builder's wheels. Note a listing that does not answer, and a hash that has changed."""
        name = self.extension.name
        hashes = {same_address(wheel.url): wheel.sha256 for wheel in self.extension.wheels if wheel.sha256}
        for builder in () if self.pypi_only else self.extension.builders.values():
            if not builder.listing:
                continue
            try:
                files = listed_wheels(self.fetcher.sources, name, builder)
            except OutsideError as error:
                message = f"{builder.name}'s wheels of {name} were not listed: {error}"
                self.findings.append(
                    Finding(finding_ids.NETWORK, "warning", (name,), message, "Try again later.")
                )
                continue
            for file in files:
                if file.sha256 and hashes.get(same_address(file.url), file.sha256) != file.sha256:
                    message = f"{file.url} now has another hash than the recorded one"
                    fix = "Find out why it was replaced. If you trust it, delete its row and add it again."
                    self.findings.append(Finding(finding_ids.HASH_CHANGED, "error", (name,), message, fix))
            yield builder, files

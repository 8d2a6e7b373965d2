"""The rows that follow from the builds that were read and the flavours that sources document."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env import finding_ids
from lora_env.curate.derive.cells import CellMaker, Row
from lora_env.curate.derive.plan import Plan
from lora_env.findings import Finding
from lora_env.matrix.builds import Build
from lora_env.matrix.flavours import Flavour, parse_flavour, public
from lora_env.matrix.judge import TORCH
from lora_env.matrix.load import Matrix
from lora_env.matrix.rules import requirement
from lora_env.matrix.stacks import PYPI, Stack, digest_of, read_stack
from lora_env.tables import Table
from lora_env.target import BACKENDS, PLATFORMS
from lora_env.values import replace

REFERENCE = "linux-x86_64"
"""The platform that has every release of torch."""


class StackMaker:
    def __init__(self, matrix: Matrix, plan: Plan) -> None:
        self.matrix = matrix.without_stacks()
        self._plan = plan
        self.rows = {row.id: row for entry in plan.flavours for row in self._documented(entry)}
        for index in matrix.recorded_indexes:
            for record in matrix.records_of(index):
                if record.name == TORCH and record.build:
                    self._add_read(index, record.build)
        self.rows.update((row.id, row) for row in self._on_pypi())

    def lack_of(self, row: Row) -> Finding | None:
        """Why there can be no such stack. With no architectures, it would pass for any GPU."""
        if row.architectures or row.backend in ("cpu", "mps"):
            return None
        message = f"{row.id} has no row, since its wheel does not say which GPUs it is for"
        fix = f"Add a [[flavour]] entry for {row.flavour}, with its source, to sources/plan.toml."
        return Finding(finding_ids.NO_ARCHITECTURES, "warning", (TORCH,), message, fix)

    def stack(self, row: Row) -> Stack:
        os = row.platform.partition("-")[0]
        values: dict[str, Any] = {
            "torch": str(row.torch),
            "flavour": row.flavour.name,
            "backends": list(row.backends),
            "platform": row.platform,
            "index": row.index,
            "runtime": row.flavour.runtime,
            "driver": self.matrix.catalog.min_driver(row.flavour, os) if row.backend == "cuda" else "",
            "pythons": list(row.pythons),
            "architectures": list(row.architectures),
            "gpu-extra": row.gpu_extra,
            **CellMaker(self.matrix, row).cells(self._plan.zluda),
            "evidence": row.evidence,
            "source": row.source,
        }
        values = {key: value for key, value in values.items() if value}
        return read_stack(Table({**values, "generated": digest_of(values)}, row.id))

    def _on_pypi(self) -> Iterator[Row]:
        for torch, builds in self.matrix.builds(TORCH).items():
            for platform, build in builds.items():
                if build.flavour and torch >= self._plan.oldest_stack:
                    yield Row(
                        torch=torch,
                        flavour=build.flavour,
                        backend=build.flavour.family,
                        platform=platform,
                        index=PYPI,
                        pythons=build.pythons,
                        architectures=build.architectures,
                        pins=build.requirements,
                        evidence="wheel",
                        source="PyPI's wheels, as read into builds/",
                    )

    def _documented(self, entry: Table) -> Iterator[Row]:
        flavour = entry.parsed("flavour", parse_flavour)
        index = f"{entry.text('index', 'pytorch')}/{flavour}"
        architectures, xformers = entry.table("architectures").only(*PLATFORMS), entry.table("xformers")
        for torch in entry.parsed("torch", SpecifierSet).filter(self.matrix.builds(TORCH)):
            builds = self.matrix.builds(TORCH)[torch]
            for platform in architectures.data:
                like = builds.get(platform) or builds.get(REFERENCE)
                if pythons := entry.texts("pythons") or (like.pythons if like else ()):
                    yield Row(
                        torch=torch,
                        flavour=flavour,
                        backend=entry.choice("backend", BACKENDS, flavour.family),
                        platform=platform,
                        index=index,
                        gpu_extra=entry.text("gpu-extra", ""),
                        pythons=pythons,
                        architectures=tuple(architectures.text(platform).split()),
                        pins=self._recorded_pins(index, torch, platform),
                        triton=entry.parsed("triton", Requirement)
                        if "triton" in entry
                        else self._triton(torch, flavour, platform),
                        xformers=xformers.parsed(platform, SpecifierSet) if platform in xformers else None,
                        zluda=entry.text("zluda", ""),
                        evidence="documented",
                        source=entry.text("source"),
                    )

    def _add_read(self, index: str, build: Build) -> None:
        """What a wheel says replaces what sources say of it. They still count where it is silent."""
        if build.flavour is None:
            return
        torch, flavour, source = public(build.version), build.flavour, f"the wheels on {index}"
        read = Row(
            torch=torch,
            flavour=flavour,
            backend=flavour.family,
            platform=build.platform,
            index=index,
            pythons=build.pythons,
            architectures=build.architectures,
            pins=(*build.requirements, *self._recorded_pins(index, torch, build.platform)),
            triton=self._triton(torch, flavour, build.platform) if flavour.family == "cuda" else None,
            is_read=True,
            evidence="wheel",
            source=f"{source}, as read into wheels/",
        )
        same = (index, torch, build.platform)
        documented = [row for row in self.rows.values() if (row.index, row.torch, row.platform) == same]
        self.rows[read.id] = read
        for row in documented:
            if row.backend != flavour.family or self.lack_of(read):
                self.rows[row.id] = replace(
                    row, pythons=read.pythons, pins=read.pins, is_read=True, source=f"{source}; {row.source}"
                )

    def _recorded_pins(self, index: str, torch: Version, platform: str) -> tuple[Requirement, ...]:
        records = [r for r in self.matrix.records(index, TORCH, platform) if public(r.version) == torch]
        needs = [requirement(line) for record in records for line in record.requires]
        return tuple(
            need
            for need in needs
            if (need.name.startswith("nvidia-") or "triton" in need.name) and "extra" not in str(need.marker)
        )

    def _triton(self, torch: Version, flavour: Flavour, platform: str) -> Requirement | None:
        """The triton for a build that pins none: the Windows port's, or that of PyPI's build."""
        if platform.startswith("windows"):
            return self._plan.triton_windows(torch) if flavour.family == "cuda" else None
        like = self.matrix.builds(TORCH).get(torch, {}).get(platform)
        return next((pin for pin in like.requirements if pin.name == "triton"), None) if like else None

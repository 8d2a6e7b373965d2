"""This module derives the rows of the matrix from the wheels that were read and from the plan."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lora_env import finding_ids
from lora_env.curate.derive.cells import CellMaker
from lora_env.curate.derive.draft import RowDraft
from lora_env.curate.derive.plan import DEFAULT_INDEX, Plan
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

REFERENCE_PLATFORM = "linux-x86_64"
"""PyPI has every release of torch for this platform, so its builds stand in for those that were not read."""


class StackMaker:
    """A stack maker drafts a row for every known build of torch, and completes a draft on request."""

    def __init__(self, matrix: Matrix, plan: Plan) -> None:
        self.matrix = matrix.without_stacks()
        self._plan = plan
        self.drafts = {draft.id: draft for entry in plan.flavours for draft in self._draft_documented(entry)}
        """The drafts by stack id. PyPI's builds override recorded wheels, and those override the plan."""
        for index in matrix.recorded_indexes:
            for record in matrix.records_of(index):
                if record.name == TORCH and record.build:
                    self._add_recorded(index, record.build)
        self.drafts.update((draft.id, draft) for draft in self._draft_from_pypi())

    def make_stack(self, draft: RowDraft) -> Stack:
        """Derive the cells of a draft, and return the whole row, marked as generated."""
        os = draft.platform.partition("-")[0]
        values: dict[str, Any] = {
            "torch": str(draft.torch),
            "flavour": draft.flavour.name,
            "backends": list(draft.backends),
            "platform": draft.platform,
            "index": draft.index,
            "runtime": draft.flavour.runtime,
            "driver": self.matrix.catalog.min_driver(draft.flavour, os) if draft.backend == "cuda" else "",
            "pythons": list(draft.pythons),
            "architectures": list(draft.architectures),
            "gpu-extra": draft.gpu_extra,
            **CellMaker(self.matrix, draft).make_cells(self._plan.zluda),
            "evidence": draft.evidence,
            "source": draft.source,
        }
        values = {key: value for key, value in values.items() if value}
        return read_stack(Table({**values, "generated": digest_of(values)}, draft.id))

    def _draft_from_pypi(self) -> Iterator[RowDraft]:
        for torch, builds in self.matrix.builds(TORCH).items():
            for platform, build in builds.items():
                if build.flavour and torch >= self._plan.oldest_stack:
                    yield RowDraft(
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

    def _draft_documented(self, entry: Table) -> Iterator[RowDraft]:
        """Yield a draft for each known torch release and each platform that a `[[flavour]]` entry names."""
        flavour = entry.parsed("flavour", parse_flavour)
        index = f"{entry.text('index', DEFAULT_INDEX)}/{flavour}"
        architectures, xformers = entry.table("architectures").only(*PLATFORMS), entry.table("xformers")
        for torch in entry.parsed("torch", SpecifierSet).filter(self.matrix.builds(TORCH)):
            builds = self.matrix.builds(TORCH)[torch]
            for platform in architectures.data:
                pypi_build = builds.get(platform) or builds.get(REFERENCE_PLATFORM)
                if pythons := entry.texts("pythons") or (pypi_build.pythons if pypi_build else ()):
                    yield RowDraft(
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
                        else self._default_triton(torch, flavour, platform),
                        xformers=xformers.parsed(platform, SpecifierSet) if platform in xformers else None,
                        zluda=entry.text("zluda", ""),
                        evidence="documented",
                        source=entry.text("source"),
                    )

    def _add_recorded(self, index: str, build: Build) -> None:
        """Draft a row from a recorded wheel of torch, in place of the plan's draft for that build.

        The plan's draft stays, with the wheel's Pythons and pins, where the wheel cannot tell which GPUs are
        served: if the wheel names none, or if the draft is for another backend, such as ZLUDA.
        """
        if build.flavour is None:
            return
        torch, flavour, platform = public(build.version), build.flavour, build.platform
        source = f"the wheels on {index}"
        recorded = RowDraft(
            torch=torch,
            flavour=flavour,
            backend=flavour.family,
            platform=platform,
            index=index,
            pythons=build.pythons,
            architectures=build.architectures,
            pins=(*build.requirements, *self._recorded_pins(index, torch, platform)),
            triton=self._default_triton(torch, flavour, platform) if flavour.family == "cuda" else None,
            is_recorded=True,
            evidence="wheel",
            source=f"{source}, as read into wheels/",
        )
        documented = [
            draft
            for draft in self.drafts.values()
            if (draft.index, draft.torch, draft.platform) == (index, torch, platform)
        ]
        self.drafts[recorded.id] = recorded
        for draft in documented:
            if draft.backend != flavour.family or check_architectures(recorded):
                self.drafts[draft.id] = replace(
                    draft,
                    pythons=recorded.pythons,
                    pins=recorded.pins,
                    is_recorded=True,
                    source=f"{source}; {draft.source}",
                )

    def _recorded_pins(self, index: str, torch: Version, platform: str) -> tuple[Requirement, ...]:
        """Return what `wheels/` says that this torch requires of triton and NVIDIA's libraries."""
        records = self.matrix.records(index, TORCH, platform)
        lines = [line for record in records if public(record.version) == torch for line in record.requires]
        return tuple(
            pin
            for pin in map(requirement, lines)
            if (pin.name.startswith("nvidia-") or "triton" in pin.name) and "extra" not in str(pin.marker)
        )

    def _default_triton(self, torch: Version, flavour: Flavour, platform: str) -> Requirement | None:
        """Return the triton for a build that pins none: the Windows port, or the pin of PyPI's build."""
        if platform.startswith("windows"):
            return self._plan.triton_windows(torch) if flavour.family == "cuda" else None
        pypi_build = self.matrix.builds(TORCH).get(torch, {}).get(platform)
        pins = pypi_build.requirements if pypi_build else ()
        return next((pin for pin in pins if pin.name == "triton"), None)


def check_architectures(draft: RowDraft) -> Finding | None:
    """Return a warning if a GPU build names no architectures. It gets no row, which would admit any GPU."""
    if draft.architectures or draft.backend in ("cpu", "mps"):
        return None
    message = f"{draft.id} has no row, since its wheel does not say which GPUs it is for"
    fix = f"Add a [[flavour]] entry for {draft.flavour}, with its source, to sources/plan.toml."
    return Finding(finding_ids.NO_ARCHITECTURES, "warning", (TORCH,), message, fix)


def differing_keys(old: Stack, new: Stack) -> tuple[str, ...]:
    """Return the keys whose values differ between two rows, apart from the `generated` digest."""
    keys = dict.fromkeys((*new.data, *old.data))
    return tuple(key for key in keys if key != "generated" and old.data.get(key) != new.data.get(key))

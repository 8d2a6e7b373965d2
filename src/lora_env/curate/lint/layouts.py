"""Checks of `layouts.toml`, which says where each trainer keeps its lists of requirements."""

from __future__ import annotations

from collections.abc import Iterator

from lora_env.curate.lint.faults import Fault
from lora_env.curate.lint.reading import ReviewedMatrix
from lora_env.finding_ids import MATRIX_MALFORMED, MATRIX_OVERLAP
from lora_env.project.layouts import Layout
from lora_env.project.settings import Lists
from lora_env.target import OSES, PLATFORMS, normalise_arch


def check_layouts(matrix: ReviewedMatrix) -> Iterator[Fault]:
    """Yield a fault for each layout or entry that could never be chosen, or that names nothing to lock."""
    yield from matrix.duplicates("layouts", "name", lambda layout: layout.name)
    rows = matrix.rows["layouts"]
    for position, row in enumerate(rows):
        layout: Layout = row.value
        if not layout.files:
            problem = "is empty, so every folder would have this layout"
            yield row.place.fault(
                MATRIX_MALFORMED, "files", problem, "Name the files that tell the trainer apart."
            )
        for other in rows[:position]:
            if other.folder == row.folder and set() < set(other.value.files) <= set(layout.files):
                problem = f"includes all the files of {other.place}, so that layout is always chosen first"
                yield row.place.fault(MATRIX_OVERLAP, "files", problem, "Put this layout first.")
        if not (layout.lists or layout.start):
            yield row.place.fault(MATRIX_MALFORMED, "lists", "is empty", "Say which lists to lock.")
        for number, (spec, lists) in enumerate(layout.lists, 1):
            place = row.place.inside("lists", str(number))
            if lists == Lists():
                yield place.fault(MATRIX_MALFORMED, "requirements", "is missing", "Say which lists to lock.")
            platforms = (f"{os}-{normalise_arch(os, spec.arch)}" for os in OSES if spec.os in ("", os))
            if spec.arch and set(platforms).isdisjoint(PLATFORMS):
                fix = f"The platforms are {', '.join(PLATFORMS)}."
                yield place.fault(MATRIX_MALFORMED, "arch", f"is {spec.arch}, which no target has", fix)

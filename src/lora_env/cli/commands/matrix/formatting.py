"""`matrix list` and `matrix show` share these ways to present a stack."""

from __future__ import annotations

from collections.abc import Sequence

from lora_env.curate.query.listing import Listed
from lora_env.curate.query.wording import stack_as_json
from lora_env.matrix.stacks import COLUMNS


def row_as_json(row: Listed) -> dict[str, object]:
    """Return a stack as JSON, with the part of it that fits the filters under `fits`."""
    versions = {column: row.cell(column) for column in COLUMNS}
    fits = {
        "backend": row.system.backend,
        "pythons": row.pythons,
        "versions": versions,
        "extensions": row.extensions,
    }
    needs = row.prerequisites
    return {
        **stack_as_json(row.stack),
        "driver": needs.nvidia_driver,
        "prerequisites": needs.driver,
        "fits": fits,
        "first_choice": row.first_choice,
    }


def align_columns(rows: Sequence[Sequence[str]], indent: str = "") -> list[str]:
    """Return the lines of a table, with each column padded to its widest text."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        (indent + "  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True))).rstrip()
        for row in rows
    ]

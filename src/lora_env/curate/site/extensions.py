"""The page's tables of compiled extensions. They are plain HTML, since no choice on the page changes them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from html import escape

from lora_env.matrix.extensions import Binding, Extension, RecordedWheel
from lora_env.matrix.flavours import public
from lora_env.matrix.load import Matrix

_HEADINGS = ("Version", "System", "torch", "Built for", "From")


def extension_tables(matrix: Matrix) -> str:
    """Return a folded table for each extension whose file has builds, wheels or runs."""
    extensions = filter(None, map(matrix.extension, sorted(matrix.extension_names)))
    return "\n".join(filter(None, map(_details, extensions)))


def _details(extension: Extension) -> str:
    rows = list(dict.fromkeys([*_release_rows(extension), *_wheel_rows(extension)]))
    runs = ", ".join(f"{run.version} on {run.stack}" for run in extension.runs)
    if not (rows or runs):
        return ""
    evidence = f"Installed and imported, with no kernel run: {runs}." if runs else "None has been installed."
    table = _row(_HEADINGS, "th") + "".join(_row(row, "td") for row in rows)
    return (
        f'<details class="panel"><summary>{escape(extension.name)}</summary>'
        f'<p class="quiet">{escape(evidence)}</p>'
        + (f'<div class="scroller"><table>{table}</table></div>' if rows else "")
        + "</details>"
    )


def _row(cells: Iterable[str], tag: str) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"


def _binding_cells(binding: Binding) -> tuple[str, str]:
    torch = str(binding.torches[0]).removeprefix("==") if binding.torches else ""
    return torch, binding.flavour.in_words if binding.flavour else ""


def _release_rows(extension: Extension) -> Iterator[Sequence[str]]:
    """Yield the rows that bind PyPI's releases, with neighbours that say the same merged into a range."""
    rows = [row for row in extension.releases if not row.labels and (row.facts.torches or row.facts.flavour)]
    rows.sort(key=lambda row: (bool(row.wheel), row.platforms))
    for (platforms, cells), group in itertools.groupby(
        rows, lambda row: (row.platforms, _binding_cells(row.facts))
    ):
        versions = [str(row.versions).removeprefix("==") or "any" for row in group]
        span = " to ".join(dict.fromkeys((versions[0], versions[-1])))
        yield span, ", ".join(platforms) or "any", *cells, "its makers' indexes"


def _wheel_rows(extension: Extension) -> Iterator[Sequence[str]]:
    def order(wheel: RecordedWheel) -> tuple[object, ...]:
        return extension.is_trusted(wheel.builder, ()), public(wheel.build), wheel.builder, wheel.build

    for wheel in sorted(extension.wheels, key=order, reverse=True):
        whose = "the makers' page" if extension.is_trusted(wheel.builder, ()) else f"--trust {wheel.builder}"
        system = wheel.name.removesuffix(".whl").rpartition("-")[2]
        yield str(public(wheel.build)), system, *_binding_cells(extension.binding(wheel.build, "")), whose

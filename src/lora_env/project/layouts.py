"""This module picks a project's lists for a target, by its settings or by a layout that the matrix knows."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from pathlib import Path

from lora_env.files import shipped
from lora_env.matrix.gpus import GpuTable
from lora_env.project.settings import (
    LIST_KEYS,
    Commands,
    Lists,
    Settings,
    read_lists,
    read_target_spec,
    start_commands,
)
from lora_env.tables import Table
from lora_env.target import Target, TargetSpec, normalise_arch
from lora_env.values import Struct


class Layout(Struct, frozen=True):
    """How a well-known trainer divides its requirements among lists, and how it is started."""

    name: str
    files: tuple[str, ...]
    """A folder that has all of these files has this layout."""
    lists: tuple[tuple[TargetSpec, Lists], ...]
    """The lists for each kind of target, in order of preference."""
    start: Commands = ()
    """Commands that take the trainer through its imports, end by themselves and write at most a log."""


def read_layouts(file: Table) -> Iterator[Layout]:
    """Yield the layouts in `layouts.toml`."""
    for row in file.format(1).only("format", "extras", "layout").tables("layout"):
        row.only("name", "files", "source", "lists", "start").text("source")
        entries = [entry.only("os", "arch", "backend", *LIST_KEYS) for entry in row.tables("lists")]
        lists = tuple((read_target_spec(entry), read_lists(entry)) for entry in entries)
        yield Layout(row.text("name"), row.texts("files", required=True), lists, start_commands(row))


@cache
def known_layouts() -> tuple[Layout, ...]:
    return tuple(read_layouts(Table.read(shipped("matrices") / "layouts.toml")))


def layout_of(root: Path) -> Layout | None:
    """Return the known layout that the folder has, or None."""
    return find_layout(root)[0]


def find_layout(root: Path) -> tuple[Layout | None, list[Path]]:
    """Return the folder's layout or None, and the paths that decide the layout and which lists it offers."""
    paths = [root]
    if not any(root.glob("requirements*.txt")):
        return None, paths
    paths.append(shipped("matrices") / "layouts.toml")
    for layout in (layout for layout in known_layouts() if layout.lists):
        paths += [root / file for file in layout.files]
        if all((root / file).is_file() for file in layout.files):
            return layout, paths + [root / file for _, lists in layout.lists for file in lists.files]
    return None, paths


def _is_for(spec: TargetSpec, target: Target) -> bool:
    """Return whether the OS, CPU and backend of `spec` are the target's or left open."""
    arch = spec.arch and normalise_arch(target.os, spec.arch)
    return spec.os in ("", target.os) and arch in ("", target.arch) and spec.backend in ("", target.backend)


def in_layout(layout: Layout, root: Path, target: Target) -> list[Lists]:
    """Return the layout's lists for a target.

    Of the entries whose files exist, the first that fits is taken, with any other for the same kind of
    target.
    """
    fitting = [
        (spec, lists)
        for spec, lists in layout.lists
        if _is_for(spec, target) and all((root / file).is_file() for file in lists.files)
    ]
    return [lists for spec, lists in fitting if spec == fitting[0][0]]


def in_settings(settings: Settings, target: Target, gpus: GpuTable) -> list[Lists]:
    """Return the lists of those entries in the settings' `targets` that fit a target best.

    An entry that names the target's GPUs beats one that names only a GPU of the same vendor or the backend,
    which beats one that names only the OS.
    """
    ranked = []
    for spec, lists in zip(settings.targets, settings.target_lists, strict=True):
        cards = {gpus.find(name) for name in spec.gpus if name.strip().lower() != "cpu"}
        same_kind = not spec.gpus or {gpu.vendor for gpu in cards} == {gpu.vendor for gpu in target.gpus}
        if _is_for(spec, target) and (same_kind or (spec.backend and not target.gpus)):
            is_exact = bool(cards) and cards >= set(target.gpus)
            ranked.append(((is_exact, bool(spec.gpus or spec.backend), bool(spec.os)), lists))
    best = max((rank for rank, _ in ranked), default=None)
    return [lists for rank, lists in ranked if rank == best]

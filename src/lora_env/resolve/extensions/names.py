"""Give a package the name under which a target gets it, as `triton` is triton-windows on Windows."""

from __future__ import annotations

from collections.abc import Iterable

from packaging.specifiers import SpecifierSet

from lora_env import finding_ids
from lora_env.findings import Finding
from lora_env.matrix.judge import Judge
from lora_env.matrix.stacks import COLUMNS, Stack
from lora_env.project.lines import Line
from lora_env.values import replace


def published_name(judge: Judge, name: str, stack: Stack | None = None) -> str:
    """Return the port that stands for a package in this stack, or in all stacks, and else `name` itself."""
    if name not in COLUMNS or judge.matrix.catalog.package(name).column != name:
        return name
    cells = (one.cells[name] for one in ([stack] if stack else judge.stacks))
    names = {cell.package for cell in cells if not cell.unavailable}
    return names.pop() if len(names) == 1 else name


def for_port(specifier: SpecifierSet) -> SpecifierSet:
    """Return bounds that also admit a port's own revisions: `==3.3.1` is met by 3.3.1.post19."""

    def widened(operator: str, version: str) -> str:
        if not version.replace(".", "").isdecimal():
            return operator + version
        return {"==": f"=={version}.*", "<=": f"<{version}.0.0.1"}.get(operator, operator + version)

    return SpecifierSet(",".join(widened(clause.operator, clause.version) for clause in specifier))


def with_published_names(judge: Judge, lines: Iterable[Line]) -> tuple[list[Line], list[Finding]]:
    """Return the lines with each package under its port's name, and a note on each that the user asked for.

    A package is left alone if some line says where to get it, or which hash it has.
    """
    lines = list(lines)
    own = {line.name for line in lines if line.is_direct or line.source or line.hashes}
    renamed, notes = [], []
    for line in lines:
        port = line.name if line.name in own else published_name(judge, line.name)
        if port != line.name and not line.constraint:
            message = f"{line.name} ({line.origin}) is locked as {port}, its port for this target"
            notes.append(Finding(finding_ids.SUBSTITUTED, "note", (), message))
        is_same = port == line.name
        renamed.append(line if is_same else replace(line, name=port, specifier=for_port(line.specifier)))
    return renamed, notes

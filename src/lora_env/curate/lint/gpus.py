"""Checks of the GPU table. No name or device id may lead to two architectures, or to the wrong one."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from lora_env.curate.lint.backtracking import SLOW_PATTERN_FIX, why_slow
from lora_env.curate.lint.faults import Fault
from lora_env.curate.lint.reading import Entry, ReviewedMatrix
from lora_env.finding_ids import MATRIX_CONTRADICTION, MATRIX_DUPLICATE, MATRIX_SLOW_PATTERN
from lora_env.matrix.gpu_names import name_key


def check_gpus(matrix: ReviewedMatrix) -> Iterator[Fault]:
    """Yield the faults of the files in `gpus/`: slow patterns, duplicates and misleading aliases."""
    slow = [
        file.place.fault(MATRIX_SLOW_PATTERN, key, f"holds {pattern!r}, which {reason}", SLOW_PATTERN_FIX)
        for file in matrix.files["gpus"]
        for key, patterns in (
            ("noise", file.table.texts("noise")),
            ("shorthand", tuple(file.table.table("shorthand").data)),
        )
        for pattern in patterns
        if (reason := why_slow(pattern))
    ]
    yield from slow
    yield from _check_duplicates(matrix)
    if not slow:  # Looking an alias up runs the noise patterns.
        for row in matrix.rows["gpus"]:
            yield from _check_aliases(matrix, row)


def _check_duplicates(matrix: ReviewedMatrix) -> Iterator[Fault]:
    """Yield a fault for each card or device id that its folder has listed before."""
    vendors = {file.place.path: file.table.text("vendor") for file in matrix.files["gpus"]}
    first: dict[Hashable, tuple[Entry, str]] = {}
    for row in matrix.rows["gpus"]:
        pci, arch = row.table.table("pci"), row.table.text("arch")
        cards = [("cards", name) for name in row.table.texts("cards")]
        cards += [("pci", name) for name in pci.data if name != arch and ("cards", name) not in cards]
        claims = [(key, name, name_key(name)) for key, name in cards]
        claims += [
            ("pci", f"the id {device}", f"{vendors[row.place.path]}:{device.lower()}")
            for name in pci.data
            for device in pci.texts(name)
        ]
        for key, name, claim in claims:
            if earlier := first.get((row.folder, claim)):
                problem = f"holds {name}, which {earlier[0].place} has under {earlier[1]}"
                yield row.place.fault(
                    MATRIX_DUPLICATE, key, problem, "Keep it only under its true architecture."
                )
            first[row.folder, claim] = (row, arch)


def _check_aliases(matrix: ReviewedMatrix, row: Entry) -> Iterator[Fault]:
    """Yield a fault for each alias that does not lead to its card's architecture."""
    aliases = row.table.table("aliases")
    for card in aliases.data:
        for alias in aliases.texts(card):
            matched, meant = matrix.gpus.match(alias), matrix.gpus.match(card)
            if meant and not (matched and matched.arch == meant.arch):
                problem = (
                    f"holds {alias}, which {f'is the {matched.name}' if matched else 'fits other cards too'}"
                )
                yield row.place.inside("aliases").fault(
                    MATRIX_CONTRADICTION, card, problem, "Remove the alias."
                )

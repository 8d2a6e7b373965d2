"""Faults in the GPU table: a name or a device id that leads to two architectures, or to the wrong one."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from lora_env.curate.lint.backtracking import why_slow
from lora_env.curate.lint.faults import CONTRADICTION, DUPLICATE, SLOW_PATTERN, Fault
from lora_env.curate.lint.reading import Entry, Reading
from lora_env.curate.lint.signatures import FASTER
from lora_env.matrix.gpus import name_key


def check_gpus(reading: Reading) -> Iterator[Fault]:
    slow = [
        file.place.fault(SLOW_PATTERN, "noise", f"holds {pattern!r}, which {reason}", FASTER)
        for file in reading.files["gpus"]
        for pattern in file.table.texts("noise")
        if (reason := why_slow(pattern))
    ]
    yield from slow
    vendors = {file.place.path: file.table.text("vendor") for file in reading.files["gpus"]}
    first: dict[Hashable, tuple[Entry, str]] = {}
    for row in reading.rows["gpus"]:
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
            if other := first.get((row.folder, claim)):
                problem = f"holds {name}, which {other[0].place} has under {other[1]}"
                yield row.place.fault(DUPLICATE, key, problem, "Keep it under the architecture that it has.")
            first[row.folder, claim] = (row, arch)
        aliases = row.table.table("aliases")
        for card in aliases.data if not slow else ():
            for alias in aliases.texts(card):
                found, meant = reading.gpus.match(alias), reading.gpus.match(card)
                if meant and not (found and found.arch == meant.arch):
                    problem = (
                        f"holds {alias}, which {f'is the {found.name}' if found else 'fits other cards too'}"
                    )
                    yield row.place.inside("aliases").fault(CONTRADICTION, card, problem, "Remove the alias.")

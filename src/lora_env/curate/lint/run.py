"""All the checks, in one call."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from lora_env.curate.lint.evidence import check_evidence
from lora_env.curate.lint.faults import Fault
from lora_env.curate.lint.gpus import check_gpus
from lora_env.curate.lint.layouts import check_layouts
from lora_env.curate.lint.reading import Reading
from lora_env.curate.lint.rules import check_rules
from lora_env.curate.lint.settings import check_catalog, check_presets, check_zluda
from lora_env.curate.lint.signatures import check_signatures
from lora_env.curate.lint.stacks import check_stacks
from lora_env.curate.lint.wheels import check_builds, check_records
from lora_env.values import Struct

_CHECKS = (
    *(check_catalog, check_gpus, check_builds, check_records, check_rules),
    *(check_stacks, check_evidence, check_signatures, check_zluda, check_presets, check_layouts),
)


class Linted(Struct, frozen=True):
    files: int
    faults: list[Fault]
    damaged: list[str]
    """The kinds of file that could not be wholly read, and that nothing was therefore compared with."""


def lint(folders: Sequence[Path]) -> Linted:
    """The faults of a whole matrix, or only of the folders that are laid over it, if there are any."""
    reading = Reading(folders)
    faults = [*reading.faults, *(fault for check in _CHECKS for fault in check(reading))]
    own = [path for path, folder in reading.folder_of.items() if folder in reading.reviewed]
    beneath = set(reading.folder_of) - set(own)
    faults = [fault for fault in dict.fromkeys(faults) if fault.place.path not in beneath]
    faults.sort(key=lambda fault: (fault.place.path, fault.place.number))
    return Linted(len(own), faults, sorted(reading.damaged))

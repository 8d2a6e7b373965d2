"""Running every check of the linter over a matrix."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from lora_env.curate.lint.evidence import check_evidence
from lora_env.curate.lint.extensions import check_extensions
from lora_env.curate.lint.faults import Fault
from lora_env.curate.lint.gpus import check_gpus
from lora_env.curate.lint.layouts import check_layouts
from lora_env.curate.lint.reading import ReviewedMatrix
from lora_env.curate.lint.rules import check_rules
from lora_env.curate.lint.signatures import check_signatures
from lora_env.curate.lint.small_files import check_catalog, check_presets, check_zluda
from lora_env.curate.lint.stacks import check_stacks
from lora_env.curate.lint.wheels import check_builds, check_records
from lora_env.values import Struct

_CHECKS = (
    *(check_catalog, check_gpus, check_builds, check_records, check_rules, check_extensions),
    *(check_stacks, check_evidence, check_signatures, check_zluda, check_presets, check_layouts),
)


class LintResult(Struct, frozen=True):
    """The faults that one run of the linter found, in the order of their files and rows."""

    files: int
    """The number of files that were reviewed."""
    faults: list[Fault]
    damaged: list[str]
    """The kinds of file with malformed rows. The checks that compare other rows with them were skipped."""


def lint(folders: Sequence[Path]) -> LintResult:
    """Return the faults of a whole matrix, or only those of the overlays if more than one folder is given."""
    matrix = ReviewedMatrix(folders)
    faults = [*matrix.faults, *(fault for check in _CHECKS for fault in check(matrix))]
    reviewed_files = [path for path, folder in matrix.folder_of.items() if folder in matrix.reviewed]
    other_files = set(matrix.folder_of) - set(reviewed_files)
    faults = [fault for fault in dict.fromkeys(faults) if fault.place.path not in other_files]
    faults.sort(key=lambda fault: (fault.place.path, fault.place.number))
    return LintResult(len(reviewed_files), faults, sorted(matrix.damaged))

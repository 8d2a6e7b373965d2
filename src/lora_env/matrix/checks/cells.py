"""Checks of a package's version against its cell in torch's stack.

A cell lists what is known to work, and a version outside it may work too. So where the matrix has read a
package's wheels, the checks of those wheels decide, and the cell adds at most a warning. The cell alone
decides for other packages, such as triton.
"""

from __future__ import annotations

from collections.abc import Iterator

from packaging.requirements import Requirement
from packaging.version import Version

from lora_env import finding_ids
from lora_env.findings import Finding
from lora_env.matrix.constraints import MatrixConstraint
from lora_env.matrix.flavours import is_foreign, public
from lora_env.matrix.load import Matrix
from lora_env.matrix.lookup import TORCH
from lora_env.matrix.stacks import Stack
from lora_env.values import replace


def check_against_cell(
    matrix: Matrix, backend: str, stack: Stack | None, name: str, version: Version
) -> Iterator[Finding]:
    """Yield at most one finding, if neither the stack nor the matrix's builds vouch for this version."""
    package = matrix.catalog.package(name)
    cell = stack.cells[package.column] if stack and package.column else None
    has_builds = name in matrix.built_packages
    is_in_cell = cell and not cell.unavailable and cell.versions.contains(version, prereleases=True)

    if stack and cell and cell.leave_out and not is_foreign(version) and name == package.column:
        yield unavailable_error(matrix, backend, stack, name)
    elif has_builds and (is_foreign(version) or not (is_in_cell or public(version) in matrix.builds(name))):
        message = f"the matrix does not know {name} {version}, so it cannot vouch for it"
        fix = f"Use a published release of {name}."
        yield Finding(finding_ids.UNVERIFIED, "warning", (name,), message, fix)
    elif stack and cell and (cell.unavailable or (has_builds and not cell.offers(name))):
        yield _as_unverified(unavailable_error(matrix, backend, stack, name))
    elif stack and cell and not is_in_cell:
        message = f"torch {stack.build} goes with {cell.package}{cell.versions}"
        wanted = Requirement(f"{name}{cell.versions}")
        pin = MatrixConstraint(TORCH, wanted, added=False, fault=package.fault, message=message, is_pin=True)
        if finding := pin.judge(version):
            finding = replace(finding, packages=(name, TORCH), fix=f"Use {cell.package}{cell.versions}.")
            yield _as_unverified(finding) if has_builds else finding


def unavailable_error(matrix: Matrix, backend: str, stack: Stack, name: str) -> Finding:
    """Return the error for a package whose cell in this stack is unavailable, or holds another package."""
    package = matrix.catalog.package(name)
    cell = stack.cells[package.column]
    finding_id = finding_ids.ZLUDA_UNSUPPORTED if backend == "zluda" else package.fault
    if cell.unavailable:
        reason, fix = cell.unavailable, f"Remove {name}, or use a stack that has it."
    else:
        reason, fix = f"it takes {cell.package} instead", f"Ask for {cell.via or cell.package}."
    message = f"{name} is unavailable for torch {stack.build}: {reason}"
    return Finding(finding_id, "error", (name, TORCH), message, fix)


def _as_unverified(finding: Finding) -> Finding:
    return replace(finding, id=finding_ids.UNVERIFIED, severity="warning")

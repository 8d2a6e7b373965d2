"""`lora-env matrix lint` finds every fault that the files of a matrix show, with no network."""

from __future__ import annotations

from pathlib import Path

from lora_env import finding_ids
from lora_env.curate.lint.faults import Fault
from lora_env.curate.lint.run import lint
from lora_env.curate.query.folders import layers_of
from lora_env.files import display_path, read_text
from lora_env.findings import Finding
from lora_env.operations.workspace import Workspace, WorkspaceOptions
from lora_env.values import Struct


class LintRequest(Struct, frozen=True, kw_only=True):
    """Which matrix to lint."""

    workspace: WorkspaceOptions
    folder: Path | None = None
    """A whole matrix, or files to lay over the shipped matrix. The default is the workspace's matrix."""


class LocatedFault(Struct, frozen=True, kw_only=True):
    """A fault as a finding, with the place in the matrix's files that it points to."""

    finding: Finding
    path: Path
    line: int
    entry: str
    """The row, such as `stack 3`. It is empty for a fault outside any row."""
    key: str


class LintOutcome(Struct, frozen=True, kw_only=True):
    """The faults of a matrix."""

    file_count: int
    faults: tuple[LocatedFault, ...]
    findings: tuple[Finding, ...]
    """Notes on the lint itself, such as that malformed rows kept some checks from running."""


def lint_matrix(request: LintRequest) -> LintOutcome:
    """Check the files of a matrix, and return each fault with its file and line."""
    folders = Workspace(request.workspace).matrix.folders
    if request.folder:
        folders = (*layers_of(request.folder), *folders[1:])  # The first folder is the shipped matrix.
    result = lint(list(dict.fromkeys(folder.resolve() for folder in folders)))
    findings = []
    if result.damaged:
        message = f"nothing was compared with the malformed rows of: {', '.join(result.damaged)}"
        fix = "Correct them, then lint again."
        findings.append(Finding(finding_ids.MATRIX_PARTLY_READ, "note", (), message, fix))
    return LintOutcome(
        file_count=result.files, faults=tuple(map(_locate, result.faults)), findings=tuple(findings)
    )


def _locate(fault: Fault) -> LocatedFault:
    path, entry, key = fault.place.path, fault.place.entry, fault.full_key
    line = fault.line_in(read_text(path)) if path.is_file() else 1
    subject = (f"`{key}`" if key else "the file") + (f" of {entry}" if entry else "")
    message = f"{display_path(path)}:{line}: {subject} {fault.problem}"
    finding = Finding(fault.id, fault.severity, (), message, fault.fix)
    return LocatedFault(finding=finding, path=path, line=line, entry=entry, key=key)

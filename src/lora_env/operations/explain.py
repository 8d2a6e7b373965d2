"""The operation behind `lora-env explain`."""

from __future__ import annotations

from contextlib import nullcontext
from pathlib import Path
from typing import BinaryIO

from lora_env.errors import UsageError
from lora_env.logs.explain import Explanation, explain
from lora_env.matrix.signatures import load_signatures
from lora_env.operations.workspace import Workspace, WorkspaceOptions
from lora_env.values import Struct


class ExplainRequest(Struct, frozen=True, kw_only=True):
    """The log to explain, as a file or as an open stream."""

    workspace: WorkspaceOptions
    log: Path | BinaryIO


def explain_log(request: ExplainRequest) -> Explanation:
    """Name the cause of a failed run from its log."""
    matrix, log = Workspace(request.workspace).matrix, request.log
    signatures = load_signatures(matrix.folders)
    try:
        with log.open("rb") if isinstance(log, Path) else nullcontext(log) as stream:
            return explain(stream, signatures, matrix)
    except OSError as error:
        name = log if isinstance(log, Path) else "standard input"
        reason = "it is a folder" if isinstance(log, Path) and log.is_dir() else error.strerror
        fix = "Give the path of a log, or - to read standard input."
        raise UsageError(f"cannot read {name}: {reason}", fix) from None

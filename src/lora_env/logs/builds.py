"""This module explains a build that lora-env itself started, as `explain` would explain its output."""

from __future__ import annotations

import io
from functools import cache

from lora_env.findings import Finding, errors_in
from lora_env.logs.explain import explain
from lora_env.logs.places import place_of_a_sync
from lora_env.matrix.load import Matrix, load_matrix
from lora_env.matrix.signatures import UNKNOWN, Signature, load_signatures


@cache
def _shipped() -> tuple[list[Signature], Matrix]:
    matrix = load_matrix()
    return load_signatures(matrix.folders), matrix


def why_build_failed(package: str, output: str) -> Finding | None:
    """Return the cause of a failed build, or None if its output shows no more than that it failed."""
    signatures, matrix = _shipped()
    # A build backend's own output does not say that it is a build, nor of what.
    log = f"Failed to build {package}:\n{output}".encode(errors="replace")
    explanation = explain(io.BytesIO(log), signatures, matrix, place_of_a_sync)
    if explanation.cause == UNKNOWN or explanation.signature == "build-failed":
        return None
    return next(iter(errors_in(explanation.findings)), None)

"""Checks of the signatures that `explain` looks for in logs."""

from __future__ import annotations

from collections.abc import Iterator

from lora_env.curate.lint import single_values
from lora_env.curate.lint.backtracking import SLOW_PATTERN_FIX, why_slow
from lora_env.curate.lint.faults import Fault, Place
from lora_env.curate.lint.reading import ReviewedMatrix
from lora_env.finding_ids import MATRIX_CONTRADICTION, MATRIX_EXAMPLE, MATRIX_SLOW_PATTERN
from lora_env.logs.cleanup import tidy
from lora_env.matrix.signatures import Signature


def check_signatures(matrix: ReviewedMatrix) -> Iterator[Fault]:
    """Yield a fault for each signature that is slow, misses its examples or refers to an unknown one."""
    yield from matrix.duplicates("signatures", "id", lambda signature: signature.id)
    rows = matrix.in_force("signatures", lambda signature: signature.id)
    ids = {row.value.id for row in rows}
    findings = {row.value.finding for row in (*rows, *matrix.rows["rules"])}
    for row in matrix.to_review(rows):
        signature: Signature = row.value
        yield from single_values.check_finding_id(row.place, "finding", signature.finding)
        # A slow pattern is not run, not even on its own examples.
        yield from list(_check_speed(row.place, signature)) or _check_examples(row.place, signature)
        for key, names, known in (
            ("needs", signature.needs, ids),
            ("unless", signature.unless, ids),
            ("explained-by", signature.explained_by, ids | findings),
        ):
            for name in names if "signatures" not in matrix.damaged else ():
                if name not in known:
                    problem = f"holds {name}, which is not the id of any signature"
                    yield row.place.fault(
                        MATRIX_CONTRADICTION, key, problem, "Correct the name, or remove it."
                    )
        if both := set(signature.unless) & {signature.id, *signature.needs}:
            problem = f"holds {min(both)}, so the signature never counts"
            yield row.place.fault(MATRIX_CONTRADICTION, "unless", problem, "Remove it.")


def _check_speed(place: Place, signature: Signature) -> Iterator[Fault]:
    for key, pattern in (
        *(("pattern", pattern) for pattern in signature.patterns),
        ("through", signature.through),
        ("raised-in", signature.raised_in),
        ("not-raised-in", signature.not_raised_in),
    ):
        if pattern and (reason := why_slow(pattern.regex.pattern)):
            yield place.fault(MATRIX_SLOW_PATTERN, key, reason, SLOW_PATTERN_FIX)


def _check_examples(place: Place, signature: Signature) -> Iterator[Fault]:
    if not signature.examples:
        yield place.fault(MATRIX_EXAMPLE, "example", "is empty", "Quote the message from a real log.")
    for example in signature.examples:
        text = tidy(example)
        if not any(pattern.regex.search(text) for pattern in signature.patterns):
            problem = f"does not match its example, which `explain` sees as {text[:200]!r}"
            yield place.fault(MATRIX_EXAMPLE, "pattern", problem, "Correct the pattern or the example.")

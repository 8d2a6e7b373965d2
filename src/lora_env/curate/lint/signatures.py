"""Faults in log signatures."""

from __future__ import annotations

from collections.abc import Iterator

from lora_env.curate.lint import shapes
from lora_env.curate.lint.backtracking import why_slow
from lora_env.curate.lint.faults import CONTRADICTION, EXAMPLE, SLOW_PATTERN, Fault, Place
from lora_env.curate.lint.reading import Reading
from lora_env.logs.cleanup import tidy
from lora_env.matrix.signatures import Signature

FASTER = "Repeat single characters only, and end each repetition at a character that it cannot match."


def check_signatures(reading: Reading) -> Iterator[Fault]:
    yield from reading.duplicates("signatures", "id", lambda signature: signature.id)
    rows = reading.in_force("signatures", lambda signature: signature.id)
    ids = {row.value.id for row in rows}
    findings = {row.value.finding for row in (*rows, *reading.rows["rules"])}
    for row in reading.to_review(rows):
        signature: Signature = row.value
        yield from shapes.finding_id(row.place, "finding", signature.finding)
        yield from list(_speed(row.place, signature)) or _examples(row.place, signature)
        for key, names, known in (
            ("needs", signature.needs, ids),
            ("unless", signature.unless, ids),
            ("explained-by", signature.explained_by, ids | findings),
        ):
            for name in names if "signatures" not in reading.damaged else ():
                if name not in known:
                    problem = f"holds {name}, which no signature has"
                    yield row.place.fault(CONTRADICTION, key, problem, "Correct the name, or remove it.")
        if both := set(signature.unless) & {signature.id, *signature.needs}:
            problem = f"holds {min(both)}, so the signature never counts"
            yield row.place.fault(CONTRADICTION, "unless", problem, "Remove it.")


def _speed(place: Place, signature: Signature) -> Iterator[Fault]:
    for key, pattern in (
        *(("pattern", pattern) for pattern in signature.patterns),
        ("through", signature.through),
        ("raised-in", signature.raised_in),
        ("not-raised-in", signature.not_raised_in),
    ):
        if pattern and (reason := why_slow(pattern.regex.pattern)):
            yield place.fault(SLOW_PATTERN, key, reason, FASTER)


def _examples(place: Place, signature: Signature) -> Iterator[Fault]:
    if not signature.examples:
        yield place.fault(EXAMPLE, "example", "is empty", "Quote the message from a real log.")
    for example in signature.examples:
        text = tidy(example)
        if not any(pattern.regex.search(text) for pattern in signature.patterns):
            problem = f"does not match its example, which `explain` sees as {text[:200]!r}"
            yield place.fault(EXAMPLE, "pattern", problem, "Correct the pattern or the example.")

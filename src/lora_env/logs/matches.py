"""This module finds where signatures match a tidied log, except in quoted source code or known noise."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence

from lora_env.logs.tracebacks import LoggedException, exceptions_in
from lora_env.matrix.signatures import Signature
from lora_env.values import Struct

_CAUGHT_MESSAGE_LENGTH = 120


class Hit(Struct, frozen=True, kw_only=True, eq=False):
    """One match of a signature, with its position in the tidied log and its named groups."""

    signature: Signature
    start: int
    end: int
    groups: Mapping[str, str]
    raised: LoggedException | None
    """The exception in whose message the match lies, if any."""

    @property
    def strength(self) -> str:
        return self.signature.strength


def _frames_match(signature: Signature, frames: tuple[str, ...]) -> bool:
    """Return whether a traceback meets a signature's `through`, `raised-in` and `not-raised-in`."""
    innermost = frames[-1] if frames else ""
    if signature.through and not any(map(signature.through.regex.search, frames)):
        return False
    if signature.raised_in and not signature.raised_in.regex.search(innermost):
        return False
    return not (signature.not_raised_in and signature.not_raised_in.regex.search(innermost))


def _matches(text: str, signatures: Sequence[Signature], exceptions: list[LoggedException]) -> Iterator[Hit]:
    """Yield every match, except those in a traceback's source lines, where only facts count."""
    starts = [raised.start for raised in exceptions]
    for signature in signatures:
        likely = (pattern for pattern in signature.patterns if pattern.may_match(text))
        for match in (match for pattern in likely for match in pattern.regex.finditer(text)):
            number = bisect_right(starts, match.start())
            raised = exceptions[number - 1] if number and match.start() < exceptions[number - 1].end else None
            if following := exceptions[number] if number < len(exceptions) else None:
                in_source = following.opening < match.start() < following.last_frame
                if in_source and signature.strength != "fact":
                    continue
                raised = raised or (following if following.start < match.end() else None)
            if _frames_match(signature, raised.frames if raised else ()):
                yield Hit(
                    signature=signature,
                    start=match.start(),
                    end=match.end(),
                    groups=match.groupdict(""),
                    raised=raised,
                )


def scan(text: str, signatures: Sequence[Signature]) -> tuple[list[Hit], list[LoggedException]]:
    """Return the hits in the signatures' order of precedence, and the exceptions not known to be caught."""
    exceptions = exceptions_in(text)
    hits = list(_matches(text, signatures, exceptions))
    # `needs` and `unless` are applied to facts first, so that an overruled fact supports no other hit.
    for is_facts_pass in (True, False):
        present = {hit.signature.id for hit in hits}
        hits = [
            hit
            for hit in hits
            if (hit.strength == "fact") != is_facts_pass
            or (present.issuperset(hit.signature.needs) and present.isdisjoint(hit.signature.unless))
        ]
    masked = bytearray(len(text) + 1)
    for hit in hits:
        if hit.strength == "noise":
            start, end = hit.start, hit.end
            if hit.signature.through and hit.raised:
                start, end = (
                    hit.raised.opening,
                    min(hit.raised.end, hit.end + _CAUGHT_MESSAGE_LENGTH, len(text)),
                )
            masked[start:end] = b"\1" * (end - start)
    return (
        [hit for hit in hits if hit.strength in ("noise", "fact") or not masked[hit.start]],
        [raised for raised in exceptions if not masked[raised.start]],
    )

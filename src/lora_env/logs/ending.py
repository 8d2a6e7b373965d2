"""This module decides which failure in a log ended the run."""

from __future__ import annotations

from collections.abc import Sequence

from lora_env.logs.matches import Hit
from lora_env.logs.tracebacks import LoggedException
from lora_env.matrix.signatures import FAILURES, NONE, UNKNOWN
from lora_env.values import Struct

_STRONGEST_FIRST = ("error", "warning", "symptom", "wrapper", "guess")
_RELATED_DISTANCE = 600
"""Two failures that start within this many characters of each other may be one event."""


class Failure(Struct, frozen=True):
    """An exception, or an error that was printed without one, at a position in the tidied log."""

    start: int
    hit: Hit | None
    """The strongest match of a signature. It is None for an exception that no signature knows."""
    raised: LoggedException | None

    @property
    def strength(self) -> str:
        return self.hit.strength if self.hit else UNKNOWN

    @property
    def is_decisive(self) -> bool:
        """Return whether the failure names its own cause. Inside an exception, a warning's text does too."""
        return self.strength in ("error", "warning")


def failures_in(hits: Sequence[Hit], exceptions: Sequence[LoggedException]) -> list[Failure]:
    """Return the failures in the log's order: each exception, and each error printed outside one."""
    best: dict[int, Hit] = {}
    failures = []
    taken: set[int] = set()
    exception_starts = {raised.start for raised in exceptions}
    for hit in sorted(
        (hit for hit in hits if hit.strength in _STRONGEST_FIRST),
        key=lambda hit: _STRONGEST_FIRST.index(hit.strength),
    ):
        if hit.raised and hit.raised.start in exception_starts:
            best.setdefault(hit.raised.start, hit)
        elif hit.strength in FAILURES and taken.isdisjoint(range(hit.start, hit.end)):
            taken.update(range(hit.start, hit.end))
            failures.append(Failure(hit.start, hit, None))
    failures += [Failure(raised.start, best.get(raised.start), raised) for raised in exceptions]
    return sorted(failures, key=lambda failure: failure.start)


def last_progress(hits: Sequence[Hit]) -> int:
    """Return the position up to which the run is known to have gone on, or -1.

    The last training step that is shown proves nothing, because a progress bar is drawn once more after a
    traceback.
    """
    steps = sorted((hit.start, hit.groups.get("step", "")) for hit in hits if hit.strength == "running")
    passed = [start for start, step in steps if step != steps[-1][1]]
    return max([-1, *passed, *(hit.start for hit in hits if hit.strength == "finished")])


def _blames_environment(failure: Failure) -> bool:
    return failure.hit is not None and failure.hit.signature.cause not in (NONE, UNKNOWN)


def _gap(later: Failure, earlier: Failure) -> int:
    return (later.raised.opening if later.raised else later.start) - earlier.start


def _follows_from(later: Failure, earlier: Failure) -> bool:
    """Return whether the later failure looks like a consequence of the earlier one."""
    if later.raised and later.raised.chained:
        return True
    gap = _gap(later, earlier)
    if later.raised and later.raised.frames:
        # A native library prints its complaint, and Python's vaguer exception comes next.
        return earlier.raised is None and gap < _RELATED_DISTANCE
    # With no traceback of its own, a vague line only repeats or continues the one before.
    return later.strength != "guess" and gap < _RELATED_DISTANCE


def final_failure(failures: Sequence[Failure]) -> Failure | None:
    """Return the failure that ended the run, or None if there are no failures.

    That is the last one, not counting a launcher's report that its child failed. If the last one is vague,
    the failure from which it follows is taken instead. So is a fault of the environment that comes just
    before an unknown exception.
    """
    candidates = [failure for failure in failures if failure.strength != "wrapper"]
    if not candidates:
        return failures[-1] if failures else None
    chain = [candidates.pop()]
    while candidates and not chain[-1].is_decisive and _follows_from(chain[-1], candidates[-1]):
        chain.append(candidates.pop())
    if chain[-1].is_decisive:
        return chain[-1]
    # What a program makes of a broken environment, such as "cannot load the model", does not clear it.
    if fault := next(filter(_blames_environment, chain), None):
        return fault
    before = candidates[-1] if candidates else None
    is_vague = all(failure.hit is None for failure in chain)
    if before and is_vague and _blames_environment(before) and _gap(chain[-1], before) < _RELATED_DISTANCE:
        return before
    for strength in ("symptom", "guess"):
        known = [failure for failure in chain if failure.strength == strength]
        named = [failure for failure in known if failure.hit and failure.hit.signature.cause != UNKNOWN]
        if known and (strength == "symptom" or chain[0].hit):
            chosen = (named or known)[0]
            break
    else:
        return chain[0]
    if chosen.strength == "guess" and any(map(_blames_environment, candidates)):
        # This may be the trainer's own bug or a result of the earlier fault, so it counts as unknown.
        return Failure(chosen.start, None, chosen.raised)
    return chosen

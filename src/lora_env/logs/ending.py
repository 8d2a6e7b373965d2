"""Which failure ended the run, and which message in it is the root."""

from __future__ import annotations

from collections.abc import Sequence

from lora_env.logs.matches import Hit
from lora_env.logs.tracebacks import Raised
from lora_env.matrix.signatures import FAILURES, NONE, UNKNOWN
from lora_env.values import Struct

_RANKS = ("error", "warning", "symptom", "wrapper", "guess")
_NEAR = 600


class Failure(Struct, frozen=True):
    start: int
    hit: Hit | None
    """None for an exception that no signature knows."""
    raised: Raised | None

    @property
    def strength(self) -> str:
        return self.hit.strength if self.hit else UNKNOWN

    @property
    def decisive(self) -> bool:
        """What is a warning elsewhere is an error in an exception's message."""
        return self.strength in ("error", "warning")


def failures_in(hits: Sequence[Hit], exceptions: Sequence[Raised]) -> list[Failure]:
    """In the log's order: each exception with its most telling hit, and errors printed without one."""
    best: dict[int, Hit] = {}
    found = []
    taken: set[int] = set()
    live = {raised.start for raised in exceptions}
    for hit in sorted(
        (hit for hit in hits if hit.strength in _RANKS), key=lambda h: _RANKS.index(h.strength)
    ):
        if hit.raised and hit.raised.start in live:
            best.setdefault(hit.raised.start, hit)
        elif hit.strength in FAILURES and taken.isdisjoint(range(hit.start, hit.end)):
            taken.update(range(hit.start, hit.end))
            found.append(Failure(hit.start, hit, None))
    found += [Failure(raised.start, best.get(raised.start), raised) for raised in exceptions]
    return sorted(found, key=lambda failure: failure.start)


def outlived(hits: Sequence[Hit]) -> int:
    """The place up to which the run is known to have gone on.

    The last step shown proves nothing: a progress bar is drawn once more after the traceback.
    """
    steps = sorted((hit.start, hit.groups.get("step", "")) for hit in hits if hit.strength == "running")
    passed = [start for start, step in steps if step != steps[-1][1]]
    return max([-1, *passed, *(hit.start for hit in hits if hit.strength == "finished")])


def _follows_from(later: Failure, earlier: Failure) -> bool:
    if later.raised and later.raised.chained:
        return True
    gap = (later.raised.opening if later.raised else later.start) - earlier.start
    if later.raised and later.raised.frames:
        # A native library prints its complaint, and Python's vaguer exception comes next.
        return earlier.raised is None and gap < _NEAR
    # With no traceback of its own, a vague line only repeats or continues the one before.
    return later.strength != "guess" and gap < _NEAR


def ending(failures: Sequence[Failure]) -> Failure | None:
    """The last failure, since the run outlived the others; or, if that is vague, the one it came of."""
    telling = [failure for failure in failures if failure.strength != "wrapper"]
    if not telling:
        return failures[-1] if failures else None
    chain = [telling.pop()]
    while telling and not chain[-1].decisive and _follows_from(chain[-1], telling[-1]):
        chain.append(telling.pop())
    if chain[-1].decisive:
        return chain[-1]
    for strength in ("symptom", "guess"):
        known = [failure for failure in chain if failure.strength == strength]
        named = [failure for failure in known if failure.hit and failure.hit.signature.cause != UNKNOWN]
        if known and (strength == "symptom" or chain[0].hit):
            chosen = (named or known)[0]
            break
    else:
        return chain[0]
    before = telling[-1] if telling else None
    after_a_fault = before and before.decisive and before.hit and before.hit.signature.cause != NONE
    if chosen.strength == "guess" and after_a_fault:
        # The trainer's own bug, or its stumbling over what an earlier fault left undone.
        return Failure(chosen.start, None, chosen.raised)
    return chosen

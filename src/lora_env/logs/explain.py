"""From a log to the one cause of its failure, with the lesser findings beside it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import BinaryIO

from lora_env import finding_ids
from lora_env.findings import Finding, Severity
from lora_env.logs.cleanup import TRACEBACK
from lora_env.logs.ending import Failure, ending, failures_in, outlived
from lora_env.logs.facts import Facts, facts_in, judged, pin_command
from lora_env.logs.matches import Hit, scan
from lora_env.logs.stream import read_log
from lora_env.matrix.judge import TORCH
from lora_env.matrix.load import Matrix
from lora_env.matrix.signatures import MOODS, NONE, UNKNOWN, Signature
from lora_env.text import without_credentials
from lora_env.values import Struct, replace

_QUOTED = 200
_SECRET = re.compile(
    r"(?<=hf_)[A-Za-z0-9]{20,}"
    r"|(?i:(?<=token=)|(?<=key=)|(?<=signature=)|(?<=password=)|(?<=bearer ))[^\s&'\"]+"
)
_SLOWS = (finding_ids.CPU_BUILD, finding_ids.DRIVER_TOO_OLD)
"""Faults under which training goes on, but on the CPU."""
_STOPS_ANY_RUN = (finding_ids.GPU_UNSUPPORTED, finding_ids.DRIVER_TOO_OLD)
_REPAIR = "`lora-env check --fix` shows the smallest repair."
_CHECK = "Run `lora-env check --run` to test the environment itself."


class Explanation(Struct, frozen=True):
    cause: str
    findings: tuple[Finding, ...]
    """The cause first, as the only error."""
    quote: str
    """The log's own words for the cause."""
    facts: Facts


def _cause(found: Hit | Finding) -> str:
    return found.signature.cause if isinstance(found, Hit) else found.id


class _Reading:
    def __init__(self, text: str, signatures: Sequence[Signature], matrix: Matrix) -> None:
        self.text = text
        self.matrix = matrix
        self.hits, exceptions = scan(text, signatures)
        self.facts = facts_in(self.hits, matrix)
        self.judged = judged(self.facts, matrix)
        failures, passed = failures_in(self.hits, exceptions), outlived(self.hits)
        self.ending = ending([failure for failure in failures if failure.start > passed])
        # Of several hits on one message, only the most telling is reported.
        self.evidence = [failure.hit for failure in failures if failure.hit and failure.decisive]
        self.evidence += [hit for hit in self.hits if hit.strength in ("warning", "hint")]

    def root(self, hit: Hit) -> Hit | Finding:
        """Follows `explained-by` as far as the log or the judge bears it out."""
        seen = {hit.signature.id}
        while True:
            for name in hit.signature.explained_by:
                deeper = [
                    other
                    for other in self.evidence
                    if other.signature.id not in seen
                    and (
                        name == other.signature.id
                        or (name == other.signature.cause and other.strength != "hint")
                    )
                ]
                if deeper:
                    hit = deeper[0]
                    seen.add(hit.signature.id)
                    break
                for finding in self.judged:
                    if finding.id == name:
                        return finding
            else:
                return hit

    def latest(self, *strengths: str) -> int:
        return max((hit.start for hit in self.hits if hit.strength in strengths), default=-1)

    def culprit(self) -> Hit | Finding | None:
        last = self.ending
        if last is None and self.latest("finished") >= 0:
            return None
        found = self.root(last.hit) if last and last.hit else None
        if last and last.strength != "wrapper":
            return found if found and _cause(found) != UNKNOWN else self.judged_in(last) or found
        # Nothing says why the run stopped, or the paste ends before it did: the warnings must speak.
        trained = self.latest("running", "finished")
        warnings = [(hit.start, self.root(hit)) for hit in self.hits if hit.strength == "warning"]
        warnings = [(start, root) for start, root in warnings if start > trained or _cause(root) in _SLOWS]
        if warnings:
            return max(warnings, key=lambda warning: (_cause(warning[1]) != UNKNOWN, warning[0]))[1]
        fatal = (finding for finding in self.judged if finding.id in _STOPS_ANY_RUN and trained < 0)
        return next(fatal, found)

    def judged_in(self, failure: Failure) -> Finding | None:
        """The judge's finding about the package in which an unexplained exception arose."""
        innermost = "".join(failure.raised.frames[-1:]) if failure.raised else ""
        for finding in self.judged:
            if any(f"-packages/{name}/" in innermost for name in finding.packages if name != TORCH):
                return finding
        return None

    def looks_healthy(self) -> bool:
        """Whether nothing alarming follows the last line that is known to be harmless."""
        if self.ending:
            return False
        known = [hit for hit in self.hits if hit.strength in ("noise", "hint", "running", "finished")]
        if not known and self.latest("calm") < 0:
            return False
        safe = max((hit.end for hit in known), default=0)
        # A traceback that the paste cuts short ends in something unknown.
        return self.text.rfind(TRACEBACK) < safe and self.latest("alarm") < safe

    def finding(self, hit: Hit, severity: Severity) -> Finding:
        """With what the matrix can add to the signature's own fix."""
        finding, extra = hit.finding(severity), ""
        gpu = self.facts.gpu
        if release := self.matrix.zluda.calls.get(hit.groups.get("call", "")):
            extra = f"ZLUDA has {hit.groups['call']} from release {release}."
        elif finding.id == finding_ids.GPU_UNSUPPORTED:
            if gpu and self.facts.os != "windows" and (override := self.matrix.gpus.hsa_override(gpu)):
                extra = f"For the {gpu.name}, set HSA_OVERRIDE_GFX_VERSION={override[1]}."
        elif finding.packages and (command := pin_command(finding.packages[0], self.facts, self.matrix)):
            extra = f"For torch {self.facts.versions['torch']}: `{command}`."
        fix = f"{extra} {finding.fix}".strip() if severity != "note" else finding.fix
        return replace(finding, fix=fix)

    def aimed(self, finding: Finding) -> Finding:
        """With the log's GPU and venv in its commands, which otherwise find their own."""
        gpu, venv = self.facts.gpu, self.facts.venv
        fix = finding.fix.replace(" --gpu NAME", f' --gpu "{gpu.name}"' if gpu else "")
        return replace(
            finding, fix=fix.replace("`lora-env check", f'`lora-env check --venv "{venv}"') if venv else fix
        )

    def lesser(self, culprit: Hit | Finding | None) -> list[Finding]:
        """One for each signature, however often it is in the log."""
        noise = [hit for hit in self.hits if hit.strength == "noise"]
        surface = [self.ending.hit] if self.ending and self.ending.hit else []
        shown = [hit for hit in surface if hit.strength == "symptom"] + self.evidence + noise
        by_signature = {hit.signature: hit for hit in shown}
        if isinstance(culprit, Hit):
            by_signature.pop(culprit.signature, None)
        hits = by_signature.values()
        found = [self.finding(hit, "note" if hit.strength == "noise" else "warning") for hit in hits]
        found += [replace(finding, severity="warning") for finding in self.judged if finding is not culprit]
        return sorted(found, key=lambda finding: finding.severity == "note")

    def quote(self, at: Hit | Failure | None) -> str:
        if at is None:
            return ""
        start = at.start
        if at.raised and at.start - at.raised.start < _QUOTED // 2:
            start = min(start, at.raised.start)
        end = at.raised.end if at.raised else at.end if isinstance(at, Hit) else start + _QUOTED
        # To the word's end, since half an address hides where its password stops.
        end += len(self.text[end - 1 : end + _QUOTED].partition(" ")[0]) - 1
        words = _SECRET.sub("***", without_credentials(self.text[start:end])).strip()
        return words if len(words) <= _QUOTED else f"{words[:_QUOTED].rsplit(' ', 1)[0]} ..."


def explain(stream: BinaryIO, signatures: Sequence[Signature], matrix: Matrix) -> Explanation:
    patterns = [pattern for each in signatures if each.strength not in MOODS for pattern in each.patterns]
    reading = _Reading(read_log(stream, patterns), signatures, matrix)
    culprit = reading.culprit()
    if isinstance(culprit, Hit):
        cause, main = culprit.signature.cause, [reading.finding(culprit, "error")]
    elif culprit:
        cause, main = culprit.id, [replace(culprit, fix=f"{culprit.fix} {_REPAIR}".strip())]
    elif reading.looks_healthy():
        cause, main = NONE, []
    else:
        message = "the log shows no failure that lora-env knows"
        cause, main = UNKNOWN, [Finding(finding_ids.UNEXPLAINED, "warning", (), message, _CHECK)]
    quote = reading.quote(culprit if isinstance(culprit, Hit) else reading.ending)
    findings = (*map(reading.aimed, main), *map(reading.aimed, reading.lesser(culprit)))
    return Explanation(cause, findings, quote, reading.facts)

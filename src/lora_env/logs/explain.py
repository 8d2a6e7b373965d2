"""This module names the one cause of the failure in a log, and lists the lesser findings beside it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import BinaryIO

from lora_env import finding_ids
from lora_env.findings import Finding, Severity
from lora_env.logs.blame import Blame, blame_at, blame_for
from lora_env.logs.cleanup import TRACEBACK
from lora_env.logs.ending import Failure, failures_in, final_failure, last_progress
from lora_env.logs.facts import Facts, facts_in, judge_findings
from lora_env.logs.matches import Hit, scan
from lora_env.logs.places import Place, place_of
from lora_env.logs.quotes import quote
from lora_env.logs.stream import read_log
from lora_env.logs.wording import MissingName, Wording
from lora_env.matrix.judge import TORCH
from lora_env.matrix.load import Matrix
from lora_env.matrix.signatures import MOODS, NONE, UNKNOWN, Signature
from lora_env.values import Struct, replace

_PATH_LENGTH = 200
_FALLS_BACK_TO_CPU = (finding_ids.CPU_BUILD, finding_ids.DRIVER_TOO_OLD)
"""Training goes on under these faults, but on the CPU, so later steps do not show them harmless."""
_STOPS_ANY_RUN = (finding_ids.GPU_UNSUPPORTED, finding_ids.DRIVER_TOO_OLD)
_UNEXPLAINED = Finding(
    finding_ids.UNEXPLAINED,
    "warning",
    (),
    "the log shows no failure that lora-env knows",
    "Run `lora-env check --run` to test the environment itself.",
)
_PARTLY_UNREADABLE = Finding(
    finding_ids.UNEXPLAINED,
    "warning",
    (),
    "some of the log may be unread: it holds NUL bytes, as UTF-16 text without a byte order mark does",
    "Save the log as UTF-8, and explain it again.",
)


class Explanation(Struct, frozen=True, kw_only=True):
    """The answer of `lora-env explain`."""

    cause: str
    """A finding id, `none` if the environment is not at fault, or `unknown`."""
    findings: tuple[Finding, ...]
    """The findings, with the cause first. No other finding is an error."""
    signature: str
    """The id of the signature that named the cause, if one did."""
    quote: str
    """The log's own words for the cause."""
    facts: Facts
    place: Place
    missing: MissingName | None
    """What the cause's provider lacks, if another release of it could be looked up."""


def _cause(culprit: Hit | Finding) -> str:
    return culprit.signature.cause if isinstance(culprit, Hit) else culprit.id


class _Analysis:
    """The hits, facts and failures of one tidied log, and the reasoning from them to a cause."""

    def __init__(self, text: str, signatures: Sequence[Signature], matrix: Matrix) -> None:
        self.text = text
        self.has_nul_bytes = "\0" in text
        self.matrix = matrix
        self.hits, self.exceptions = scan(text, signatures)
        self.facts = facts_in(self.hits, matrix)
        self.wording = Wording(self.facts, matrix)
        self.judged = judge_findings(self.facts, matrix)
        failures, passed = failures_in(self.hits, self.exceptions), last_progress(self.hits)
        self.final_failure = final_failure([failure for failure in failures if failure.start > passed])
        # Of several hits on one message, only the most telling is reported.
        self.evidence = [failure.hit for failure in failures if failure.hit and failure.is_decisive]
        self.evidence += [hit for hit in self.hits if hit.strength in ("warning", "hint")]
        self.symptoms = [failure.hit for failure in failures if failure.hit and failure.strength == "symptom"]
        self.faults = [hit for hit in self.symptoms if hit.signature.cause not in (NONE, UNKNOWN)]

    def root_cause(self, hit: Hit) -> Hit | Finding:
        """Follow a hit's `explained-by` to the deepest cause that the log or the judge confirms."""
        seen = {hit.signature.id}
        while True:
            for name in hit.signature.explained_by:
                deeper = [
                    other
                    for other in (*self.evidence, *self.symptoms)
                    if other.signature.id not in seen
                    and (
                        name == other.signature.id
                        or (name == other.signature.cause and other.strength in ("error", "warning"))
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
        """Return the position of the last hit with one of these strengths, or -1."""
        return max((hit.start for hit in self.hits if hit.strength in strengths), default=-1)

    def culprit(self) -> Hit | Finding | None:
        """Return the hit or the judge's finding that explains why the run stopped, or None."""
        last = self.final_failure
        if last is None and self.latest("finished") >= 0:
            return None
        cause = self.root_cause(last.hit) if last and last.hit else None
        if last and last.strength != "wrapper":
            return cause if cause and _cause(cause) != UNKNOWN else self.judge_finding_for(last) or cause
        # Nothing says why the run stopped, or the paste ends too early, so the warnings decide.
        trained = self.latest("running", "finished")
        warnings = [(hit.start, self.root_cause(hit)) for hit in self.hits if hit.strength == "warning"]
        warnings = [
            (start, root) for start, root in warnings if start > trained or _cause(root) in _FALLS_BACK_TO_CPU
        ]
        if warnings:
            return max(warnings, key=lambda warning: (_cause(warning[1]) != UNKNOWN, warning[0]))[1]
        fatal = (finding for finding in self.judged if finding.id in _STOPS_ANY_RUN and trained < 0)
        return next(fatal, cause)

    def judge_finding_for(self, failure: Failure) -> Finding | None:
        """Return the judge's finding about the package in which an unexplained exception arose."""
        innermost = "".join(failure.raised.frames[-1:]) if failure.raised else ""
        for finding in self.judged:
            if any(f"-packages/{name}/" in innermost for name in finding.packages if name != TORCH):
                return finding
        return None

    def looks_healthy(self) -> bool:
        """Return whether the whole log was readable and nothing alarming follows its last harmless line."""
        if self.final_failure or self.has_nul_bytes:
            return False
        known = [hit for hit in self.hits if hit.strength in ("noise", "hint", "running", "finished")]
        if not known and self.latest("calm") < 0:
            return False
        safe = max((hit.end for hit in known), default=0)
        # A traceback that the paste cuts short ends in something unknown.
        return self.text.rfind(TRACEBACK) < safe and self.latest("alarm") < safe

    def blame(self, hit: Hit) -> Blame:
        """Return the parties to a hit: those to its exception, or else those that its own words name."""
        if hit.raised is None:
            return blame_for("", self.text[max(0, hit.start - _PATH_LENGTH) : hit.end + _PATH_LENGTH], ())
        own = blame_at(self.text, [hit.raised])
        if not (hit.raised.wraps and hit.raised in self.exceptions):
            return own
        # A lazy module repeats the message of the exception that it passes on, but not its frames.
        first = blame_at(self.text, self.exceptions[: self.exceptions.index(hit.raised) + 1])
        return first if own.missing_module in ("", first.missing_module) else own

    def finding(self, hit: Hit, severity: Severity) -> Finding:
        return self.wording.finding(hit, self.blame(hit), severity)

    def lesser_findings(self, culprit: Hit | Finding | None) -> list[Finding]:
        """Return the findings other than the cause: one for each signature, and the judge's."""
        noise = [hit for hit in self.hits if hit.strength == "noise"]
        faults = [hit for hit in self.faults if self.root_cause(hit) is hit]
        hits = list({hit.signature: hit for hit in faults + self.evidence + noise}.values())
        if isinstance(culprit, Hit):
            # Another signature's match on the cause's own words is the same fault.
            hits = [hit for hit in hits if not culprit.start <= hit.start < culprit.end]
            hits = [hit for hit in hits if hit.signature is not culprit.signature]
        findings = [self.finding(hit, "note" if hit.strength == "noise" else "warning") for hit in hits]
        findings += [
            replace(finding, severity="warning") for finding in self.judged if finding is not culprit
        ]
        return sorted(findings, key=lambda finding: finding.severity == "note")


def _each_fault_once(findings: Iterable[Finding]) -> list[Finding]:
    """Leave out each finding whose fault an earlier one has already reported for the same packages."""
    kept: list[Finding] = []
    for finding in findings:
        same = (set(other.packages) for other in kept if other.id == finding.id)
        if finding.severity == "note" or not any(named.issuperset(finding.packages) for named in same):
            kept.append(finding)
    return kept


def _is_beyond_repair(fault: Finding, matrix: Matrix) -> bool:
    """Return whether a fault needs another Python, or a build of an extension that a repair may not find."""
    if fault.id in (finding_ids.TORCH_MISMATCH, finding_ids.CUDA_MISMATCH) and TORCH in fault.packages[1:]:
        return not matrix.catalog.package(fault.packages[0]).column
    return fault.id == finding_ids.PYTHON_UNSUPPORTED


def _fitted(finding: Finding, place: Place) -> Finding:
    needs_other_python = finding.id == finding_ids.PYTHON_UNSUPPORTED
    return replace(finding, fix=place.fit(finding.fix, needs_other_python=needs_other_python))


def explain(
    stream: BinaryIO,
    signatures: Sequence[Signature],
    matrix: Matrix,
    locate: Callable[[Facts], Place] = place_of,
) -> Explanation:
    """Read a log and return the cause of its failure. `locate` says where the advice will be followed."""
    patterns = [
        pattern
        for signature in signatures
        if signature.strength not in MOODS
        for pattern in signature.patterns
    ]
    analysis = _Analysis(read_log(stream, patterns), signatures, matrix)
    culprit, missing = analysis.culprit(), None
    if isinstance(culprit, Hit):
        cause, main = culprit.signature.cause, [analysis.finding(culprit, "error")]
        # A signature that has its package's name in it also has the version, and needs no search.
        if cause == finding_ids.LIBRARY_MISMATCH and "{provider}" in culprit.signature.packages:
            missing = analysis.wording.missing_name(analysis.blame(culprit))
    elif culprit:
        repair = "`lora-env check --fix` looks for the smallest repair."
        if _is_beyond_repair(culprit, matrix):
            repair = "In the program's folder, run `lora-env lock`, then `lora-env sync`."
        cause, main = culprit.id, [replace(culprit, fix=f"{culprit.fix} {repair}".strip())]
    elif analysis.looks_healthy():
        cause, main = NONE, []
    else:
        cause, main = UNKNOWN, [_UNEXPLAINED]
    findings = _each_fault_once([*main, *analysis.lesser_findings(culprit)])
    if analysis.has_nul_bytes:
        findings.insert(len(main), _PARTLY_UNREADABLE)
    place = locate(analysis.facts)
    return Explanation(
        cause=cause,
        findings=tuple(_fitted(finding, place) for finding in findings),
        signature=culprit.signature.id if isinstance(culprit, Hit) else "",
        quote=quote(analysis.text, culprit if isinstance(culprit, Hit) else analysis.final_failure),
        facts=analysis.facts,
        place=place,
        missing=missing,
    )

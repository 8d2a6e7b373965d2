"""This module names the one cause of the failure in a log, and lists the lesser findings beside it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import BinaryIO

from lora_env import finding_ids
from lora_env.findings import Finding, Severity
from lora_env.logs.cleanup import TRACEBACK
from lora_env.logs.ending import Failure, failures_in, final_failure, last_progress
from lora_env.logs.facts import Facts, facts_in, judge_findings, pin_command
from lora_env.logs.matches import Hit, scan
from lora_env.logs.stream import read_log
from lora_env.matrix.judge import TORCH
from lora_env.matrix.load import Matrix
from lora_env.matrix.signatures import MOODS, NONE, UNKNOWN, Signature
from lora_env.text import without_credentials
from lora_env.values import Struct, replace

_LONGEST_QUOTE = 200
_SECRET = re.compile(
    r"(?<=hf_)[A-Za-z0-9]{20,}"
    r"|(?i:(?<=token=)|(?<=key=)|(?<=signature=)|(?<=password=)|(?<=bearer ))[^\s&'\"]+"
)
_FALLS_BACK_TO_CPU = (finding_ids.CPU_BUILD, finding_ids.DRIVER_TOO_OLD)
"""Training goes on under these faults, but on the CPU, so later steps do not show them harmless."""
_STOPS_ANY_RUN = (finding_ids.GPU_UNSUPPORTED, finding_ids.DRIVER_TOO_OLD)
_PARTLY_UNREADABLE = Finding(
    finding_ids.UNEXPLAINED,
    "warning",
    (),
    "some of the log may be unread: it holds NUL bytes, as UTF-16 text without a byte order mark does",
    "Save the log as UTF-8, and explain it again.",
)


class Explanation(Struct, frozen=True):
    """The answer of `lora-env explain`."""

    cause: str
    """A finding id, `none` if the environment is not at fault, or `unknown`."""
    findings: tuple[Finding, ...]
    """The findings, with the cause first. No other finding is an error."""
    quote: str
    """The log's own words for the cause."""
    facts: Facts


def _cause(culprit: Hit | Finding) -> str:
    return culprit.signature.cause if isinstance(culprit, Hit) else culprit.id


class _Analysis:
    """The hits, facts and failures of one tidied log, and the reasoning from them to a cause."""

    def __init__(self, text: str, signatures: Sequence[Signature], matrix: Matrix) -> None:
        self.text = text
        self.has_nul_bytes = "\0" in text
        self.matrix = matrix
        self.hits, exceptions = scan(text, signatures)
        self.facts = facts_in(self.hits, matrix)
        self.judged = judge_findings(self.facts, matrix)
        failures, passed = failures_in(self.hits, exceptions), last_progress(self.hits)
        self.final_failure = final_failure([failure for failure in failures if failure.start > passed])
        # Of several hits on one message, only the most telling is reported.
        self.evidence = [failure.hit for failure in failures if failure.hit and failure.is_decisive]
        self.evidence += [hit for hit in self.hits if hit.strength in ("warning", "hint")]

    def root_cause(self, hit: Hit) -> Hit | Finding:
        """Follow a hit's `explained-by` to the deepest cause that the log or the judge confirms."""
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

    def finding(self, hit: Hit, severity: Severity) -> Finding:
        """Return a hit's finding, with what the matrix and the log can add to the signature's fix."""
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
        return replace(finding, fix=self.with_gpu_and_venv(fix))

    @property
    def check_command(self) -> str:
        """Return the `check` command for the log's venv, if the log shows one."""
        return f'lora-env check --venv "{self.facts.venv}"' if self.facts.venv else "lora-env check"

    def with_gpu_and_venv(self, fix: str) -> str:
        """Fill the log's GPU and venv into the commands of a signature's fix.

        The format of signatures makes `--gpu NAME` and `lora-env check` placeholders. If the log shows no GPU
        or venv, the option is left out, and the command finds its own.
        """
        gpu_option = f' --gpu "{self.facts.gpu.name}"' if self.facts.gpu else ""
        return fix.replace(" --gpu NAME", gpu_option).replace("`lora-env check", f"`{self.check_command}")

    def lesser_findings(self, culprit: Hit | Finding | None) -> list[Finding]:
        """Return the findings other than the cause: one for each signature, and the judge's."""
        noise = [hit for hit in self.hits if hit.strength == "noise"]
        final_hits = [self.final_failure.hit] if self.final_failure and self.final_failure.hit else []
        shown = [hit for hit in final_hits if hit.strength == "symptom"] + self.evidence + noise
        by_signature = {hit.signature: hit for hit in shown}
        if isinstance(culprit, Hit):
            by_signature.pop(culprit.signature, None)
        hits = by_signature.values()
        findings = [self.finding(hit, "note" if hit.strength == "noise" else "warning") for hit in hits]
        findings += [
            replace(finding, severity="warning") for finding in self.judged if finding is not culprit
        ]
        return sorted(findings, key=lambda finding: finding.severity == "note")

    def quote(self, at: Hit | Failure | None) -> str:
        """Return a short quote of the log at a hit or a failure, without passwords or tokens."""
        if at is None:
            return ""
        start = at.start
        if at.raised and at.start - at.raised.start < _LONGEST_QUOTE // 2:
            start = min(start, at.raised.start)
        end = at.raised.end if at.raised else at.end if isinstance(at, Hit) else start + _LONGEST_QUOTE
        # Go on to the end of the word, since the password in half an address cannot be recognised.
        end += len(self.text[end - 1 : end + _LONGEST_QUOTE].partition(" ")[0]) - 1
        words = _SECRET.sub("***", without_credentials(self.text[start:end])).strip()
        return words if len(words) <= _LONGEST_QUOTE else f"{words[:_LONGEST_QUOTE].rsplit(' ', 1)[0]} ..."


def explain(stream: BinaryIO, signatures: Sequence[Signature], matrix: Matrix) -> Explanation:
    """Read a log and return the cause of its failure."""
    patterns = [
        pattern
        for signature in signatures
        if signature.strength not in MOODS
        for pattern in signature.patterns
    ]
    analysis = _Analysis(read_log(stream, patterns), signatures, matrix)
    culprit = analysis.culprit()
    if isinstance(culprit, Hit):
        cause, main = culprit.signature.cause, [analysis.finding(culprit, "error")]
    elif culprit:
        repair = f"`{analysis.check_command} --fix` shows the smallest repair."
        cause, main = culprit.id, [replace(culprit, fix=f"{culprit.fix} {repair}".strip())]
    elif analysis.looks_healthy():
        cause, main = NONE, []
    else:
        message = "the log shows no failure that lora-env knows"
        fix = f"Run `{analysis.check_command} --run` to test the environment itself."
        cause, main = UNKNOWN, [Finding(finding_ids.UNEXPLAINED, "warning", (), message, fix)]
    if analysis.has_nul_bytes:
        main.append(_PARTLY_UNREADABLE)
    quote = analysis.quote(culprit if isinstance(culprit, Hit) else analysis.final_failure)
    findings = (*main, *analysis.lesser_findings(culprit))
    return Explanation(cause, findings, quote, analysis.facts)

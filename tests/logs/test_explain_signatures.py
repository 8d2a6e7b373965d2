"""Every shipped signature against its own examples."""

import re
import shlex

import pytest

from lora_env.cli.parser import parse
from lora_env.logs.cleanup import tidy
from lora_env.logs.matches import scan
from lora_env.matrix.signatures import FAILURES, parse_pattern
from support.explain_logs import explained, shipped

SIGNATURES = shipped()[0]
each_signature = pytest.mark.parametrize("signature", SIGNATURES, ids=lambda signature: signature.id)


@each_signature
def test_a_signature_matches_its_examples_and_gives_its_cause(signature):
    for example in signature.examples:
        hits = [hit for hit in scan(tidy(example), SIGNATURES)[0] if hit.signature is signature]
        assert hits
        found = explained(example)
        if signature.strength in (*FAILURES, "warning"):
            assert found.cause == signature.cause
        elif signature.strength in ("noise", "hint", "running", "finished", "calm"):
            assert found.cause == "none"
        if signature.messages:
            wordings = "|".join(re.sub(r"\\\{\w+\\\}", ".+", re.escape(text)) for text in signature.messages)
            assert any(re.fullmatch(wordings, finding.message) for finding in found.findings)


def test_every_fault_has_a_command_and_every_command_exists():
    for signature in SIGNATURES:
        commands = re.findall("`([^`]+)`", " ".join(signature.fixes))
        needs_none = signature.cause in ("none", "unknown", "runtime-missing") or not signature.messages
        assert needs_none or (signature.fixes and all("`" in fix for fix in signature.fixes)), signature.id
        for program, *arguments in map(shlex.split, commands):
            assert program in ("lora-env", "pip", "git", "accelerate"), signature.id
            assert program != "lora-env" or parse(arguments).command == arguments[0]


def test_signatures_name_only_what_exists():
    ids = {signature.id for signature in SIGNATURES}
    findings = {signature.finding for signature in SIGNATURES}
    for signature in SIGNATURES:
        assert ids.issuperset(signature.needs + signature.unless), signature.id
        assert (ids | findings).issuperset(signature.explained_by), signature.id


@pytest.mark.parametrize("text", ["a*", "a+", "a{2,}", "a{1,9999}", "(ab){1,9}", "a|b", "(?i)a", "(a"])
def test_patterns_that_are_refused(text):
    with pytest.raises(ValueError, match=r"\w"):
        parse_pattern(text)


@pytest.mark.parametrize(
    ("pattern", "matching", "other"),
    [
        ("colou?r", "color", "cool"),
        ("(?:alpha|beta(?:x|y)) ray", "betay ray", "gamma ray"),
        ("(?:alpha|beta)? ?ray", "ray", "alpha"),
        ("(?!no)(?i:LOUD) (?:cat|dog)s{0,2}", "loud dog", "loud fox"),
        (r"\((?:a\|b|[|(]c)", "((c", "("),
    ],
)
def test_the_check_of_literal_words_never_rejects_a_match(pattern, matching, other):
    parsed = parse_pattern(pattern)
    assert parsed.regex.search(matching)
    assert parsed.may_match(matching)
    assert not parsed.may_match(other)

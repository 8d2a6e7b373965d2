"""The signatures in `signatures/`, which recognise failures in logs. docs/explain.md describes the keys."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Formatter

from lora_env.finding_ids import FindingId
from lora_env.tables import Table
from lora_env.target import OSES
from lora_env.values import Struct

NONE, UNKNOWN = "none", "unknown"
FAILURES = ("error", "symptom", "wrapper", "guess")
MOODS = ("running", "calm", "alarm")
"""The strengths of lines that name no fault, but tell a healthy log from one with an unknown failure."""
_SILENT = ("finished", "fact", *MOODS)
STRENGTHS = (*FAILURES, "warning", "hint", "noise", *_SILENT)

ROLES = ("caller", "provider", "extension", "add_on", "building")
"""The fields of a template that stand for a package, and are filled from the log's frames and facts."""

_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\{\d*,?\d*\}|.", re.DOTALL)
_REPEAT = re.compile(r"\{(?:\d*,)?(\d*)\}")
_LONGEST_REPEAT = 2000


class Pattern(Struct, frozen=True, eq=False):
    """A regular expression with a cheap test that rules out most texts before it runs."""

    regex: re.Pattern[str]
    literals: tuple[str, ...]
    """Runs of letters that every match contains, longest first. They are far cheaper to find than a match."""
    choices: tuple[tuple[str, ...], ...]
    """Such runs for each alternative of the first `(?:a|b)`. A match contains all runs of one alternative."""

    def may_match(self, text: str) -> bool:
        """Return False if the pattern cannot match anywhere in the text."""
        contains = text.__contains__
        return all(map(contains, self.literals)) and any(all(map(contains, runs)) for runs in self.choices)


class Signature(Struct, frozen=True, kw_only=True, eq=False):
    """One way in which logs word a failure or a fact, and what to tell the user about it."""

    id: str
    patterns: tuple[Pattern, ...]
    strength: str
    finding: FindingId
    cause: str
    """The finding's id if the environment is at fault, and else `none` or `unknown`."""
    packages: tuple[str, ...]
    messages: tuple[str, ...]
    """Templates, of which the first is used whose every field the log fills. The last always applies."""
    fixes: tuple[str, ...]
    explained_by: tuple[str, ...]
    """Signatures or findings that are the deeper cause if the log shows them too, likeliest first."""
    needs: tuple[str, ...]
    unless: tuple[str, ...]
    through: Pattern | None
    raised_in: Pattern | None
    not_raised_in: Pattern | None
    os: str
    source: str
    examples: tuple[str, ...]


def _literals(tokens: Sequence[str]) -> tuple[str, ...]:
    """Return the runs of letters outside any group that every match must contain, longest first."""
    certain, depth = "", 0
    for token in tokens:
        if not depth:
            if token == "?" or _REPEAT.fullmatch(token):
                certain = certain[:-1]
            certain += token if token.isascii() and token.isalpha() else " "
        depth += (token == "(") - (token == ")")
    return tuple(sorted(dict.fromkeys(certain.split()), key=len, reverse=True))


def _alternatives(tokens: Sequence[str]) -> list[list[str]]:
    """Return the tokens of each alternative of the first `(?:a|b)` that every match passes through.

    A pattern without such a group gives one empty alternative.
    """
    depth, inside = 0, list[list[str]]()
    for token, following in zip(tokens, [*tokens[1:], ""], strict=False):
        depth += (token == "(") - (token == ")")
        if depth == 1 and token == "(":
            inside = [[]]
        elif depth == 1 and token == "|":
            inside.append([])
        elif depth:
            inside[-1].append(token)
        elif token == ")" and following != "?" and inside[0][:2] == ["?", ":"]:
            return [inside[0][2:], *inside[1:]]
    return [[]]


def parse_pattern(text: str) -> Pattern:
    """Compile a signature's pattern.

    Raise `ValueError` for a pattern that could take more than linear time, since logs come from strangers.
    """
    try:
        regex = re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"not a regular expression ({error})") from None
    if regex.flags != re.UNICODE:
        raise ValueError("give flags to a group, as in (?i:word)")
    tokens, depth = _TOKEN.findall(text), 0
    for previous, token in zip(["", *tokens], tokens, strict=False):
        repeat = _REPEAT.fullmatch(token)
        if token in "*+" or (repeat and not (repeat[1] and int(repeat[1]) <= _LONGEST_REPEAT)):
            raise ValueError(f"bound every repetition, as in {{1,80}}, by at most {_LONGEST_REPEAT}")
        if repeat and previous == ")":
            raise ValueError("a group may be optional, but not repeated")
        if token == "|" and not depth:
            raise ValueError("write alternatives as a list of patterns, or inside a group")
        depth += (token == "(") - (token == ")")
    return Pattern(regex, _literals(tokens), tuple(map(_literals, _alternatives(tokens))))


def fields_of(template: str) -> list[str]:
    """Return the names of a template's fields. Raise `ValueError` for one that is more than a name."""
    parts = [part for part in Formatter().parse(template) if part[1] is not None]
    if any(spec or conversion for _, _, spec, conversion in parts):
        raise ValueError("write a field as {name}, with nothing after the name")
    return [name or "" for _, name, _, _ in parts]


def read_signature(row: Table, terms: Mapping[str, str], cause: str) -> Signature:
    """Read one `[[signature]]` row.

    `terms` gives the text that each `@name@` in a pattern stands for, and `cause` is the file's default.
    """
    row.only(
        *("id", "pattern", "strength", "finding", "cause", "packages", "message", "fix", "explained-by"),
        *("needs", "unless", "through", "raised-in", "not-raised-in", "os", "source", "example"),
    )

    def expand_term(match: re.Match[str]) -> str:
        if match[1] not in terms:
            raise ValueError(f"{match[0]} is not in any [terms] table")
        return f"(?:{terms[match[1]]})"

    def pattern(text: str) -> Pattern:
        return parse_pattern(re.sub(r"@([a-z-]+)@", expand_term, text))

    def optional(key: str) -> Pattern | None:
        return row.parsed(key, pattern) if key in row else None

    patterns = row.each("pattern", pattern, required=True)

    def template(text: str) -> str:
        for field in fields_of(text):
            if field not in ROLES and not any(field in parsed.regex.groupindex for parsed in patterns):
                raise ValueError(f"{{{field}}} is not a named group of any pattern")
        return text

    def alternatives(key: str, *, required: bool = False) -> tuple[str, ...]:
        templates = row.each(key, template, required=required)
        if required and not templates:
            row.fail(key, "is empty")
        for field in fields_of(templates[-1]) if templates else ():
            if not all(field in parsed.regex.groupindex for parsed in patterns):
                row.fail(key, f"ends in a text with {{{field}}}, which is not a named group of every pattern")
        return templates

    strength = row.choice("strength", STRENGTHS)
    silent = strength in _SILENT
    finding = row.text("finding", "harmless" if silent or strength == "noise" else None)
    return Signature(
        id=row.text("id"),
        patterns=patterns,
        strength=strength,
        finding=FindingId(finding),
        cause=row.choice("cause", (NONE, UNKNOWN), cause) or finding,
        packages=row.each("packages", template),
        messages=alternatives("message", required=not silent),
        fixes=alternatives("fix"),
        explained_by=row.texts("explained-by"),
        needs=row.texts("needs"),
        unless=row.texts("unless"),
        through=optional("through"),
        raised_in=optional("raised-in"),
        not_raised_in=optional("not-raised-in"),
        os=row.choice("os", OSES, ""),
        source=row.text("source"),
        examples=row.texts("example", required=True),
    )


def load_signatures(folders: Sequence[Path]) -> list[Signature]:
    """Return the signatures of all matrix folders, in order of precedence.

    A later folder's new signatures come first. One with a known id takes the place of the earlier one.
    """
    terms: dict[str, str] = {}
    by_id: dict[str, Signature] = {}
    for folder in folders:
        files = [
            Table.read(path).format(1).only("format", "cause", "terms", "signature")
            for path in sorted(folder.glob("signatures/*.toml"))
        ]
        for table in (file.table("terms") for file in files):
            terms.update({name: table.text(name) for name in table.data})
        in_folder = [
            read_signature(row, terms, file.choice("cause", (NONE, UNKNOWN), ""))
            for file in files
            for row in file.tables("signature")
        ]
        by_id = {**{signature.id: signature for signature in in_folder if signature.id not in by_id}, **by_id}
        by_id.update({signature.id: signature for signature in in_folder})
    return list(by_id.values())

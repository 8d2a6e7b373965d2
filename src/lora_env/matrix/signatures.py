"""How failures are worded in logs, as data. docs/explain.md describes the keys."""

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
"""Lines of no particular fault, which tell a healthy log from one whose failure is unknown."""
_SILENT = ("finished", "fact", *MOODS)
STRENGTHS = (*FAILURES, "warning", "hint", "noise", *_SILENT)

_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\{\d*,?\d*\}|.", re.DOTALL)
_REPEAT = re.compile(r"\{(?:\d*,)?(\d*)\}")
_LONGEST_REPEAT = 2000


class Pattern(Struct, frozen=True, eq=False):
    regex: re.Pattern[str]
    literals: tuple[str, ...]
    """Runs of letters that every match holds, longest first: far cheaper to look for than the match."""
    choices: tuple[tuple[str, ...], ...]
    """The same for each alternative of its first group of them; a match holds those of one."""

    def may_match(self, text: str) -> bool:
        holds = text.__contains__
        return all(map(holds, self.literals)) and any(all(map(holds, runs)) for runs in self.choices)


class Signature(Struct, frozen=True, kw_only=True, eq=False):
    id: str
    patterns: tuple[Pattern, ...]
    strength: str
    finding: FindingId
    cause: str
    """The finding itself where it is the environment's fault, else `none` or `unknown`."""
    packages: tuple[str, ...]
    message: str
    fix: str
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
    certain, depth = "", 0
    for token in tokens:
        if not depth:
            if token == "?" or _REPEAT.fullmatch(token):
                certain = certain[:-1]
            certain += token if token.isascii() and token.isalpha() else " "
        depth += (token == "(") - (token == ")")
    return tuple(sorted(dict.fromkeys(certain.split()), key=len, reverse=True))


def _alternatives(tokens: Sequence[str]) -> list[list[str]]:
    """Those of the first `(?:a|b)` that every match passes through; one empty one if there is none."""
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
    """Raises ValueError for what could take more than linear time, since logs come from strangers."""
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


def _read(row: Table, terms: Mapping[str, str], cause: str) -> Signature:
    row.only(
        *("id", "pattern", "strength", "finding", "cause", "packages", "message", "fix", "explained-by"),
        *("needs", "unless", "through", "raised-in", "not-raised-in", "os", "source", "example"),
    )

    def term(found: re.Match[str]) -> str:
        if found[1] not in terms:
            raise ValueError(f"{found[0]} is not in any [terms] table")
        return f"(?:{terms[found[1]]})"

    def pattern(text: str) -> Pattern:
        return parse_pattern(re.sub(r"@([a-z-]+)@", term, text))

    def optional(key: str) -> Pattern | None:
        return row.parsed(key, pattern) if key in row else None

    patterns = row.each("pattern", pattern, required=True)

    def template(text: str) -> str:
        for _, field, spec, conversion in Formatter().parse(text):
            if field is not None and (
                spec or conversion or not all(field in each.regex.groupindex for each in patterns)
            ):
                raise ValueError(f"{{{field}}} is not a named group of every pattern")
        return text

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
        message=row.parsed("message", template, "" if silent else None),
        fix=row.parsed("fix", template, ""),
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
    """By precedence: a later folder's new ones come first, and its others replace those of their id."""
    terms: dict[str, str] = {}
    by_id: dict[str, Signature] = {}
    for folder in folders:
        files = [
            Table.read(path).format(1).only("format", "cause", "terms", "signature")
            for path in sorted(folder.glob("signatures/*.toml"))
        ]
        for table in (file.table("terms") for file in files):
            terms.update({name: table.text(name) for name in table.data})
        own = [
            _read(row, terms, file.choice("cause", (NONE, UNKNOWN), ""))
            for file in files
            for row in file.tables("signature")
        ]
        by_id = {**{each.id: each for each in own if each.id not in by_id}, **by_id}
        by_id.update({each.id: each for each in own})
    return list(by_id.values())

"""Whether a regular expression can be made to backtrack for very long, told from its parse tree.

Two shapes do that: a repetition inside a repetition, and a run of repetitions that can share out
the same characters between them.
"""

from __future__ import annotations

import importlib
import re
import string
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

# The parser behind `re` has no public name.
_PARSER = importlib.import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")
_ALPHABET = string.printable
_LONGEST_TEXT = 2000
_MOST_WAYS = 10**7
_CLASSES = {"DIGIT": r"\d", "SPACE": r"\s", "WORD": r"\w"}

_Ways = dict[str, int]
"""For each character, the number of ways in which a text of only that one can have been matched."""


def why_slow(pattern: str) -> str:
    """Empty if it has neither shape."""
    tree = _PARSER.parse(pattern)
    if any(_is_nested(name, value) for name, value in _nodes(tree)):
        return "repeats something that can itself match in several ways, which can take exponential time"
    peaks: list[int] = []
    _count(tree, {}, peaks)
    if max(peaks, default=0) > _MOST_WAYS:
        return "has a run of repetitions that match the same characters, each of which multiplies its time"
    return ""


def _children(name: str, value: Any) -> list[Any]:
    if name == "BRANCH":
        return list(value[1])
    if name.endswith("_REPEAT") or name in ("SUBPATTERN", "ASSERT", "ASSERT_NOT"):
        return [value[-1]]
    if name == "GROUPREF_EXISTS":
        return [child for child in value[1:] if child]
    return [value] if name == "ATOMIC_GROUP" else []


def _nodes(tree: Any) -> Iterator[tuple[str, Any]]:
    for op, value in tree:
        yield str(op), value
        for child in _children(str(op), value):
            yield from _nodes(child)


def _is_nested(name: str, value: Any) -> bool:
    return (
        name.endswith("_REPEAT")
        and value[1] > 1
        and any(
            inner == "BRANCH" or (inner.endswith("_REPEAT") and its[0] != its[1])
            for inner, its in _nodes(value[2])
        )
    )


def _matches(name: str, value: Any, char: str) -> bool:
    if name in ("LITERAL", "NOT_LITERAL"):
        return bool(value == ord(char)) == (name == "LITERAL")
    if name == "RANGE":
        return bool(value[0] <= ord(char) <= value[1])
    if name == "CATEGORY":
        return bool(re.match(_CLASSES[str(value).rpartition("_")[2]], char)) != ("NOT" in str(value))
    if name == "IN":
        members = [(str(op), member) for op, member in value]
        return any(_matches(*member, char) for member in members) != (members[0][0] == "NEGATE")
    return name == "ANY"


def _characters(tree: Any) -> set[str]:
    return {char for node in _nodes(tree) for char in _ALPHABET if _matches(*node, char)}


def _count(tree: Any, ways: _Ways, peaks: list[int]) -> _Ways:
    """A run may begin anywhere, so a character that `ways` lacks counts as matched in one way."""
    for op, value in tree:
        name = str(op)
        if name == "BRANCH" or (name.endswith("_REPEAT") and value[1] == 1):
            results = [_count(child, ways, peaks) for child in _children(name, value)]
            results += [ways] if name != "BRANCH" and not value[0] else []
            ways = dict(sum(map(Counter, results), Counter()))
        elif name.endswith("_REPEAT"):
            lengths = max(min(value[1], _LONGEST_TEXT) - value[0], 0) + 1
            repeated = {char: ways.get(char, 1) * lengths for char in _characters(value[2])}
            ways = repeated if value[0] else {**ways, **repeated}
        elif name in ("ASSERT", "ASSERT_NOT"):
            _count(value[-1], ways, peaks)
        elif children := _children(name, value):
            ways = _count(children[0], ways, peaks)
        elif name not in ("AT", "GROUPREF"):
            held = (chr(value),) if name == "LITERAL" else _characters([(op, value)])
            ways = {char: ways.get(char, 1) for char in held}
        peaks.append(max(ways.values(), default=0))
    return ways

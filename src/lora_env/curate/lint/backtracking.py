"""Telling from its parse tree whether a regular expression can be made to backtrack for very long.

Two shapes allow that: a repetition inside a repetition, and a run of repetitions that can divide the same
characters between them.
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

SLOW_PATTERN_FIX = (
    "Repeat single characters only, and end each repetition at a character that it cannot match."
)

_Ways = dict[str, int]
"""For each character, the number of ways to match a text that only repeats that character."""


def why_slow(pattern: str) -> str:
    """Return the reason why a pattern can be slow, or an empty string if it has neither slow shape."""
    tree = _PARSER.parse(pattern)
    if any(_is_nested_repetition(name, value) for name, value in _nodes(tree)):
        return "repeats something that can itself match in several ways, which can take exponential time"
    peaks: list[int] = []
    _count_ways(tree, {}, peaks)
    if max(peaks, default=0) > _MOST_WAYS:
        return "has a run of repetitions that match the same characters, each of which multiplies its time"
    return ""


def _children(name: str, value: Any) -> list[Any]:
    """Return the subtrees of one node of the parse tree."""
    if name == "BRANCH":
        return list(value[1])
    if name.endswith("_REPEAT") or name in ("SUBPATTERN", "ASSERT", "ASSERT_NOT"):
        return [value[-1]]
    if name == "GROUPREF_EXISTS":
        return [child for child in value[1:] if child]
    return [value] if name == "ATOMIC_GROUP" else []


def _nodes(tree: Any) -> Iterator[tuple[str, Any]]:
    """Yield the name and the value of every node in a tree, at any depth."""
    for op, value in tree:
        yield str(op), value
        for child in _children(str(op), value):
            yield from _nodes(child)


def _is_nested_repetition(name: str, value: Any) -> bool:
    """Return whether a node repeats something that has alternatives or a variable repetition itself."""
    return (
        name.endswith("_REPEAT")
        and value[1] > 1
        and any(
            inner == "BRANCH" or (inner.endswith("_REPEAT") and bounds[0] != bounds[1])
            for inner, bounds in _nodes(value[2])
        )
    )


def _matches(name: str, value: Any, char: str) -> bool:
    """Return whether a node that stands for one character matches this character."""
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
    """Return the printable characters that some node of the tree matches."""
    return {char for node in _nodes(tree) for char in _ALPHABET if _matches(*node, char)}


def _count_ways(tree: Any, ways: _Ways, peaks: list[int]) -> _Ways:
    """Return the ways to have matched up to the end of the tree, given the `ways` at its start.

    The highest count after each node is appended to `peaks`. A match may begin anywhere, so a character
    that `ways` lacks counts as matched in one way.
    """
    for op, value in tree:
        name = str(op)
        if name == "BRANCH" or (name.endswith("_REPEAT") and value[1] == 1):
            results = [_count_ways(child, ways, peaks) for child in _children(name, value)]
            results += [ways] if name != "BRANCH" and not value[0] else []
            ways = dict(sum(map(Counter, results), Counter()))
        elif name.endswith("_REPEAT"):
            lengths = max(min(value[1], _LONGEST_TEXT) - value[0], 0) + 1
            repeated = {char: ways.get(char, 1) * lengths for char in _characters(value[2])}
            ways = repeated if value[0] else {**ways, **repeated}
        elif name in ("ASSERT", "ASSERT_NOT"):
            _count_ways(value[-1], ways, peaks)
        elif children := _children(name, value):
            ways = _count_ways(children[0], ways, peaks)
        elif name not in ("AT", "GROUPREF"):
            characters = (chr(value),) if name == "LITERAL" else _characters([(op, value)])
            ways = {char: ways.get(char, 1) for char in characters}
        peaks.append(max(ways.values(), default=0))
    return ways

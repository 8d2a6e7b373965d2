"""This module cuts a log of any size down to the parts that could matter, in bounded memory."""

from __future__ import annotations

import codecs
import string
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO

from lora_env.files import codec_of
from lora_env.logs.cleanup import tidy
from lora_env.matrix.signatures import Pattern

BLOCK = 32 * 1024
_HEAD_BLOCKS, _TAIL_BLOCKS = 4, 16
_OVERLAP = 2048
_MOST_WORDS = 100_000
_MOST_TRIES = 24
_STEM_LENGTH = 6
_LAST_FAILURES = 6
_FAILURE_MARKS = (b"Traceback (most recent call last)", b"Error:")
"""A block that holds one of these texts counts as a failure, whether or not a signature matches it."""

_LETTERS = string.ascii_letters.encode()
_ONLY_LETTERS = bytes(byte if byte in _LETTERS else 32 for byte in range(256))

_Block = tuple[int, bytes]
"""A block of the log, with its number."""


def _blocks(stream: BinaryIO) -> Iterator[bytes]:
    """Yield the log in blocks of UTF-8. A block ends at a line end if one is near, so that no word is cut."""
    data, rest = stream.read(BLOCK), b""
    decoder = codecs.getincrementaldecoder(codec_of(data))("replace")
    while data:
        data = rest + decoder.decode(data).encode()
        start = max(0, len(data) - BLOCK // 2)
        end = max(data.rfind(b"\n", start), data.rfind(b"\r", start)) + 1 or len(data)
        yield data[:end]
        data, rest = stream.read(BLOCK), data[end:]
    yield rest


class _PatternFinder:
    """A search for patterns in block after block, in steps of rising cost.

    It looks first for words that it has not seen, then for each pattern's literal words, and only then runs
    the regular expression. A training log repeats itself, so most blocks stop at the first step.
    """

    def __init__(self, patterns: Sequence[Pattern]) -> None:
        # A pattern whose words are all over the log would have every block tidied, so each has a budget.
        self._tries_left = {pattern: _MOST_TRIES for pattern in patterns if not pattern.may_match("")}
        self._seen: set[int] = set()
        self._has_endless_words = False
        self._stems = {
            run[:_STEM_LENGTH].encode()
            for pattern in patterns
            for runs in (pattern.literals, *pattern.choices)
            for run in runs
        }

    def matching(self, before: bytes, block: bytes, after: bytes) -> list[Pattern]:
        """Return the patterns that match in `block`, or across its borders with its neighbours."""
        block_words = block.translate(_ONLY_LETTERS).split()
        if self._has_endless_words:
            # This log has endless new words, such as hashes, so only those like a pattern's words count.
            block_words = [word for word in block_words if word[:_STEM_LENGTH] in self._stems]
        hashes = set(map(hash, block_words))
        if hashes <= self._seen:
            return []
        if len(self._seen) > _MOST_WORDS:
            self._seen.clear()
            self._has_endless_words = True
        self._seen |= hashes
        data = before[-_OVERLAP:] + block + after[:_OVERLAP]
        words = b" ".join(set(data.translate(_ONLY_LETTERS).split())).decode()
        likely = [pattern for pattern, left in self._tries_left.items() if left and pattern.may_match(words)]
        for pattern in likely:
            self._tries_left[pattern] -= 1
        text = tidy(data.decode(errors="replace")) if likely else ""
        return [pattern for pattern in likely if pattern.regex.search(text)]


def _joined(blocks: Iterable[_Block]) -> str:
    """Return the blocks in order as one text, with a line end wherever blocks were left out."""
    parts, expected = [], 0
    for number, block in sorted(blocks):
        parts.append(block if number == expected else b"\n" + block)
        expected = number + 1
    return b"".join(parts).decode(errors="replace")


def read_log(stream: BinaryIO, patterns: Sequence[Pattern]) -> str:
    """Return the tidied text of the parts of a log that could matter.

    These are its start, its end, and the blocks around the last few failures and around a match of each
    pattern.
    """
    finder = _PatternFinder(patterns)
    tail: deque[_Block] = deque()
    head: list[_Block] = []
    failures: deque[list[_Block]] = deque(maxlen=_LAST_FAILURES)
    matches: dict[Pattern, list[_Block]] = {}
    before = (0, b"")
    for numbered in enumerate(_blocks(stream)):
        tail.append(numbered)
        if len(tail) <= _TAIL_BLOCKS:
            continue
        leaving = tail.popleft()
        around = [before, leaving, tail[0]]
        if len(head) < _HEAD_BLOCKS:
            head.append(leaving)
        if any(mark in leaving[1] for mark in _FAILURE_MARKS):
            failures.append(around)
        matches.update(dict.fromkeys(finder.matching(*(block for _, block in around)), around))
        before = leaving
    middle = [numbered for around in (*failures, *matches.values()) for numbered in around]
    return tidy(_joined(dict([*middle, *head, *tail]).items()))

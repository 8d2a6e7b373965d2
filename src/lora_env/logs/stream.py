"""A log of any size and encoding, cut down to the parts that could matter, in bounded memory."""

from __future__ import annotations

import codecs
import re
import string
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO

from lora_env.logs.cleanup import tidy
from lora_env.matrix.signatures import Pattern

BLOCK = 32 * 1024
_HEAD_BLOCKS, _TAIL_BLOCKS = 4, 16
_OVERLAP = 2048
_MOST_WORDS = 100_000
_MOST_TRIES = 24
_STEM = 6
_LAST_FAILURES = 6
_FAILURE_MARKS = (b"Traceback (most recent call last)", b"Error:")
"""What must survive the cut, whatever the signatures are."""

_LETTERS = string.ascii_letters.encode()
_ONLY_LETTERS = bytes(byte if byte in _LETTERS else 32 for byte in range(256))

_Block = tuple[int, bytes]


def _encoding(start: bytes) -> str:
    for bom, name in ((codecs.BOM_UTF32_LE, "utf-32-le"), (codecs.BOM_UTF32_BE, "utf-32-be")):
        if start.startswith(bom):
            return name
    if b"\0" not in start:
        return "utf-8"

    # NULs alone do not tell the byte order: the low byte of rich's horizontal rule is NUL too.
    def letters(encoding: str) -> int:
        return len(re.findall("[A-Za-z]", start.decode(encoding, "replace")))

    wide = max(("utf-16-le", "utf-16-be"), key=letters)
    return wide if 2 * letters(wide) > letters("utf-8") else "utf-8"


def _blocks(stream: BinaryIO) -> Iterator[bytes]:
    """As UTF-8, and ending with a line where there is one, so that no word or character is cut."""
    data, rest = stream.read(BLOCK), b""
    encoding = _encoding(data)
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    while data:
        data = rest + (data if encoding == "utf-8" else decoder.decode(data).encode())
        start = max(0, len(data) - BLOCK // 2)
        end = max(data.rfind(b"\n", start), data.rfind(b"\r", start)) + 1 or len(data)
        yield data[:end]
        data, rest = stream.read(BLOCK), data[end:]
    yield rest


class _Sieve:
    """Finds the patterns in a block by steps of rising cost: new words, then literals, then the match.

    A training log says the same few things a million times, so most blocks stop at the first step.
    """

    def __init__(self, patterns: Sequence[Pattern]) -> None:
        # A pattern whose words are all over the log would have every block tidied, so each has a budget.
        self._tries = {pattern: _MOST_TRIES for pattern in patterns if not pattern.may_match("")}
        self._seen: set[int] = set()
        self._endless = False
        self._stems = {
            run[:_STEM].encode()
            for pattern in patterns
            for runs in (pattern.literals, *pattern.choices)
            for run in runs
        }

    def matching(self, before: bytes, block: bytes, after: bytes) -> list[Pattern]:
        said = block.translate(_ONLY_LETTERS, b"\0").split()
        if self._endless:
            # Hashes and file names never stop being new, so only words like the patterns' own now count.
            said = [word for word in said if word[:_STEM] in self._stems]
        hashes = set(map(hash, said))
        if hashes <= self._seen:
            return []
        if len(self._seen) > _MOST_WORDS:
            self._seen.clear()
            self._endless = True
        self._seen |= hashes
        data = before[-_OVERLAP:] + block + after[:_OVERLAP]
        words = b" ".join(set(data.translate(_ONLY_LETTERS, b"\0").split())).decode()
        likely = [pattern for pattern, left in self._tries.items() if left and pattern.may_match(words)]
        for pattern in likely:
            self._tries[pattern] -= 1
        text = tidy(data.decode(errors="replace")) if likely else ""
        return [pattern for pattern in likely if pattern.regex.search(text)]


def _joined(blocks: Iterable[_Block]) -> str:
    parts, expected = [], 0
    for number, block in sorted(blocks):
        parts.append(block if number == expected else b"\n" + block)
        expected = number + 1
    return b"".join(parts).decode(errors="replace")


def read_log(stream: BinaryIO, patterns: Sequence[Pattern]) -> str:
    """The tidied start and end, and between them what surrounds the last failures and each pattern."""
    sieve = _Sieve(patterns)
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
        matches.update(dict.fromkeys(sieve.matching(*(block for _, block in around)), around))
        before = leaving
    middle = [numbered for around in (*failures, *matches.values()) for numbered in around]
    return tidy(_joined(dict([*middle, *head, *tail]).items()))

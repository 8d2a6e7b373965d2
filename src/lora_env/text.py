"""Formatting text for a terminal or a file."""

from __future__ import annotations

import re

from lora_env.credentials import redacted


def last_lines(output: str) -> list[str]:
    """Return the last lines of a failed program's output, with credentials taken out."""
    return redacted(output).splitlines()[-15:]


def printable(text: str) -> str:
    """Return `text` with control characters spelled out, so that it cannot drive a terminal."""
    return re.sub(
        r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda match: repr(match[0])[1:-1], text
    )


def size_in_words(size: int) -> str:
    """Return a number of bytes as text such as `2.4 GB`, `35 MB` or `120 kB`."""
    if size >= 10**9:
        return f"{size / 10**9:.1f} GB"
    return f"{size / 10**6:.0f} MB" if size >= 10**6 else f"{size / 10**3:.0f} kB"


def first_few(names: list[str], most: int = 5) -> str:
    """Return up to `most` names, and the number of the others."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, as in `1 package` or `2 packages`."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def as_command(arguments: list[str]) -> str:
    """Return a command line for a person to paste.

    Double quotes are used, since cmd, PowerShell and POSIX shells all understand them. A word that a shell
    would expand inside double quotes gets single quotes.
    """

    def quoted(word: str) -> str:
        if re.fullmatch(r"[\w./:=+-]+", word):
            return word
        word = word.replace('"', "'")
        return "'" + word.replace("'", "'\\''") + "'" if re.search(r"[$`]", word) else f'"{word}"'

    return " ".join(map(quoted, arguments))

"""Text on its way to a terminal or a file."""

from __future__ import annotations

import re


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def last_lines(output: str) -> list[str]:
    """The end of what a failed program printed, fit to be shown."""
    return without_credentials(output).splitlines()[-15:]


def printable(text: str) -> str:
    """With control characters spelled out, so that a stranger's text cannot drive the terminal."""
    return re.sub(
        r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda found: repr(found[0])[1:-1], text
    )


def size_in_words(size: int) -> str:
    if size >= 10**9:
        return f"{size / 10**9:.1f} GB"
    return f"{size / 10**6:.0f} MB" if size >= 10**6 else f"{size / 10**3:.0f} kB"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def as_command(arguments: list[str]) -> str:
    """For a person to paste. Double quotes are the ones that cmd, PowerShell and POSIX shells share."""

    def quoted(word: str) -> str:
        if re.fullmatch(r"[\w./:=+-]+", word):
            return word
        word = word.replace('"', "'")
        return "'" + word.replace("'", "'\\''") + "'" if re.search(r"[$`]", word) else f'"{word}"'

    return " ".join(map(quoted, arguments))

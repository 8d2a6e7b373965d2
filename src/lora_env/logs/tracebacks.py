"""This module finds the exceptions in a tidied log, each with the frames that led to it."""

from __future__ import annotations

import re

from lora_env.logs.cleanup import TRACEBACK
from lora_env.values import Struct, replace

_LONGEST_MESSAGE = 700
_FARTHEST_FRAME = 1200
"""A traceback ends if this many characters follow a frame. Its source line and carets need the room."""

_TRACEBACK_PART = re.compile(
    rf"{re.escape(TRACEBACK)}"
    r"|During handling of the above|The above exception was the direct"
    r"|\.py(?:\"?, line \d{1,7},?|:\d{1,7},?(?= in )|(?= in \w{1,80}\())(?: in [\w<>.]{1,80})?"
    r"|Error:|Exception:|Failed:|Missing:|NotFound:|Invalid:|Unsupported:|Expired:|Timeout:"
    r"|AssertionError(?![\w:(])|NotImplementedError(?![\w:(])"
    r"|Warning:|WARNING"
)
_NAME = re.compile(r"[\w.]{0,120}")


class LoggedException(Struct, frozen=True, kw_only=True):
    """An exception that a log shows. The numbers are positions in the tidied log."""

    start: int
    """Where the exception's name starts."""
    end: int
    """Where its message ends, as far as that can be told without line ends."""
    opening: int
    """Where its traceback begins, or `start` if it has none."""
    last_frame: int
    """Where the innermost frame ends, or `start` if there is no traceback."""
    frames: tuple[str, ...]
    """The frames, outermost first, each as `path in function`."""
    chained: bool
    """This is true if Python says that the exception before this one led to it."""
    wraps: bool
    """This is true if it was raised `from` the exception before it, and so only passes that one on."""


def _name_start(text: str, part: re.Match[str]) -> int | None:
    """Return where the exception's name starts, given a match of its end.

    Return None if the word is only prose (`CUDA Error:`) or source code (`except OSError:`).
    """
    backwards = _NAME.match(text[max(0, part.start() - 120) : part.start()][::-1])
    start = part.start() - (backwards.end() if backwards else 0)
    is_name = start < part.start() or part[0] == "Exception:" or not part[0].endswith(":")
    return start if is_name and not text.endswith(("except ", "raise "), 0, start) else None


def _frame(text: str, part: re.Match[str]) -> str:
    """Return a frame as `path in function`, given a match that starts at its `.py`."""
    path = re.split('[ "]', text[max(0, part.start() - 200) : part.start()])[-1]
    return f"{path}.py in {part[0].partition(' in ')[2]}"


def exceptions_in(text: str) -> list[LoggedException]:
    """Return the exceptions in a tidied log, in order."""
    exceptions: list[LoggedException] = []
    frames: list[str] = []
    opening: int | None = None
    latest, link = 0, ""
    for part in _TRACEBACK_PART.finditer(text):
        word = part[0]
        is_exception = word.endswith((":", "Error")) and word != "Warning:" and not word.startswith(".")
        start = _name_start(text, part) if is_exception else part.start()
        # An exception's bare name counts only at the end of a traceback.
        if start is None or (is_exception and opening is None and not word.endswith(":")):
            continue
        if exceptions and exceptions[-1].end > start:
            exceptions[-1] = replace(exceptions[-1], end=start)
        if word == TRACEBACK or start - latest > _FARTHEST_FRAME:
            frames, opening = [], None
        if is_exception:
            exceptions.append(
                LoggedException(
                    start=start,
                    end=part.end() + _LONGEST_MESSAGE,
                    opening=start if opening is None else opening,
                    last_frame=start if opening is None else latest,
                    frames=tuple(frames),
                    chained=bool(link),
                    wraps="direct" in link,
                )
            )
            frames, opening, link = [], None, ""
        elif "above" in word and not word.startswith("."):
            link = word
        elif word == TRACEBACK or word.startswith("."):
            opening, latest = start if opening is None else opening, part.end()
            if word != TRACEBACK:
                frames.append(_frame(text, part))
    return exceptions

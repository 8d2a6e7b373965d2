"""This module cuts an error's own words out of a tidied log.

People paste whole web pages with the line breaks lost, so the end of an error is told from its words alone.
"""

from __future__ import annotations

import re

from lora_env.credentials import without_login
from lora_env.logs.ending import Failure
from lora_env.logs.matches import Hit

_LONGEST_QUOTE = 200
_SECRET = re.compile(
    r"(?<=hf_)[A-Za-z0-9]{20,}"
    r"|(?i:(?<=token=)|(?<=key=)|(?<=signature=)|(?<=password=)|(?<=bearer ))[^\s&'\"]+"
)
_SENTENCE_SO_FAR = re.compile(r"(?:\b[A-Z][\w']*(?: [a-z][\w']*){0,6} )?\S*$")
_NEW_TEXT = re.compile(
    r"[A-Z][a-z]+[,:.!?]?|I(?:'\w+)?|(?:ERROR|WARNING|INFO|note|hint):?|\[end|\W{2,}|[^\x00-\x7f]"
)
"""These words start something else: a sentence, a log's next line, or a page's rule, heading or icon."""
_LEADS_ON = re.compile(
    r".*[:,]|a|an|the|of|for|with|without|to|on|in|and|or|by|from|is|not|no|different|than"
)
_CLOSES = re.compile(r".*[.!?]|.*['\")]")


def _end_of_word(text: str, position: int) -> int:
    """Return the end of the word before a position. The password in half an address cannot be recognised."""
    return position + len(text[position - 1 : position + _LONGEST_QUOTE].partition(" ")[0]) - 1


def _end_of_error(text: str, start: int, known: int) -> int:
    """Return where the error ends that begins at `start` and certainly goes on up to `known`."""
    if re.match(r"[a-z'.][A-Z][a-z]+ ", text[known - 1 : known + 20]):
        return known  # The line break was lost without leaving a space.
    end = _end_of_word(text, known)
    previous = text[start:end].rpartition(" ")[2]
    for word in text[end : _end_of_word(text, end + _LONGEST_QUOTE)].split():
        is_closed = _CLOSES.fullmatch(previous) and not (word[0] == "(" or _LEADS_ON.fullmatch(word))
        if is_closed or (_NEW_TEXT.fullmatch(word) and not _LEADS_ON.fullmatch(previous)):
            break
        end, previous = end + 1 + len(word), word
    return end


def quote(text: str, at: Hit | Failure | None) -> str:
    """Return the words of the error at a hit or a failure, without passwords or tokens."""
    if at is None:
        return ""
    if at.raised and at.start - at.raised.start < _LONGEST_QUOTE // 2:
        start = min(at.start, at.raised.start)
    else:
        before = text[max(0, at.start - _LONGEST_QUOTE // 3) : at.start]
        opening = _SENTENCE_SO_FAR.search(before)
        # A word that fills all of `before` may be half an address, with a password in it.
        is_whole = opening and (opening.start() > 0 or len(before) == at.start)
        start = at.start - (len(opening[0]) if opening and is_whole else 0)
    known = at.end if isinstance(at, Hit) else start + 1
    if at.raised:
        text = text[: max(known, _end_of_word(text, at.raised.end))]
    words = _SECRET.sub("***", without_login(text[start : _end_of_error(text, start, known)])).strip()
    return words if len(words) <= _LONGEST_QUOTE else f"{words[:_LONGEST_QUOTE].rsplit(' ', 1)[0]} ..."
